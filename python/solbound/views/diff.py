"""What changed between two results."""

from solbound.support.formats import clipped, duration, percentage, signed_duration
from solbound.views.blocks import Column, Document, Facts, Fields, Table, Title, named, sheet
from solbound.views.page import Bar, Bars, Page, Section, Tile, Tone, wide
from solbound.views.words import CAUSES

_SHOWN_ROWS, _NAME_WIDTH = 10, 70
_DIRECTIONS: dict[Tone, str] = {"bound": "faster", "gap": "slower"}
_TOTALS = {"measured_seconds": "time", "bound_seconds": "bound", "efficiency": "efficiency"}
_TIMES = [
    Column("before", "before", duration),
    Column("after", "after", duration),
    Column("change", "change", signed_duration),
    Column("relative", "relative", "{:+.1%}".format),
]
_CHANGE = "name before_seconds=before after_seconds=after change_seconds=change relative"
SHEETS = {
    "kernels": sheet("kernels", _CHANGE),
    "causes": sheet("causes", _CHANGE),
    "totals": sheet(lambda difference: named(difference, _TOTALS), "name before after change relative"),
}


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


def _totals(difference: Fields) -> list[Fields]:
    """Efficiency is in other units than its columns, so it is written out here."""
    rows = [row for row in named(difference, _TOTALS) if (row["before"], row["after"]) != (None, None)]
    shown = {"before": percentage, "after": percentage, "change": lambda share: f"{100 * share:+.3g} points"}
    for row in (each for each in rows if each["name"] == "efficiency"):
        row.update({key: [show(row[key])] for key, show in shown.items() if row[key] is not None})
    return rows


def _changed(heading: str, rows: list[Fields]) -> Table:
    rows = [each for each in rows if each["change"]]
    more = f"--json lists {len(rows) - _SHOWN_ROWS:,} more." * (len(rows) > _SHOWN_ROWS)
    return Table(rows[:_SHOWN_ROWS], [Column(heading, lambda row: clipped(row["name"], _NAME_WIDTH)), *_TIMES], more)


def document(difference: Fields) -> Document:
    return {
        "answer": Title(_answer(difference)),
        "workload": Facts((end, "{source} on {hardware}".format(**difference[end])) for end in ("before", "after")),
        "totals": Table(_totals(difference), [Column("", lambda row: _TOTALS[row["name"]]), *_TIMES]),
        "causes": _changed("cause", difference["causes"]),
        "kernels": _changed(f"kernel ({difference['kernel_times']})", difference["kernels"]),
    }


def _bars(title: str, changes: list[tuple[str, float | None]]) -> Section | None:
    largest = sorted(((name, time) for name, time in changes if time), key=lambda each: -abs(each[1]))[:_SHOWN_ROWS]
    bars = [
        Bar(name, abs(time), signed_duration(time), "gap" if time > 0 else "bound", start=min(time, 0))
        for name, time in largest
    ]
    return wide(title, "The largest changes in time. Right of the line is slower.", Bars(bars, _DIRECTIONS, mark=0))


def page(difference: Fields, said: Document) -> Page:
    tiles = [
        Tile(name.title(), show(each["after"]), "" if each["before"] is None else f"{show(each['before'])} before")
        for key, name in _TOTALS.items()
        for each, show in [(difference[key], percentage if key == "efficiency" else duration)]
        if each["after"] is not None
    ]
    kernels = Table(difference["kernels"], [Column("kernel", "name"), *_TIMES], is_sortable=True)
    sections = [
        _bars("Causes", [(CAUSES.get(it["name"], [it["name"]])[0], it["change"]) for it in difference["causes"]]),
        _bars("Kernels", [(each["name"], each["change"]) for each in difference["kernels"]]),
        wide("All kernels", f"Times are {difference['kernel_times']}.", kernels),
    ]
    return Page(tiles, sections)
