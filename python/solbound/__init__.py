"""Speed-of-light bounds for deep-learning workloads: the least time that any implementation could take."""

from solbound.batches import Failure, batch
from solbound.errors import InputError, InternalError, TranslationFailed
from solbound.hardware import Device, list_devices, load_device
from solbound.report import Bound, Curve, Report
from solbound.sweeps import Sweep
from solbound.validation import Check, Validation, validate
from solbound.workload import Workload, analyze, load

__all__ = [
    "Bound",
    "Check",
    "Curve",
    "Device",
    "Failure",
    "InputError",
    "InternalError",
    "Report",
    "Sweep",
    "TranslationFailed",
    "Validation",
    "Workload",
    "analyze",
    "batch",
    "list_devices",
    "load",
    "load_device",
    "validate",
]
