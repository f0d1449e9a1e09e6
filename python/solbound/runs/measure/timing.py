"""Timing a call on this machine, whatever the framework."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter

from solbound import _core
from solbound.errors import InputError
from solbound.hardware import Device
from solbound.runs.recognition import Seen, could_be
from solbound.support import progress
from solbound.support.formats import amount

_WARM_UP_SECONDS, _WARM_UP_CALLS = 0.2, 3
_TIMED_SECONDS, _FEWEST_CALLS, _MOST_CALLS = 1.0, 5, 1000


@dataclass(frozen=True)
class Plan:
    """How to run a target."""

    compile: bool
    runs: int | None
    place: str | None
    """A device as the framework names it, or None for its default."""
    fp32: str
    needed_bytes: int
    """Of memory, beyond what the caller holds already."""
    has_backward: bool
    hardware: Device
    """That of the bounds."""

    @staticmethod
    def of(
        workload: _core.Workload,
        hardware: Device,
        fp32: str,
        holds_weights: bool,
        compile: bool,
        runs: int | None,
        on: str | None,
    ) -> "Plan":
        needed = workload.peak_live_bytes - holds_weights * workload.weight_bytes
        return Plan(compile, runs, on, fp32, needed, workload.is_training, hardware)

    @property
    def calibrated(self) -> str | None:
        """What `calibrate` measured, if the bounds come from it: "cpu", "cuda" or "mps". The run belongs there."""
        return (self.hardware.calibration or {}).get("device")


@dataclass(frozen=True)
class Timed:
    samples: list[float]
    framework: str
    compiled: bool
    place: str
    device: Seen
    notes: list[str] = field(default_factory=list)


def time_calls(call: Callable[[], object], runs: int | None) -> list[float]:
    """`call` returns when the device has finished. The first call compiles, so it does not count as warming up."""
    with progress.stage("warming up"):
        call()
        start, calls = perf_counter(), 0
        # Some compilers specialise again on the second or third call, which only a slow model can afford to ignore.
        while (spent := perf_counter() - start) < _WARM_UP_SECONDS or (
            calls < _WARM_UP_CALLS and spent < _TIMED_SECONDS
        ):
            call()
            calls += 1
    samples: list[float] = []
    total = runs or min(max(round(_TIMED_SECONDS * calls / spent), _FEWEST_CALLS), _MOST_CALLS)
    with progress.stage("timing", timed=True) as stage:
        for _ in range(total):
            start = perf_counter()
            call()
            samples.append(perf_counter() - start)
            stage.advance(len(samples), total)
    return samples


def check_calibrated(plan: Plan, place: str, device: Seen) -> None:
    if plan.calibrated and not could_be(device, plan.hardware):
        raise InputError(
            f"--hw {plan.hardware.name} was measured on {plan.calibrated} ({plan.hardware.to_dict()['title']}), and "
            f"the model would run on {place}, {device}. Run it there, measure this device with `solbound calibrate "
            "--device`, or name it with --hw"
        )


def check_fit(plan: Plan, place: str, free_bytes: int) -> None:
    if plan.needed_bytes > free_bytes:
        raise InputError(
            f"--run needs {amount(plan.needed_bytes, 'B')} of memory, and {place} has {amount(free_bytes, 'B')} free. "
            "Make the workload smaller, or time it elsewhere and give --measured"
        )
