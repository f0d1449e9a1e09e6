"""Many workloads, each in a process of its own, so that a failure, a crash or a hang costs only that one."""

from solbound.batches.outcomes import Failure, Outcome
from solbound.batches.pool import run_isolated
from solbound.batches.running import Batch, batch
from solbound.batches.summary import BatchSummary
from solbound.batches.targets import find_targets

__all__ = ["Batch", "BatchSummary", "Failure", "Outcome", "batch", "find_targets", "run_isolated"]
