"""What a target needs, and the devices that it rules out."""

from solbound.render.compare import closing, figure, fit, marked_name, opening, timed
from solbound.render.document import Document, Fields, Table
from solbound.render.formats import BOUNDS, amount, binary, duration


def _rate(value: float, unit: str) -> str:
    return amount(value, unit) if value else "none"


def _target(plan: Fields) -> str:
    efficiency = plan["target"]["efficiency"]
    at = f" at {100 * efficiency:.3g}% efficiency" if efficiency else ""
    return f"{duration(plan['target']['seconds'])}{timed(plan)}{at}"


def _shortfall(device: Fields) -> float:
    return float(max(device["factor"], device["memory_share"] or 0))


def _factor(value: float) -> str:
    """A factor just over 1 must not read as 1."""
    return f"{value:.4f}x" if 1 < value < 1.005 else f"{figure(value)}x"


def verdict(device: Fields) -> str:
    if not device["ruled_out"]:
        return "not ruled out" + (", but only warm or above its rated clock" if device["needs_warm_chip"] else "")
    reasons = " and ".join(
        f"{reason} ({_factor(device['memory_share' if reason == 'capacity' else 'factor'])})"
        for reason in device["ruled_out_by"]
    )
    condition = "" if device["proven"] else " from a cold chip" if device["bound"] == "fused" else " at this efficiency"
    return f"ruled out{condition} by {reasons}"


def screening(plan: Fields) -> str:
    devices = plan["devices"]
    if left := sum(not each["ruled_out"] for each in devices):
        return f"Devices that are not ruled out: {left} of {len(devices)}."
    nearest = min(devices, key=_shortfall)
    return f"No device here could meet {_target(plan)}. The nearest is {nearest['name']}, {verdict(nearest)}."


def _required_table(required: Fields) -> Table:
    rows = (
        [
            name,
            _rate(each["flops_per_second"], "FLOP/s"),
            _rate(each["vector_ops_per_second"], "op/s"),
            _rate(each["bytes_per_second"], "B/s"),
            amount(each["memory_bytes"], "B"),
            binary(round(each["on_chip_bytes"])) if each["on_chip_bytes"] else "",
        ]
        for name in BOUNDS
        for each in [required[name]]
    )
    return Table(("bound", ">matrix", ">vector", ">bandwidth", ">memory", ">given on chip"), rows)


def _trade_table(trade: list[Fields]) -> Table:
    rows = (
        [name, *(_rate(point[f"{name}_bytes_per_second"], "B/s") for point in trade)]
        for name in ("cache_aware", "hard_floor")
    )
    return Table(("on chip", *(f">{binary(point['on_chip_bytes'])}" for point in trade)), rows)


def provision_summary(plan: Fields) -> Document:
    required = plan["required"]["cache_aware"]
    least = required["alone"]
    given = f" (given {binary(round(required['on_chip_bytes']))} on chip)" if required["on_chip_bytes"] else ""
    arithmetic = (
        amount(least["flops_per_second"], "FLOP/s")
        if least["flops_per_second"]
        else amount(least["vector_ops_per_second"], "op/s")
    )
    answer = (
        f"{plan['workload']['source']} in {_target(plan)} needs at least {arithmetic}, "
        f"{amount(least['bytes_per_second'], 'B/s')}{given} and {amount(required['memory_bytes'], 'B')} of memory"
    )
    rows = (
        [marked_name(each), duration(each["seconds"]), each["bound"], fit(each), verdict(each)]
        for each in plan["devices"]
    )
    notes = ["A device that is not ruled out may still miss the target: these are floors, not forecasts."]
    notes.append("The first line is of cache_aware, from a cold chip.")
    if any(required[key] > 1.001 * least[key] for key in least):
        notes[-1] += " Each figure there is the least by itself; those of a row suffice together."
    if efficiency := plan["target"]["efficiency"]:
        budget = duration(plan["target"]["seconds"] * efficiency)
        notes.append(f"At this efficiency the bound must be within {budget}, and the factors are over that.")
    if len(types := plan["work"]["macs_by_type"]) == 1:
        notes.append(f"The matrix figure is a dense peak for {next(iter(types))}.")
    elif types:
        shares = ", ".join(f"{100 * macs / plan['work']['macs']:.3g}% {name}" for name, macs in types.items())
        notes.append(f"The matrix figure is one dense peak for all of the contractions: {shares}.")
    if plan["workload"]["per"] == "answer":
        notes.append("For a target on each decode step, give --per token.")
    return [
        opening(plan, answer),
        screening(plan),
        "",
        _required_table(plan["required"]),
        "",
        "The least bandwidth for each on-chip capacity:",
        _trade_table(plan["trade"]),
        "",
        Table(("device", ">at least", "by", ">fits", "verdict"), rows),
        *closing(plan, notes),
    ]
