"""A training step as it is laid out, and what a device holds."""

from collections.abc import Iterator

from solbound.support.formats import amount, duration, figure, plural, size
from solbound.views.blocks import Fields

_KINDS = {
    "weight": "weights",
    "gradient": "gradients",
    "optimizer_state": "optimiser state",
    "cache": "cache",
    "activation": "activations",
}
_CONVENTION = "MFU is the needed products at the dense peak; masked and recomputed ones do not count"
_HOUR, _DAY = 3600, 86400


def held(memory: Fields) -> str:
    parts = (f"{size(count)} of {name}" for key, name in _KINDS.items() if (count := memory[f"{key}_bytes"]))
    return f"as engines hold it, {size(memory['total_bytes'])}: {', '.join(parts)}"


def _long(seconds: float) -> str:
    if seconds < 2 * _HOUR:
        return duration(seconds)
    return f"{figure(seconds / _DAY)} days" if seconds >= 2 * _DAY else f"{figure(seconds / _HOUR)} hours"


def _pace(rate: Fields) -> str:
    return f"{figure(rate['per_second'])} {rate['unit']}/s, an MFU of {rate['mfu']:.1%}"


def rate_facts(rate: Fields | None) -> Iterator[tuple[str, str]]:
    if rate and rate["per_second"]:
        yield "training", _pace(rate)
        yield "", _CONVENTION


def _whole_run(pace: Fields) -> str:
    paid = f", ${pace['dollars']:,.0f}" if pace["dollars"] else ""
    return f"{_long(pace['seconds'])} ({figure(pace['device_hours'])} device hours{paid})"


def facts(report: Fields) -> Iterator[tuple[str, str]]:
    if not (run := report.get("training_run")) or not run["floor"]["per_second"]:
        return
    plan = [
        plural(run["microbatches"], "microbatch", "es") * (run["microbatches"] > 1),
        f"{run['checkpoint']} checkpoints" * (run["checkpoint"] != "none"),
        f"the {run['schedule']} schedule" * bool(run["schedule"]),
    ]
    if any(plan):
        yield "step", ", ".join(filter(None, plan))
        if not report["parallel"]:
            yield "", held(run["memory"])
    floor, likely = run["floor"], run["estimate"]
    yield (
        "training",
        f"{figure(floor['per_second'])} {floor['unit']}/s at the speed of light"
        + (f"; by the tuned estimate {_pace(likely)}" if likely else ""),
    )
    if likely:
        yield "", _CONVENTION
    if run["total"]:
        estimated = f"; by the estimate {_whole_run(likely)}" if likely else ""
        yield "run", f"{amount(run['total'])} {floor['unit']} take {_whole_run(floor)} at that speed{estimated}"
