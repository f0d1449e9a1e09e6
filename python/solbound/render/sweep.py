"""The points of a sweep, and where the bottleneck flips."""

from rich.console import Group, RenderableType

from solbound.render.compare import Fields, closing, counted, figure, fit, opening, timed
from solbound.render.formats import amount, binary, duration, printable, table

_UNITS = {"bandwidth": "B/s", "capacity": "B", "peak.": "FLOP/s", "measured.": "FLOP/s", "clock.": "Hz", "power": "W"}


def _value(axis: str, value: str | float) -> str:
    if isinstance(value, str | int):
        return f"{value:,}" if isinstance(value, int) else value
    if axis.startswith("on_chip"):
        return binary(round(value))
    if axis == "peak" or axis.endswith(".margin"):
        return f"{value:.4g}x"
    return next((amount(value, unit) for part, unit in _UNITS.items() if part in axis), f"{value:g}")


def _flip(flip: Fields) -> str:
    axis = flip["axis"]
    last, first = (_value(axis, flip[end]) for end in ("last", "first"))
    where = f"at {axis} = {first}" if flip["exact"] else f"between {axis} = {last} and {first}"
    others = ", ".join(f"{name} = {_value(name, value)}" for name, value in flip["at"].items())
    return f"from {flip['from']}-bound to {flip['to']}-bound {where}" + (f" ({others})" if others else "")


def grid_answer(plan: Fields) -> str:
    subject, flips = f"{plan['workload']['source']} on {plan['hardware']['name']}", plan["flips"]
    if not flips:
        return f"{subject} is {plan['points'][0]['bottleneck']}-bound at every point"
    if len(flips) == 1:
        return f"{subject} turns {_flip(flips[0])}"
    return f"{subject} changes its bottleneck in {len(flips):,} places"


def grid_summary(plan: Fields) -> RenderableType:
    headings = [*(f">{printable(axis)}" for axis in plan["axes"]), f">{plan['bound']}", ">limit", ">fits"]
    rows = (
        [
            *(_value(*each) for each in point["at"].items()),
            duration(point["seconds"]),
            point["bottleneck"],
            fit(point),
            figure(point["per_second"]),
        ]
        for point in plan["points"]
    )
    parts = [opening(plan, grid_answer(plan)), "", table([*headings, f">{counted(plan)}/s"], rows)]
    if len(plan["flips"]) > 1:
        parts += ["", table(("flips",), ([_flip(each)] for each in plan["flips"]))]
    return Group(*parts, *closing(plan, [f"Times are floors{timed(plan)}, and throughputs are ceilings."]))
