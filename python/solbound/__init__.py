"""Speed-of-light bounds for deep-learning workloads: the least time that any implementation could take."""

from importlib import import_module
from typing import TYPE_CHECKING

from solbound.batches import Failure, batch
from solbound.errors import InputError, InternalError, TranslationFailed
from solbound.hardware import Device, list_devices, load_device
from solbound.report import Bound, Curve, Report
from solbound.sweeps import Sweep
from solbound.validation import Check, Validation, validate
from solbound.workload import Workload, analyze, load

if TYPE_CHECKING:
    from solbound.advice import Advice, advise
    from solbound.baselines import Difference, diff
    from solbound.measure.calibration import calibrate
    from solbound.measure.comparison import Headroom, headroom
    from solbound.planning import Comparison, Grid, Provision, compare, provision, sweep, sweep_hardware
    from solbound.systems import System, system
    from solbound.traces.report import TraceReport, trace
    from solbound.translation.translate import Translation, translate
else:
    _LAZY = {
        "advice": ("Advice", "advise"),
        "baselines": ("Difference", "diff"),
        "measure.calibration": ("calibrate",),
        "measure.comparison": ("Headroom", "headroom"),
        "planning": ("Comparison", "Grid", "Provision", "compare", "provision", "sweep", "sweep_hardware"),
        "systems": ("System", "system"),
        "traces.report": ("TraceReport", "trace"),
        "translation.translate": ("Translation", "translate"),
    }

    def __getattr__(name: str) -> object:
        """These are imported on first use, since each would slow the start of every command."""
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"solbound.{module}"), name)
        raise AttributeError(f"module 'solbound' has no attribute '{name}'")


__all__ = [
    "Advice",
    "Bound",
    "Check",
    "Comparison",
    "Curve",
    "Device",
    "Difference",
    "Failure",
    "Grid",
    "Headroom",
    "InputError",
    "InternalError",
    "Provision",
    "Report",
    "Sweep",
    "System",
    "TraceReport",
    "Translation",
    "TranslationFailed",
    "Validation",
    "Workload",
    "advise",
    "analyze",
    "batch",
    "calibrate",
    "compare",
    "diff",
    "headroom",
    "list_devices",
    "load",
    "load_device",
    "provision",
    "sweep",
    "sweep_hardware",
    "system",
    "trace",
    "translate",
    "validate",
]
