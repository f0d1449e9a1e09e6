"""What a target needs, and the devices that it rules out."""

from solbound.render.compare import closing, figure, fit, marked_name, opening, timed
from solbound.render.document import Document, Fields, Table
from solbound.render.verdicts import takes
from solbound.support.formats import BOUNDS, amount, binary, duration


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
        return f"not ruled out{takes(device, 'but it')}"
    reasons = " and ".join(
        f"{reason} ({_factor(device['memory_share' if reason == 'capacity' else 'factor'])})"
        for reason in device["ruled_out_by"]
    )
    return f"ruled out by {reasons}"


def screening(plan: Fields) -> str:
    devices = plan["devices"]
    if left := sum(not each["ruled_out"] for each in devices):
        pressed = sum(bool(each.get("needs")) for each in devices)
        but = f", {pressed} of them only with what the verdict names" if pressed else ""
        return f"Devices that are not ruled out: {left} of {len(devices)}{but}."
    nearest = min(devices, key=_shortfall)
    target = f"{duration(plan['target']['seconds'])}{timed(plan)}"
    return f"No device here could meet {target}. The nearest is {nearest['name']}, {verdict(nearest)}."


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


def _least_hardware(required: Fields) -> str:
    least = required["alone"]
    arithmetic = (
        amount(least["flops_per_second"], "FLOP/s")
        if least["flops_per_second"]
        else amount(least["vector_ops_per_second"], "op/s")
    )
    return f"{arithmetic}, {amount(least['bytes_per_second'], 'B/s')} and {amount(required['memory_bytes'], 'B')}"


def provision_summary(plan: Fields) -> Document:
    required = plan["required"]["cache_aware"]
    least = required["alone"]
    given = f" that holds {binary(round(required['on_chip_bytes']))}" if required["on_chip_bytes"] else ""
    answer = (
        f"{plan['workload']['source']} in {_target(plan)} needs at least {_least_hardware(required)} of memory, "
        f"from a cold chip{given} and with the usual algorithms; "
        f"the hard floor needs {_least_hardware(plan['required']['hard_floor'])}"
    )
    rows = (
        [marked_name(each), duration(each["seconds"]), each["bound"], fit(each), verdict(each)]
        for each in plan["devices"]
    )
    notes = ["A device that is not ruled out may still miss the target: these are floors, not forecasts."]
    if any(required[key] > 1.001 * least[key] for key in least):
        notes.append("Each figure in the first line is the least by itself; those of a row suffice together.")
    if efficiency := plan["target"]["efficiency"]:
        budget = duration(plan["target"]["seconds"] * efficiency)
        notes.append(f"At this efficiency cache_aware must be within {budget}. That alone rules no device out.")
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
