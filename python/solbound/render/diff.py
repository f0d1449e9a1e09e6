"""What changed between two results, the answer first."""

from collections.abc import Callable

from solbound.render.document import Document, Fields, Table, Title
from solbound.render.headroom import percentage, signed_duration
from solbound.support.formats import clipped, duration

_SHOWN_ROWS, _NAME_WIDTH = 10, 70
_HEADINGS = (">before", ">after", ">change", ">")


def _points(share: float) -> str:
    return f"{100 * share:+.3g} points"


def _row(name: str, change: Fields, show: Callable[[float], str] = duration) -> list[str]:
    cells = (show, show, signed_duration if show is duration else _points, "{:+.1%}".format)
    values = (change[key] for key in ("before", "after", "change", "relative"))
    shown = clipped(name, _NAME_WIDTH)
    return [shown, *("-" if value is None else cell(value) for cell, value in zip(cells, values, strict=True))]


def _answer(difference: Fields) -> str:
    is_timed = difference["measured_seconds"]["change"] is not None
    name, change = ("time", difference["measured_seconds"]) if is_timed else ("bound", difference["bound_seconds"])
    if change["change"] is None:
        return "The results have neither a time nor a bound in common"
    if change["change"] == 0:
        return f"The {name} is unchanged at {duration(change['after'])}"
    way = "rose" if change["change"] > 0 else "fell"
    share = "" if change["relative"] is None else f" by {percentage(abs(change['relative']))}"
    return f"The {name} {way}{share}, from {duration(change['before'])} to {duration(change['after'])}"


def difference_summary(difference: Fields) -> Document:
    totals = [
        _row("time", difference["measured_seconds"]),
        _row("bound", difference["bound_seconds"]),
        _row("efficiency", difference["efficiency"], percentage),
    ]
    parts: Document = [Title(_answer(difference)), ""]
    parts.append(Table(("", *_HEADINGS), (row for row in totals if row[1:3] != ["-", "-"])))
    for heading, key in (("cause", "causes"), (f"kernel ({difference['kernel_times']})", "kernels")):
        if changed := [each for each in difference[key] if each["change"]]:
            parts += ["", Table((heading, *_HEADINGS), (_row(each["name"], each) for each in changed[:_SHOWN_ROWS]))]
        if len(changed) > _SHOWN_ROWS:
            parts.append(f"--json lists {len(changed) - _SHOWN_ROWS:,} more.")
    return parts
