"""The points of a sweep, and where the bottleneck flips."""

from solbound.render.compare import closing, counted, figure, fit, opening, timed
from solbound.render.document import Document, Fields, Table
from solbound.render.verdicts import bound_condition
from solbound.support.formats import amount, axis_unit, binary, duration


def axis_value(axis: str, value: str | float) -> str:
    if isinstance(value, str | int):
        return f"{value:,}" if isinstance(value, int) else value
    if axis.startswith("on_chip"):
        return binary(round(value))
    unit = axis_unit(axis)
    return f"{value:.4g}x" if unit == "x" else amount(value, unit) if unit else f"{value:g}"


def _flip(flip: Fields) -> str:
    axis = flip["axis"]
    last, first = (axis_value(axis, flip[end]) for end in ("last", "first"))
    where = f"at {axis} = {first}" if flip["exact"] else f"between {axis} = {last} and {first}"
    others = ", ".join(f"{name} = {axis_value(name, value)}" for name, value in flip["at"].items())
    return f"from {flip['from']}-bound to {flip['to']}-bound {where}" + (f" ({others})" if others else "")


def grid_answer(plan: Fields) -> str:
    subject, flips = f"{plan['workload']['source']} on {plan['hardware']['name']}", plan["flips"]
    if not flips:
        return f"{subject} is {plan['points'][0]['bottleneck']}-bound at every point"
    if len(flips) == 1:
        return f"{subject} turns {_flip(flips[0])}"
    return f"{subject} changes its bottleneck in {len(flips):,} places"


def grid_summary(plan: Fields) -> Document:
    headings = [*(f">{axis}" for axis in plan["axes"]), f">{plan['bound']}", ">limit", ">fits"]
    rows = (
        [
            *(axis_value(*each) for each in point["at"].items()),
            duration(point["seconds"]),
            point["bottleneck"],
            fit(point),
            figure(point["per_second"]),
        ]
        for point in plan["points"]
    )
    parts: Document = [opening(plan, grid_answer(plan)), "", Table([*headings, f">{counted(plan)}/s"], rows)]
    if len(plan["flips"]) > 1:
        parts += ["", Table(("flips",), ([_flip(each)] for each in plan["flips"]))]
    note = f"Times are floors{timed(plan)}{bound_condition(plan['bound'])}, and throughputs are ceilings."
    return [*parts, *closing(plan, [note])]
