"""Opportunities as a ranked list, the answer first."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from solbound.render.formats import duration, printable, table
from solbound.render.gap import _share

Fields = dict[str, Any]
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
    stop = report["stop_tuning"]
    # A larger batch is another workload, so it is no answer to how this one could be faster.
    passed_over = ("results", "kernels") if stop else ("results",)
    items = (each for each in report["opportunities"] if each["alters"] not in passed_over and each["kind"] != "batch")
    if best := next(items, None):
        sentence = f"{subject} could save {duration(best['saved_seconds'])} of {time}. {best['change']}."
        return printable(sentence + (f" Stop tuning the kernels: {stop}." if stop else ""))
    if stop:
        return printable(f"Stop tuning the kernels of {subject}: {stop}.")
    limit = duration(report["bounds"]["cache_aware"]["seconds"])
    return printable(f"{subject} takes {time} against a limit of {limit}, but no one exact change saves much.")


def _rows(items: Sequence[Fields]) -> Iterator[list[str]]:
    for item in items:
        scope = [f"{item['count']:,} places"] * (item["count"] > 1) + [item["pass"], item["option"]]
        remarks = ", ".join(filter(None, scope))
        where = [_some(item["kernels"], 5), _some(item["modules"], 2), _some(_lines(item["sources"]), 2)]
        lines = [item["change"] + (f" ({remarks})" if remarks else ""), *filter(None, where)]
        bound = f"{item['bound']}\n{duration(item['before_seconds'])} to {duration(item['after_seconds'])}"
        if item["measured_seconds"] is not None and item["bound"] != "measured":
            bound += f"\ntook {duration(item['measured_seconds'])}"
        yield [duration(item["saved_seconds"]), _share(item["saved_share"], 1), bound, "\n".join(lines)]


def advice_summary(report: Fields, top: int = DEFAULT_TOP) -> RenderableType:
    parts: list[RenderableType] = [Text(advice_headline(report), style="bold")]
    for title, is_exact in (("exact changes", True), ("changes that alter the results", False)):
        if items := [each for each in report["opportunities"] if _is_exact(each) == is_exact]:
            parts += ["", table((">saves", ">share", ">bound", title), _rows(items[:top]))]
            parts += [f"--top or --json lists {len(items) - top:,} more."] * (len(items) > top)
    limit = duration(report["bounds"]["cache_aware"]["seconds"])
    notes = [f"Each saving is for that change alone, so they do not add up. cache_aware is {limit}.", *report["notes"]]
    if report["is_measured"] and report["traced_device"] is None and not report["stop_tuning"]:
        notes.append("To rank by measured time, give a profiler's trace as --trace FILE.")
    assumptions = [each["text"] for each in report["assumptions"]]
    if len(assumptions) > _SHOWN_ASSUMPTIONS:
        assumptions[_SHOWN_ASSUMPTIONS - 1 :] = [f"--json lists {len(assumptions) - _SHOWN_ASSUMPTIONS + 1} more."]
    for title, lines in (("notes", notes), ("assumptions", assumptions)):
        parts += ["", Text(title, style="dim"), *(printable(f"- {each}") for each in lines)] * bool(lines)
    return Group(*parts)
