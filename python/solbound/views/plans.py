"""What `compare`, `sweep` and `provision` say alike."""

from solbound.support.formats import amount, binary, duration, factor, figure, size
from solbound.views import estimates
from solbound.views.blocks import Column, Document, Fields, Notes
from solbound.views.words import assumptions, limit, takes

STANDING = "seconds bottleneck fits memory_share per_second per_second_per_watt weak " + " ".join(
    f"{name}_seconds=bound_seconds.{name}" for name in ("unfused", "fused", "cache_aware", "hard_floor")
)
"""The CSV columns of a workload on one device."""
LIKELY = f"even_routing_seconds {estimates.CSV}"
"""And those of what is likely there, which end a row."""
_SHOWN_ASSUMPTIONS = 6
_PER = {
    "run": ("", "runs"),
    "answer": (" for the whole answer", "answers"),
    "token": (" for a decode step", "tokens"),
    "first-token": (" to the first token", "prompts"),
}
_UNITS = {"bandwidth": "B/s", "capacity": "B", "peak.": "FLOP/s", "measured.": "FLOP/s", "clock.": "Hz", "power": "W"}


def timed(plan: Fields) -> str:
    return _PER[plan["workload"]["per"]][0]


def on_devices(plan: Fields, name: str) -> str:
    """A device's name, with how many share the workload."""
    if not (layout := plan.get("parallel")):
        return name
    return f"{layout['devices']:,} x {name} ({','.join(f'{each}={ways}' for each, ways in layout['schemes'].items())})"


def counted(plan: Fields) -> str:
    return _PER[plan["workload"]["per"]][1]


def marked_name(device: Fields) -> str:
    return str(device["name"]) + "*" * bool(device["weak"])


def fit(row: Fields) -> str:
    if row["fits"] and row.get("likely_fits") is False:
        return "unlikely"
    if row.get("tight_fit"):
        return "tight"
    return "" if row["fits"] is None else "yes" if row["fits"] else f"no, {factor(row['memory_share'])}"


def standing(plan: Fields) -> list[Column]:
    rate = Column(f"{counted(plan)}/s", "per_second", figure)
    bound = [Column(plan["bound"], "seconds", duration), Column("limit", limit), Column("fits", fit), rate]
    return [*bound, estimates.EVEN_ROUTING, estimates.TUNED]


def least_resident(memory: Fields) -> str:
    """A saved result may have only the bytes as declared."""
    return size(memory.get("least_resident_bytes") or memory["resident_bytes"])


def verdict(device: Fields) -> str:
    if not device["ruled_out"]:
        return f"not ruled out{takes(device, 'but it')}"
    return "ruled out by " + " and ".join(
        f"{reason} ({factor(device['memory_share' if reason == 'capacity' else 'factor'])})"
        for reason in device["ruled_out_by"]
    )


def axis_unit(axis: str) -> str:
    """Of a figure that a sweep varies: "x" for a factor, and none for a count or a setting."""
    if axis.startswith("size."):
        return ""
    if axis == "peak" or axis.endswith(".margin"):
        return "x"
    return "B" if axis.startswith("on_chip") else next((unit for part, unit in _UNITS.items() if part in axis), "")


def axis_value(axis: str, value: str | float) -> str:
    if isinstance(value, str | int):
        return f"{value:,}" if isinstance(value, int) else value
    if axis.startswith("on_chip"):
        return binary(round(value))
    unit = axis_unit(axis)
    return f"{value:.4g}x" if unit == "x" else amount(value, unit) if unit else f"{value:g}"


def closing(plan: Fields, notes: list[str]) -> Document:
    devices = plan.get("devices", [])
    if any(each.get("tight_fit") for each in devices + plan.get("points", [])):
        notes = [*notes, "A tight fit takes weights dropped or merged, or results written over inputs."]
    notes = [*notes, *estimates.notes(devices + plan.get("points", []))]
    if any(each["weak"] for each in devices):
        notes = [*notes, "* rests on a weakly sourced figure, which --json names."]
    # A type that a device has no unit for may be all that sets it back.
    own = [each for row in devices for each in row["assumptions"] if "contractions; they run at" in each["text"]]
    assumed = assumptions({"assumptions": plan["assumptions"] + own}, _SHOWN_ASSUMPTIONS)
    return {"notes": Notes("notes", notes), "assumptions": assumed}
