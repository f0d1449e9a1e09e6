"""The gap between a traced run and its bound: the answer, its causes, and where there is most to win."""

import re
from collections.abc import Callable, Iterator

from solbound.support.formats import amount, clipped, duration, percentage, share, size
from solbound.views import collectives, power
from solbound.views.blocks import Column, Document, Facts, Fields, Notes, Table, in_order, sheet
from solbound.views.charts.bars import ranked_causes, waterfall
from solbound.views.charts.roofline import point, roofline
from solbound.views.charts.timeline import timeline
from solbound.views.charts.treemap import trace_treemap
from solbound.views.page import Page, Section, Tile, Tone, section, wide
from solbound.views.remedies import remedies
from solbound.views.words import MAINLY, assumptions, beside, opening, place, source_line, takes

_TOP_ROWS, _SHOWN_LINES, _NAME_WIDTH = 5, 4, 60
_KINDS: dict[Tone, str] = {"compute": "contractions", "memory": "other operators"}
_ROW = "calls measured_seconds wall_seconds bound_seconds gap_seconds cause macs nominal_macs vector_ops bytes no_bound"
SHEETS = {
    "operators": sheet(lambda report: report.get("operators", []), f"name operands kind module source {_ROW}"),
    "kernels": sheet("kernels", f"name {_ROW}"),
    "modules": sheet("modules", f"name {_ROW}"),
    "causes": lambda report: Table(list(report["gap"]["causes"].items()), in_order("cause", "seconds")),
    **collectives.TABLES,
}


def _known(key: str) -> Callable[[Fields], float | None]:
    return lambda row: row[key] if row[key] or (row["bytes"] and not row["no_bound"]) else None


_TIMES = [
    Column("calls", "calls", lambda calls: f"{calls:,.0f}" if calls >= 10 else f"{calls:.2g}"),
    Column("measured", "measured_seconds", duration),
    Column("bound", _known("bound_seconds"), duration),
    Column("to win", "gap_seconds", duration),
]


def _at_best_case(window: Fields) -> float:
    return float(window.get("best_case_kernel_seconds", 0))


def answer(report: Fields, name: str = "") -> str:
    gap, window = report["gap"], report["window"]
    measured, bound = gap["measured_seconds"], gap["bound_seconds"]
    unit = {"steps": " a step", "step": f" in {''.join(window['steps'])}", "file": ""}[window["kind"]]
    device = f" on {report['hardware']['name']}" if report["hardware"] else ""
    sentence = f"{name or source_line(report['workload'])} takes {duration(measured)}{unit}{device}"
    if measured < bound and gap["violations"]:
        return f"{sentence}, which beats its hard floor ({duration(bound)}): check --hw and --fp32"
    is_whole = 0 < window["launched_kernel_seconds"] * 0.95 <= window["bounded_kernel_seconds"] - _at_best_case(window)
    if gap["bound"] == "hard_floor":
        sentence += f", below the speed of light{takes(gap, 'which')}{beside(bound)}"
    elif bound > 0:
        least = "" if is_whole or gap["bound"] != "operator_floors" else "at least "
        sentence += f", {least}{share(bound, measured)} of the speed of light ({duration(bound)})"
    else:
        sentence += ", with floors of zero" if is_whole else ", with no bound"
    for cause, time, *_ in ranked_causes(gap)[:1]:
        sentence += f"; {share(time, measured - bound)} of the gap is {cause}"
    return f"{collectives.verdict(report['job'])}. {sentence}" if "job" in report else sentence


def causes_table(gap: Fields, heading: str = "cause", advice: dict[str, str] | None = None) -> Table:
    """The causes, largest first, and the bound: together, the measured time."""
    bound = f"bound ({gap['bound']})" if "bound" in gap else "bound"
    totals = [(bound, gap["bound_seconds"], None, ""), ("measured", gap["measured_seconds"], None, "")]
    return Table(
        [*ranked_causes(gap, advice), *totals], [*in_order(heading, time=duration, of_gap=share), Column("try", 3)]
    )


def _operator_name(row: Fields) -> list[str]:
    where = f" at {row['source']}" if 0 < len(row["source"]) < _NAME_WIDTH // 2 else ""
    operands = [f"  {clipped(row['operands'], _NAME_WIDTH - 2)}"] if row.get("operands") else []
    return [clipped(row["name"], _NAME_WIDTH - len(where)) + where, *operands]


def _by_class(modules: list[Fields]) -> list[Fields]:
    """Repeated layers as one row, which has the cause of the first."""
    merged: dict[str, Fields] = {}
    for row in modules:
        name = re.sub(r"_\d+(?=/|$)", "", row["name"])
        figures = ("calls", "measured_seconds", "bound_seconds", "gap_seconds")
        first = merged.setdefault(name, row | {"name": name} | dict.fromkeys(figures, 0))
        first.update({key: first[key] + row[key] for key in figures})
    return list(merged.values()) if len(modules) > _TOP_ROWS else modules


def _most_to_win(rows: list[Fields], name: Column) -> Table:
    top = sorted((row for row in rows if row["cause"]), key=lambda row: -row["gap_seconds"])[:_TOP_ROWS]
    return Table(top, [name, *_TIMES, Column("mainly", "cause")])


def _facts(report: Fields) -> Iterator[tuple[str, str]]:
    gap, window, trace = report["gap"], report["window"], report["trace"]
    steps = len(window["steps"])
    line = "the whole file" if window["kind"] == "file" else "".join(window["steps"])
    if window["kind"] == "steps":
        line = f"the mean of {steps} steps" if steps > 1 else line
        line += f", without {len(trace['steps']) - steps} of warm-up" * (len(trace["steps"]) != steps)
    if len(trace["devices"]) > 1:
        line += f", on device {trace['device']} of 0 to {len(trace['devices']) - 1}"
    if window["set_apart_seconds"] > 0:
        line += f", less {duration(window['set_apart_seconds'])} of work launched before the recording"
    yield "window", line
    if trace["devices"]:
        yield "file", f"{trace['kernels']:,} kernels; the device is busy for {duration(trace['gpu_busy_seconds'])}"
    launched, bounded = window["launched_kernel_seconds"], window["bounded_kernel_seconds"]
    if 0 < bounded - _at_best_case(window) < 0.995 * launched:
        line = f"{share(bounded, launched)} of kernel time"
        if _at_best_case(window):
            line += f", but {share(_at_best_case(window), launched)} only at a best case, which may be near zero"
        yield "bounded", line
    if (saving := gap["fusion"]["seconds"]) > 0 and gap["fusion"]["estimate"]:
        inside = ", part of it inside the bound" * (saving > 1.01 * gap["causes"]["fusable_traffic"])
        yield "fusion", f"could save an estimated {duration(saving)}{inside}"
    elif saving > 0:
        yield "fusion", f"is worth {duration(saving)} to the model as written"


def gap_blocks(report: Fields) -> Document:
    gap = report["gap"]
    violations = [
        f"{each['name']} {each['operands']}".strip()
        + f": {duration(each['measured_seconds'])} against {duration(each['floor_seconds'])}"
        + (f"; {each['reason']}" if each["reason"] else "")
        for each in gap["violations"]
    ]
    # Kernels that belong to no operator are ranked beside the operators.
    tied = {name for row in report["operators"] for name in row["kernels"]}
    operators = report["operators"] + [row for row in report["kernels"] if row["name"] not in tied]
    is_pytorch = report["trace"]["format"] == "kineto"
    module = Column("module", lambda row: clipped(row["name"], _NAME_WIDTH, keep_end=True))
    host = [(clipped(row["name"], _NAME_WIDTH), row["seconds"]) for row in report["host"][:_TOP_ROWS]]
    waits_for_host = gap["causes"]["launch_and_host"] > 0.1 * gap["measured_seconds"]
    unattributed = [f"{duration(it['seconds'])}, as {it['reason']}. {it['remedy']}" for it in report["unattributed"]]
    return {
        "causes": causes_table(gap, advice=remedies(report)),
        "window": Facts(_facts(report)),
        "violations": Notes("below the hard floor: check --hw and --fp32", violations, _SHOWN_LINES),
        "operators": _most_to_win(operators, Column("operator or kernel", _operator_name)),
        "modules": _most_to_win(_by_class(report["modules"]) if is_pytorch else report["modules"], module),
        "host": Table(host, in_order("on the host, while no kernel ran", time=duration)) if waits_for_host else None,
        **collectives.blocks(report),
        "unattributed": Notes("unattributed", unattributed, _SHOWN_LINES),
    }


def document(report: Fields) -> Document:
    blocks = opening(report, answer(report)) | gap_blocks(report) | power.blocks_in_run(report)
    return blocks | {"assumptions": assumptions(report)}


def gap_tiles(report: Fields) -> Iterator[Tile]:
    gap, efficiency = report["gap"], report["efficiency"]
    measured, bound = gap["measured_seconds"], gap["bound_seconds"]
    yield Tile("Measured", duration(measured))
    if bound:
        yield Tile("Bound", duration(bound), gap["bound"])
    if gap["bound"] == "cache_aware" and "bounds" in report:
        yield Tile("Hard floor", duration(report["bounds"]["hard_floor"]["seconds"]), "for any measurement")
    if efficiency is not None and measured >= bound:
        # Operators that have no bound add nothing to a sum of floors.
        least, most = ("at least", "at most") if gap["bound"] == "operator_floors" else ("of the speed of light", "")
        yield from (Tile("Efficiency", percentage(efficiency), least), Tile("Gap", duration(measured - bound), most))


def _roofline(report: Fields) -> Section | None:
    operators = [
        point(row["name"], f"{row['operands']} {place(row)}".strip(), tone, row, row["measured_seconds"])
        for row in report["operators"]
        for tone in _KINDS
        if not row["no_bound"] and (tone == "compute") == (row["kind"] == "contraction")
    ]
    caption = (
        "Each operator with its shapes, at its measured rate. Larger points take longer. "
        "One that finds its operands in cache can lie above the slope."
    )
    return roofline(report["hardware"], caption, operators, _KINDS, []) if report["hardware"] else None


def _listing(report: Fields, kind: str) -> Section | None:
    columns = [Column(kind, "name"), Column("operands", lambda row: row.get("operands")), Column("source", source_line)]
    columns += [MAINLY, Column("MACs", _known("macs"), amount), Column("traffic", _known("bytes"), size), *_TIMES]
    caption = "Times are sums over the calls. A dash is unknown. Click a heading to sort."
    return wide(
        f"{kind.title()}s", caption, Table(report[f"{kind}s"], columns, is_sortable=True, largest_first="to win")
    )


def gap_sections(report: Fields, said: Document) -> list[Section | None]:
    return [
        waterfall(report["gap"], "From the bound to the measured time, with what usually helps.", remedies(report)),
        timeline(report),
        wide("Ranks", "", said["ranks"]),
        wide("Collectives", "The rate is of the bytes that must cross the device's links.", said["collectives"]),
        _roofline(report),
        trace_treemap(report),
        wide("Most to win", "", said["modules"]),
        section("Details", "", *map(said.get, ("measurement", "window", "power"))),
        section("Host", "", said["host"]),
        section("Unattributed", "", said["unattributed"]),
        _listing(report, "operator"),
        _listing(report, "kernel"),
    ]


def page(report: Fields, said: Document) -> Page:
    tiles, trace = list(gap_tiles(report)), report["trace"]
    if trace["devices"]:
        tiles.append(Tile("Kernels", f"{trace['kernels']:,}", "in the file"))
    return Page(tiles, gap_sections(report, said) + power.sections(report, said), [said["violations"]])
