"""The tables that each kind of result has as CSV. Figures are in base units, which the headers name."""

from collections.abc import Iterator

from solbound.errors import InputError
from solbound.render.document import Fields
from solbound.support.formats import axis_unit
from solbound.tables.sheet import Sheet

_BOUND = (
    "seconds bottleneck compute_seconds memory_seconds macs vector_ops bytes read_bytes written_bytes flops_per_byte"
)
_BOTH_BOUNDS = " ".join(f"{bound}.{field}" for bound in ("unfused", "fused") for field in _BOUND.split())
_GAP_ROW = (
    "calls measured_seconds wall_seconds bound_seconds gap_seconds cause macs nominal_macs vector_ops bytes no_bound"
)
_STANDING = "seconds bottleneck fits memory_share per_second per_second_per_watt weak " + " ".join(
    f"{name}_seconds=bound_seconds.{name}" for name in ("unfused", "fused", "cache_aware", "hard_floor")
)
BATCH_COLUMNS = (
    "source kind hardware unfused_seconds fused_seconds cache_aware_seconds hard_floor_seconds bottleneck macs bytes "
    "flops_per_byte opaque measured_seconds bound_seconds efficiency violations warnings cause error"
)
_CHANGE = "name before_seconds=before after_seconds=after change_seconds=change relative"
_UNIT_WORDS = {"B": "bytes", "B/s": "bytes_per_second", "FLOP/s": "flops_per_second", "Hz": "hertz", "W": "watts"}


class _Points(Sheet):
    """A sweep's axes are its first columns."""

    def headers(self, fields: Fields) -> list[str]:
        units = [_UNIT_WORDS.get(axis_unit(axis)) for axis in fields["axes"]]
        axes = [f"{axis}_{unit}" if unit else axis for axis, unit in zip(fields["axes"], units, strict=True)]
        return axes + super().headers(fields)

    def cells(self, row: Fields) -> list[object]:
        return [*row["at"].values(), *super().cells(row)]


def _named(section: Fields) -> Iterator[Fields]:
    return ({"name": name} | each for name, each in section.items())


def _bounds(report: Fields) -> Iterator[Fields]:
    """On several devices, their floors come first, since those are the answer."""
    if shared := report["parallel"]:
        for name in ("floor", "hard_floor"):
            yield dict.fromkeys(_BOUND.split()) | shared[name] | {"name": name, "devices": shared["devices"]}
    yield from (each | {"devices": 1, "interconnect_seconds": None} for each in _named(report["bounds"]))


def _room(report: Fields) -> Iterator[Fields]:
    for each in _named(report["bounds"]):
        yield each | {"gap": report["gap"], "headroom": report["headroom"][each["name"]]}


def _causes(report: Fields) -> Iterator[Fields]:
    return ({"cause": cause, "seconds": seconds} for cause, seconds in report["gap"]["causes"].items())


def _totals(difference: Fields) -> Iterator[Fields]:
    return _named({name: difference[name] for name in ("measured_seconds", "bound_seconds", "efficiency")})


def _power_levels(report: Fields) -> Iterator[Fields]:
    for device in report["power"]["devices"]:
        yield from (device | device[part] | {"part": part} for part in ("log", "run", "idle") if device[part])


def _checks(report: Fields) -> Iterator[Fields]:
    units = {"load": "share", "budget": "watts", "thermal": "watts", "capacity": "bytes"}
    return (each | {"unit": units.get(each["test"], "seconds")} for each in report["checks"])


_CAUSES = Sheet(_causes, "cause seconds")
_OPERATORS = Sheet(lambda report: report.get("operators", []), f"name operands kind module source {_GAP_ROW}")

TABLES: dict[str, dict[str, Sheet]] = {
    "analyze": {
        "kernels": Sheet("kernels", f"name module source phase {_BOTH_BOUNDS}"),
        "modules": Sheet("modules", f"name {_BOTH_BOUNDS}"),
        "phases": Sheet("phases", f"name {_BOTH_BOUNDS}"),
        "bounds": Sheet(_bounds, f"bound=name devices {_BOUND} interconnect_seconds"),
        "collectives": Sheet("parallel.collectives", "kind scheme kernel module source calls bytes bytes_per_device"),
    },
    "batch": {"workloads": Sheet("workloads", BATCH_COLUMNS)},
    "curve": {"points": Sheet("points", "on_chip_bytes proven_bytes attainable_bytes knees")},
    "headroom": {
        "bounds": Sheet(
            _room,
            "bound=name bound_seconds=seconds bottleneck measured_seconds=gap.measured_seconds headroom.seconds "
            "factor=headroom.factor",
        ),
        "causes": _CAUSES,
        "operators": _OPERATORS,
    },
    "trace": {
        "operators": _OPERATORS,
        "kernels": Sheet("kernels", f"name {_GAP_ROW}"),
        "modules": Sheet("modules", f"name {_GAP_ROW}"),
        "causes": _CAUSES,
    },
    "diff": {
        "kernels": Sheet("kernels", _CHANGE),
        "causes": Sheet("causes", _CHANGE),
        "totals": Sheet(_totals, "name before after change relative"),
    },
    "power": {
        "levels": Sheet(
            _power_levels,
            "device=name counted part samples seconds mean_watts least_watts peak_watts throttled=throttling.throttled",
        )
    },
    "advise": {
        "opportunities": Sheet(
            "opportunities",
            "kind alters change saved_seconds saved_share bound before_seconds after_seconds measured_seconds "
            "cache_aware_saved_seconds count pass option kernels modules sources",
        )
    },
    "compare": {"devices": Sheet("devices", f"name title {_STANDING} watts price_dollars=price per_dollar")},
    "sweep": {"points": _Points("points", _STANDING)},
    "provision": {
        "devices": Sheet(
            "devices",
            f"name title ruled_out ruled_out_by proven needs_warm_chip bound factor {_STANDING} "
            "credits_needed needed_efficiency tight_fit",
        ),
        "required": Sheet(
            lambda plan: _named(plan["required"]),
            "bound=name flops_per_second vector_ops_per_second bytes_per_second memory_bytes on_chip_bytes",
        ),
        "trade": Sheet("trade", "on_chip_bytes cache_aware_bytes_per_second hard_floor_bytes_per_second"),
    },
    "system": {
        "stages": Sheet(
            "stages", "name processor link period_seconds deadline_seconds floor_seconds cache_aware_seconds"
        ),
        "chains": Sheet(
            "chains",
            "name from to deadline_seconds latency.floor_seconds latency.placed_seconds latency.cache_aware_seconds",
        ),
        "resources": Sheet("resources", "name kind load cache_aware_load"),
        "checks": Sheet(_checks, "test subject limit fails ratio needed allowed unit rests_on_power_model"),
    },
}
"""By kind of result and by name. A kind's first table is its default."""


def sheet(kind: str, name: str | None) -> Sheet:
    sheets = TABLES[kind]
    if name is not None and name not in sheets:
        raise InputError(f"{kind} has no table '{name}'; it has {', '.join(sheets)}")
    return sheets[name or next(iter(sheets))]
