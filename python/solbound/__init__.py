"""Speed-of-light bounds for deep-learning workloads: the least time that any implementation could take."""

from typing import TYPE_CHECKING

from solbound.batches import Failure, batch
from solbound.errors import InputError, InternalError, TranslationFailed
from solbound.hardware import Device, list_devices, load_device
from solbound.report import Bound, Curve, Report
from solbound.sweeps import Sweep
from solbound.validation import Check, Validation, validate
from solbound.workload import Workload, analyze, load

if TYPE_CHECKING:
    from solbound.translation.translate import Translation, translate
else:

    def __getattr__(name: str) -> object:
        """Translation brings in NumPy, which would slow the start of every command."""
        if name not in ("Translation", "translate"):
            raise AttributeError(f"module 'solbound' has no attribute '{name}'")
        from solbound.translation import translate

        return getattr(translate, name)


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
    "Translation",
    "TranslationFailed",
    "Validation",
    "Workload",
    "analyze",
    "batch",
    "list_devices",
    "load",
    "load_device",
    "translate",
    "validate",
]
