"""The workloads of a benchmark problem against their bounds."""

from solbound.support.formats import duration, percentage, plural
from solbound.views.blocks import Column, Document, Fields, Notes, Table, Title, csv_columns, sheet
from solbound.views.page import LIMITS, Bar, Bars, Page, Tile, wide
from solbound.views.words import subjects

_score = "{:.3f}".format
_FIGURES = "measured_seconds bound_seconds hard_floor_seconds bottleneck efficiency baseline_seconds score"
_STATUSES = {"measured": "", "impossible": "below the hard floor", "unmeasured": "no time", "error": "no bound"}


def _axes(scores: Fields, prefix: str = "") -> list[Column]:
    names = dict.fromkeys(name for row in scores["workloads"] for name in row["axes"])

    def column(name: str) -> Column:
        return Column(prefix + name, lambda row: row["axes"].get(name), str)

    return list(map(column, names))


def _workloads_sheet(scores: Fields) -> Table:
    columns = [*csv_columns("source uuid"), *_axes(scores, "axes_"), *csv_columns(f"solution status {_FIGURES} error")]
    return Table(scores["workloads"], columns)


SHEETS = {
    "workloads": _workloads_sheet,
    "solutions": sheet("solutions", "solution workloads measured scored efficiency score"),
}


def _best(scores: Fields) -> Fields:
    """No solution comes first by failing the hard workloads."""
    solutions: list[Fields] = scores["solutions"]
    return max(solutions, key=lambda each: (each["measured"], each["efficiency"] or 0))


def _answer(scores: Fields) -> str:
    best, count = _best(scores), len(scores["solutions"])
    name = f"{best['solution']} on {scores['problem']}" if best["solution"] else scores["problem"]
    name += f", the best of {count} solutions," * (count > 1)
    if best["efficiency"] is None:
        return f"{name} has no valid time on {scores['hardware']}"

    def over(counted: int) -> str:
        return f"{counted} of " * bool(counted < best["workloads"]) + plural(best["workloads"], "workload")

    mean = "" if best["score"] is None else f"; its mean score is {_score(best['score'])} over {over(best['scored'])}"
    return (
        f"{name} runs at {percentage(best['efficiency'])} of the speed of light on {scores['hardware']}, "
        f"as a geometric mean over {over(best['measured'])}{mean}"
    )


def _label(row: Fields) -> str:
    label: str = row["source"].rpartition("#")[2]
    return label


def document(scores: Fields) -> Document:
    has_several = len(scores["solutions"]) > 1
    workloads = [
        *[Column("solution", "solution")] * has_several,
        # What the axes do not say: a name, or the line among workloads of the same size.
        Column("workload", lambda row: label.partition("@")[2] if "=" in (label := _label(row)) else label),
        *_axes(scores),
        Column("time", "measured_seconds", duration),
        Column("cache_aware", "bound_seconds", duration),
        Column("limit", "bottleneck"),
        Column("efficiency", "efficiency", percentage),
        Column("baseline", "baseline_seconds", duration),
        Column("score", "score", _score),
        Column("status", lambda row: _STATUSES.get(row["status"], row["error"])),
    ]
    solutions = [
        Column("solution", "solution"),
        Column("measured", "measured", str),
        Column("efficiency", "efficiency", percentage),
        Column("score", "score", _score),
    ]
    errors = [f"{row['source']}: {row['error']}" for row in scores["workloads"] if row["status"] == "error"]
    meaning = "Efficiency is cache_aware over the time. A score is 0.5 at the baseline, and 1 at cache_aware."
    return {
        "answer": Title(_answer(scores)),
        "solutions": Table(scores["solutions"] * has_several, solutions),
        "workloads": Table(scores["workloads"], workloads, meaning, is_sortable=True),
        "analysed": subjects(scores),
        "errors": Notes("errors", errors),
        "notes": Notes("notes", scores["notes"]),
    }


def page(scores: Fields, said: Document) -> Page:
    best = _best(scores)
    means = (("Efficiency", "efficiency", percentage, "geometric mean"), ("Score", "score", _score, "mean"))
    tiles = [Tile(name, show(best[key]), note) for name, key, show, note in means if best[key] is not None]
    rows = [row for row in scores["workloads"] if row["solution"] == best["solution"] and row["efficiency"]]
    bars = [
        Bar(_label(row), row["measured_seconds"], duration(row["measured_seconds"]), row["bottleneck"], note)
        for row in rows
        for note in [f"{percentage(row['efficiency'])} of the speed of light"]
    ]
    sections = [
        wide("Times", "Longer is slower.", Bars(bars, LIMITS)),
        wide("Solutions", "", said["solutions"]),
        wide("Workloads", "Click a heading to sort.", said["workloads"], said["notes"]),
        wide("Inputs", "", said["analysed"]),
    ]
    return Page(tiles, sections, [said["errors"]])
