"""Opportunities as a ranked list, the answer first."""

from collections.abc import Iterator, Sequence

from solbound.render.document import Cell, Document, Fields, Notes, Table, Title, assumptions
from solbound.render.gap import share
from solbound.render.verdicts import beside, condition, takes
from solbound.support.formats import duration

DEFAULT_TOP = 8
_SHOWN_ASSUMPTIONS = 3


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def _lines(sources: Sequence[str]) -> list[str]:
    """By file, like "model.py:12,15"."""
    files: dict[str, list[str]] = {}
    for source in sources:
        file, colon, line = source.rpartition(":")
        files.setdefault(file + colon, []).append(line)
    return [file + ",".join(lines[:6]) + ",..." * (len(lines) > 6) for file, lines in files.items()]


def _is_exact(item: Fields) -> bool:
    return bool(item["alters"] != "results")


def advice_headline(report: Fields) -> str:
    basis = "measured" if report["is_measured"] else "as written"
    subject = f"{report['workload']['source']} on {report['hardware']['name']}"
    time = f"{duration(report['seconds'])} {basis}"
    stop = report["stop_tuning"] and report["stop_tuning"] + takes(report, "which")
    # A larger batch is another workload, so it is no answer to how this one could be faster.
    passed_over = ("results", "kernels") if stop else ("results",)
    items = (each for each in report["opportunities"] if each["alters"] not in passed_over and each["kind"] != "batch")
    if (best := next(items, None)) and best["saved_seconds"] > 0:
        sentence = f"{subject} could save {duration(best['saved_seconds'])} of {time}. {best['change']}."
        return sentence + (f" Stop tuning the kernels: {stop}." if stop else "")
    if stop:
        return f"Stop tuning the kernels of {subject}: {stop}."
    limit = duration(report["bounds"]["cache_aware"]["seconds"])
    return f"{subject} takes {time} against a speed of light of {limit}, but no one exact change saves much."


def _rows(items: Sequence[Fields]) -> Iterator[list[Cell]]:
    for item in items:
        scope = [f"{item['count']:,} places"] * (item["count"] > 1) + [item["pass"], item["option"]]
        remarks = ", ".join(filter(None, scope))
        where = [_some(item["kernels"], 5), _some(item["modules"], 2), _some(_lines(item["sources"]), 2)]
        lines = [item["change"] + (f" ({remarks})" if remarks else ""), *filter(None, where)]
        bound = [item["bound"], f"{duration(item['before_seconds'])} to {duration(item['after_seconds'])}"]
        if item["measured_seconds"] is not None and item["bound"] != "measured":
            bound.append(f"took {duration(item['measured_seconds'])}")
        yield [duration(item["saved_seconds"]), share(item["saved_share"], 1), bound, lines]


def advice_summary(report: Fields, top: int = DEFAULT_TOP) -> Document:
    parts: Document = [Title(advice_headline(report))]
    for title, is_exact in (("exact changes", True), ("changes that alter the results", False)):
        if items := [each for each in report["opportunities"] if _is_exact(each) == is_exact]:
            parts += ["", Table((">saves", ">share", ">bound", title), _rows(items[:top]))]
            parts += [f"--top or --json lists {len(items) - top:,} more."] * (len(items) > top)
    limit = duration(report["bounds"]["cache_aware"]["seconds"])
    notes = [
        "Each saving is for that change alone, so they do not add up.",
        f"cache_aware is {limit}{condition(report)}{beside(report['bounds']['hard_floor']['seconds'])}.",
        *report["notes"],
    ]
    if report["is_measured"] and report["traced_device"] is None and not report["stop_tuning"]:
        notes.append("To rank by measured time, give a profiler's trace as --trace FILE.")
    return [*parts, Notes("notes", notes), assumptions(report, _SHOWN_ASSUMPTIONS)]
