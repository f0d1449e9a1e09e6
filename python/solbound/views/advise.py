"""Changes that would save time, ranked."""

import math
import re
from collections.abc import Sequence

from solbound.support.formats import clipped, duration, share
from solbound.views import estimates
from solbound.views.blocks import Column, Document, Fields, Notes, Table, sheet
from solbound.views.page import Bar, Bars, Page, Tile, Tone, section, wide
from solbound.views.plans import on_devices
from solbound.views.words import assumptions, beside, condition, explained, opening, takes

SHEETS = {
    "opportunities": sheet(
        "opportunities",
        "kind alters change saved_seconds saved_share bound before_seconds after_seconds measured_seconds "
        "cache_aware_saved_seconds count pass option kernels modules sources",
    )
}
_LEADING, _BARS, _SHOWN_ASSUMPTIONS = 3, 8, 3
_SCREEN = (100, 24)
_LINE_WIDTH, _LEADING_WIDTH, _LEAST_PLACE_WIDTH = 82, 152, 16
"""What that screen leaves beside a saving and its share; what fills two such lines; the least that names a place."""
_LEGEND: dict[Tone, str] = {"bound": "exact", "compute": "alters the results"}
_SAVING = [Column("saves", "saved_seconds", duration), Column("share", "saved_share", share)]
_ALONE = "Each saving is for that change alone, so they do not add up."


def _is_exact(item: Fields) -> bool:
    return bool(item["alters"] != "results")


def _basis(report: Fields) -> str:
    if report["is_measured"]:
        return "measured"
    if report.get("parallel"):
        return "by the tuned estimate" if report["is_estimated"] else "at its floor"
    return "as written" + ", by estimate" * bool(report.get("is_estimated"))


def _answer(report: Fields) -> str:
    subject = f"{report['workload']['source']} on {on_devices(report, report['hardware']['name'])}"
    time = f"{duration(report['seconds'])} {_basis(report)}"
    stop = report["stop_tuning"] and report["stop_tuning"] + takes(report, "which")
    # A larger batch is another workload, so it is no answer to how this one could be faster.
    passed_over = ("results", "kernels") if stop else ("results",)
    items = (each for each in report["opportunities"] if each["alters"] not in passed_over and each["kind"] != "batch")
    if (best := next(items, None)) and best["saved_seconds"] > 0:
        change = best["change"] + (_scope(best) if report.get("parallel") else "")
        sentence = f"{subject} could save {duration(best['saved_seconds'])} of {time}. {change}."
        if stop:
            return f"{sentence} Stop tuning the kernels: {stop}."
        is_largest = best is report["opportunities"][0]
        return sentence if is_largest else f"{sentence} Any larger saving alters the results or the batch."
    if stop:
        return f"Stop tuning the kernels of {subject}: {stop}."
    limit = duration(report["bounds"]["cache_aware"]["seconds"])
    sentence = f"{subject} takes {time} against a speed of light of {limit}, but no one exact change saves much."
    if (found := report.get("estimate")) and found["tuned"]["high"] < report["seconds"]:
        return f"{sentence} Tuned software would take an estimated {duration(found['tuned']['seconds'])}."
    return sentence


def _some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def _lines(sources: Sequence[str], most: int = 6) -> list[str]:
    """By file, like "model.py:12,15"."""
    files: dict[str, list[str]] = {}
    for source in sources:
        file, colon, line = source.rpartition(":")
        files.setdefault(file + colon, []).append(line)
    return [file + ",".join(lines[:most]) + ",..." * (len(lines) > most) for file, lines in files.items()]


def _scope(item: Fields, *more: str) -> str:
    parts = [f"{item['count']:,} places" * (item["count"] > 1), item["pass"], item["option"], *more]
    return f" ({', '.join(filter(None, parts))})" if any(parts) else ""


def _bound(item: Fields) -> list[str]:
    lines = [item["bound"], f"{duration(item['before_seconds'])} to {duration(item['after_seconds'])}"]
    if item["measured_seconds"] is not None and item["bound"] != "measured":
        lines.append(f"took {duration(item['measured_seconds'])}")
    return lines


def _in_full(item: Fields) -> list[str]:
    where = [_some(item["kernels"], 5), _some(item["modules"], 2), _some(_lines(item["sources"]), 2)]
    return [item["change"] + _scope(item), *filter(None, where)]


def _in_brief(item: Fields, is_leading: bool) -> list[str]:
    """A leading change has up to two lines, and one for its bound. The last line ends with what fits of its places."""
    scope = _scope(item, "alters the results" * (not _is_exact(item)))
    lines = [clipped(item["change"], max((_LEADING_WIDTH if is_leading else _LINE_WIDTH) - len(scope), 20)) + scope]
    lines += ["  {} goes from {}".format(*_bound(item))] * is_leading
    places = _lines([each.rpartition("/")[2] for each in item["sources"]], 4) or item["modules"] or item["kernels"]
    if places and (room := _LINE_WIDTH - len(lines[-1])) >= _LEAST_PLACE_WIDTH:
        # A part of a line number or an extent would be a wrong one.
        lines[-1] += re.sub(r"\d+\.\.\.$", "...", clipped(f" at {_some(places, 3)}", room))
    return lines


def _is_change_in_bound(item: Fields) -> bool:
    return math.isclose(item["saved_seconds"], item["before_seconds"] - item["after_seconds"], rel_tol=0.05)


def _notes(report: Fields) -> list[str]:
    limit, floor = (report["bounds"][name]["seconds"] for name in ("cache_aware", "hard_floor"))
    notes = [f"cache_aware is {duration(limit)}{condition(report)}{beside(floor)}."]
    if not all(map(_is_change_in_bound, report["opportunities"][:_LEADING])):
        modelled = "launches and the kernels' estimates" if report.get("is_estimated") else "launches"
        modelled = "the estimates" if report.get("parallel") else modelled
        counted = "what was measured" if report["is_measured"] else modelled
        notes.append(f"A saving takes account of {counted}, so it can differ from the change in its bound.")
    if even := report.get("even_routing_seconds"):
        notes[0] += f" With even routing of experts it is {duration(even)}."
    notes += report["notes"]
    if (
        report["is_measured"]
        and report["traced_device"] is None
        and not (report["stop_tuning"] or report.get("parallel"))
    ):
        notes.append("To rank by measured time, give a profiler's trace as --trace FILE.")
    return notes


def document(report: Fields) -> Document:
    """On one screen: the three largest savings. The best exact changes, and the best other one, follow if need be."""
    items = report["opportunities"]
    leading = items[:_LEADING]
    exact, others = ([each for each in items if _is_exact(each) == wanted] for wanted in (True, False))
    runners_up = exact[:_LEADING] + others[:1]
    rows = leading + [each for each in items[_LEADING:] if each in runners_up and each["saved_seconds"] > 0]
    change = Column("change", lambda item: _in_brief(item, item in leading))
    footer = f"{_ALONE} --top {max(len(exact), len(others))} shows every change in full."
    return {
        **opening(report, _answer(report), screen=_SCREEN),
        "changes": Table(rows, [*_SAVING, change], footer),
        "notes": Notes("notes and assumptions", [*_notes(report), *assumptions(report).lines]),
    }


def in_detail(report: Fields, top: int) -> Document:
    """Up to `top` changes of each sort, with their kernels, modules and lines."""
    blocks = opening(report, _answer(report))
    for key, heading in (("exact", "exact changes"), ("others", "changes that alter the results")):
        items = [each for each in report["opportunities"] if _is_exact(each) == (key == "exact")]
        more = f"--top or --json lists {len(items) - top:,} more." * (len(items) > top)
        blocks[key] = Table(items[:top], [*_SAVING, Column("bound", _bound, str), Column(heading, _in_full)], more)
    notes = Notes("notes", [_ALONE, *_notes(report), explained("unfused", "fused")])
    return blocks | {"notes": notes, "assumptions": assumptions(report, _SHOWN_ASSUMPTIONS)}


def page(report: Fields, said: Document) -> Page:
    now, whole = report["seconds"], in_detail(report, len(report["opportunities"]))
    tiles = [
        Tile(_basis(report).capitalize(), duration(now)),
        Tile("Speed of light", duration(report["bounds"]["cache_aware"]["seconds"]), "cache_aware"),
        Tile("Hard floor", duration(report["bounds"]["hard_floor"]["seconds"]), "for any measurement"),
        *estimates.tiles(report),
    ]
    bars = [Bar(_basis(report), now, duration(now), "neutral", is_strong=True)] * bool(report["opportunities"])
    for each in report["opportunities"][:_BARS]:
        left, note = max(now - each["saved_seconds"], 0), f"saves {duration(each['saved_seconds'])}{_scope(each)}"
        bars.append(Bar(each["change"], left, duration(left), "bound" if _is_exact(each) else "compute", note))
    sections = [
        wide("Savings", "The time that is left after each change alone. A longer bar is slower.", Bars(bars, _LEGEND)),
        wide("Exact changes", "", whole["exact"]),
        wide("Changes that alter the results", "", whole["others"]),
        section("Notes", "", whole["notes"]),
    ]
    return Page(tiles, sections)
