"""What a target needs, and the devices that it rules out."""

from collections.abc import Callable, Iterator
from math import inf

from solbound.support.formats import amount, binary, duration, listed, size
from solbound.views import estimates
from solbound.views.blocks import Column, Document, Fields, Table, named, sheet
from solbound.views.charts.capacity import frontier_section
from solbound.views.page import Page, Tile, wide
from solbound.views.plans import LIKELY, STANDING, closing, fit, least_resident, marked_name, timed, verdict
from solbound.views.words import BOUNDS, HOLDS_FOR, opaque_caveat, opening

SHEETS = {
    "devices": sheet(
        "devices",
        f"name title ruled_out ruled_out_by proven needs_warm_chip bound factor {STANDING} "
        f"credits_needed needed_efficiency tight_fit {LIKELY}",
    ),
    "required": sheet(
        lambda plan: named(plan["required"]),
        "bound=name flops_per_second vector_ops_per_second bytes_per_second memory_bytes on_chip_bytes latency_seconds",
    ),
    "layouts": sheet(
        lambda plan: [
            row | {"name": each["name"]} for each in _with_several(plan) for row in each["several"]["layouts"]
        ],
        "name devices parallel accumulate checkpoint floor.seconds hard_floor_seconds "
        f"held_memory.total_bytes held_memory.likely_fits {estimates.CSV}",
    ),
    "trade": sheet("trade", "on_chip_bytes cache_aware_bytes_per_second hard_floor_bytes_per_second"),
}
_FEW_DEVICES = 3
_RATES = (
    ("matrix", "flops_per_second", "FLOP/s"),
    ("vector", "vector_ops_per_second", "op/s"),
    ("bandwidth", "bytes_per_second", "B/s"),
)


def _rate(unit: str) -> Callable[[float], str]:
    return lambda value: amount(value, unit) if value else "none"


def screening(plan: Fields) -> str:
    devices = plan["devices"]
    several = f" on {layout['devices']:,} of each" if (layout := plan.get("parallel")) else ""
    if left := sum(not each["ruled_out"] for each in devices):
        pressed = sum(bool(each.get("needs")) for each in devices)
        but = f", {pressed} of them only with what the verdict names" if pressed else ""
        least = f" The least{' of the others' * (0 < pressed < left)} is {devices[0]['name']}." * (left > 1)
        return f"Devices that are not ruled out{several}: {left} of {len(devices)}{but}.{least}"
    nearest = min(devices, key=lambda each: max(each["factor"], each["memory_share"] or 0))
    target = f"{duration(plan['target']['seconds'])}{timed(plan)}"
    several = several or " by itself" * any(each["several"]["least_devices"] for each in _with_several(plan))
    return f"No device here could meet {target}{several}. The nearest is {nearest['name']}, {verdict(nearest)}."


def _with_several(plan: Fields) -> list[Fields]:
    """The fewest devices first."""
    found = [each for each in plan["devices"] if each.get("several")]
    return sorted(found, key=lambda each: [each["several"][key] or inf for key in ("likely_devices", "least_devices")])


def _how_many(plan: Fields) -> list[str]:
    for each in _with_several(plan)[:1]:
        least, likely = each["several"]["least_devices"], each["several"]["likely_devices"]
        if least is None:
            most = each["several"]["most_devices"]
            up_to = "up to " * (each["several"]["fewest_tried"] < most)
            return [f"Every usual layout that was tried, on {up_to}{most:,} devices, is ruled out."]
        guess = f"the estimate meets the target on {likely:,}" if likely else "no estimate meets the target"
        return [f"Of {each['name']}, the fewest tried that are not ruled out are {least:,}, and {guess}."]
    return []


def _options(row: Fields) -> str:
    accumulate = f" --accumulate {row['accumulate']}" * bool(row["accumulate"])
    checkpoint = f" --checkpoint {row['checkpoint']}" * (row["checkpoint"] != "none")
    return f"{row['parallel']}{accumulate}{checkpoint}"


def _layouts(plan: Fields) -> Table:
    """All the ranked layouts of a few devices, or the best of each of many."""
    devices = _with_several(plan)
    rows = [
        layout | {"name": each["name"]}
        for each in devices
        for layout in each["several"]["layouts"][: None if len(devices) <= _FEW_DEVICES else 1]
    ]
    columns = [
        Column("device", "name"),
        Column("count", "devices", "{:,}".format),
        Column("layout", _options),
        Column("floor", "floor.seconds", duration),
        estimates.TUNED,
        Column("holds", "held_memory.total_bytes", size),
        Column("likely", lambda row: "too much" * (row["held_memory"]["likely_fits"] is False)),
    ]
    footer = "Ranked by the estimate, on the fewest devices on which it meets the target, or else on the most tried."
    return Table(rows, columns, footer, is_sortable=True)


def _least_hardware(required: Fields) -> str:
    """Without the rates of which it needs none."""
    matrix, vector, bandwidth = (
        required["alone"][key] and amount(required["alone"][key], unit) for _, key, unit in _RATES
    )
    return listed(
        [each for each in (matrix or vector, bandwidth, f"{size(required['memory_bytes'])} of memory") if each]
    )


def _answer(plan: Fields) -> str:
    required, target = plan["required"]["cache_aware"], plan["target"]
    at = f" at {100 * target['efficiency']:.3g}% efficiency" if target["efficiency"] else ""
    chip = f" that holds {binary(round(required['on_chip_bytes']))}" if required["on_chip_bytes"] else ""
    return (
        f"{plan['workload']['source']} in {duration(target['seconds'])}{timed(plan)}{at} needs at least "
        f"{_least_hardware(required)}, from a cold chip{chip}, for the inputs given and with the usual algorithms; "
        f"the hard floor needs {_least_hardware(plan['required']['hard_floor'])}{opaque_caveat(plan)}"
    )


def _notes(plan: Fields) -> Iterator[str]:
    required = plan["required"]["cache_aware"]
    yield "A device that is not ruled out may still miss the target: these are floors, not forecasts."
    if any(required[key] > 1.001 * least for key, least in required["alone"].items()):
        yield "Each figure in the first line is the least by itself; those of a row suffice together."
    if latency := required.get("latency_seconds"):
        yield f"Its operations depend on each other, so each may take at most {duration(latency)}."
    if efficiency := plan["target"]["efficiency"]:
        budget = duration(plan["target"]["seconds"] * efficiency)
        yield f"At this efficiency cache_aware must be within {budget}. That alone rules no device out."
    if len(types := plan["work"]["macs_by_type"]) == 1:
        yield f"The matrix figure is a dense peak for {next(iter(types))}."
    elif types:
        shares = ", ".join(f"{100 * macs / plan['work']['macs']:.3g}% {name}" for name, macs in types.items())
        yield f"The matrix figure is one dense peak for all of the contractions: {shares}."
    if plan["workload"]["per"] == "answer":
        yield "For a target on each decode step, give --per token."


def document(plan: Fields) -> Document:
    required = [Column("bound", "name"), *(Column(name, key, _rate(unit)) for name, key, unit in _RATES)]
    required.append(Column("memory", "memory_bytes", size))
    required += [Column("on chip", lambda row: round(row["on_chip_bytes"] or 0) or None, binary), HOLDS_FOR]
    trade = [
        Column("with on chip", "on_chip_bytes", binary),
        Column("bandwidth for cache_aware", "cache_aware_bytes_per_second", _rate("B/s")),
        Column("for hard_floor", "hard_floor_bytes_per_second", _rate("B/s")),
    ]
    devices = [Column("device", marked_name), Column("at least", "seconds", duration), Column("by", "bound")]
    devices += [estimates.EVEN_ROUTING, estimates.TUNED, Column("fits", fit), Column("verdict", verdict)]
    return {
        **opening(plan, _answer(plan), screening(plan), *_how_many(plan)),
        "required": Table(named(plan["required"], BOUNDS), required, "The on-chip capacity is given, not required."),
        "trade": Table(plan["trade"], trade),
        "devices": Table(plan["devices"], devices, is_sortable=True),
        "layouts": _layouts(plan),
        **closing(plan, list(_notes(plan))),
    }


def page(plan: Fields, said: Document) -> Page:
    least = plan["required"]["cache_aware"]["alone"]
    tiles = [Tile(name.title(), amount(least[key], unit), "by cache_aware") for name, key, unit in _RATES if least[key]]
    sections = [
        frontier_section(plan),
        wide("Required", "The hardware whose bound is the target.", said["required"]),
        wide("Devices", "Click a heading to sort.", said["devices"]),
        wide("Several devices", "", said["layouts"]),
        wide("Notes", "", said["notes"]),
    ]
    return Page([*tiles, Tile("Memory", least_resident(plan["memory"]), "at least")], sections)
