"""Speed-of-light bounds for deep-learning workloads: the least time that any implementation could take."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# These libraries report on their use unless they are told not to before they start, which a target may make them do.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from solbound.advice import Advice, advise
    from solbound.batches import Batch, BatchSummary, Failure, batch
    from solbound.errors import InputError, InternalError, TranslationFailed
    from solbound.hardware import Device, list_devices, load_device
    from solbound.planning import Comparison, Grid, Provision, compare, provision, sweep, sweep_hardware
    from solbound.report import Bound, Curve, Report
    from solbound.result import Result
    from solbound.runs.baselines import Difference, diff
    from solbound.runs.measure.calibration import calibrate
    from solbound.runs.measure.comparison import Headroom, headroom
    from solbound.runs.power_logs.report import PowerReport, power
    from solbound.runs.traces.report import TraceReport, trace
    from solbound.schemas import schema
    from solbound.sweeps import Sweep
    from solbound.systems import System, system
    from solbound.translation.translate import Translation, translate
    from solbound.validation.result import Check, Validation
    from solbound.validator import validate
    from solbound.workload import Workload, analyze, load
else:
    _LAZY = {
        "advice": ("Advice", "advise"),
        "runs.baselines": ("Difference", "diff"),
        "batches": ("Batch", "BatchSummary", "Failure", "batch"),
        "errors": ("InputError", "InternalError", "TranslationFailed"),
        "hardware": ("Device", "list_devices", "load_device"),
        "runs.measure.calibration": ("calibrate",),
        "runs.measure.comparison": ("Headroom", "headroom"),
        "planning": ("Comparison", "Grid", "Provision", "compare", "provision", "sweep", "sweep_hardware"),
        "runs.power_logs.report": ("PowerReport", "power"),
        "report": ("Bound", "Curve", "Report"),
        "result": ("Result",),
        "schemas": ("schema",),
        "sweeps": ("Sweep",),
        "systems": ("System", "system"),
        "runs.traces.report": ("TraceReport", "trace"),
        "translation.translate": ("Translation", "translate"),
        "validation.result": ("Check", "Validation"),
        "validator": ("validate",),
        "workload": ("Workload", "analyze", "load"),
    }

    def __getattr__(name: str) -> object:
        """Each name is imported on first use, so that help and completion start at once."""
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"solbound.{module}"), name)
        raise AttributeError(f"module 'solbound' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Advice",
    "Batch",
    "BatchSummary",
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
    "PowerReport",
    "Provision",
    "Report",
    "Result",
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
    "power",
    "provision",
    "schema",
    "sweep",
    "sweep_hardware",
    "system",
    "trace",
    "translate",
    "validate",
]
