"""The sections on a measured run: the gap's causes, and the operators, kernels and modules of a trace."""

from solbound.page.blocks import Bar, Bars, Section, Tone, headed, of_type, section
from solbound.page.bounds import place, size, source_line
from solbound.page.listing import Column, Listing
from solbound.page.roofline import point, roofline
from solbound.page.treemap import trace_treemap
from solbound.render.document import Document, Fact, Fields
from solbound.render.gap import CAUSES, ranked_causes, share
from solbound.support.formats import amount, duration

_KINDS: dict[Tone, str] = {"compute": "contractions", "memory": "other operators"}


def waterfall(
    gap: Fields, caption: str = "From the bound to the measured time, with what usually helps."
) -> Section | None:
    if not (causes := ranked_causes(gap)):
        return None
    reached, whole = gap["bound_seconds"], sum(gap["causes"].values())
    bars = [Bar("bound", reached, duration(reached), "bound", gap.get("bound", ""), is_strong=True)] * (reached > 0)
    for name, time in causes:
        words, remedy = CAUSES[name]
        words += " (estimate)" * (name == "fusable_traffic" and gap.get("fusion", {}).get("estimate", True))
        note = f"{share(time, whole)} of the gap" + f"; try {remedy}" * bool(remedy)
        bars.append(Bar(words, time, f"+{duration(time)}", "gap" if remedy else "neutral", note, start=reached))
        reached += time
    measured = gap["measured_seconds"]
    bars.append(Bar("measured", measured, duration(measured), "neutral", is_strong=True))
    return section("Gap", caption, Bars(bars), is_wide=len(causes) > 1)


def _tone(operator: Fields) -> Tone:
    return "compute" if operator["kind"] == "contraction" else "memory"


def _roofline(report: Fields) -> Section | None:
    if not report["hardware"]:
        return None
    operators = [
        point(row["name"], f"{row['operands']} {place(row)}".strip(), _tone(row), row, row["measured_seconds"])
        for row in report["operators"]
        if not row["no_bound"]
    ]
    caption = (
        "Each operator with its shapes, at its measured rate. Larger points take longer. "
        "One that finds its operands in cache can lie above the slope."
    )
    return roofline(report["hardware"], caption, operators, _KINDS, [])


def _listing(heading: str, rows: list[Fields]) -> Listing:
    def known(key: str) -> list[float | None]:
        return [row[key] if row[key] or (row["bytes"] and not row["no_bound"]) else None for row in rows]

    columns = [
        Column(heading, (row["name"] for row in rows)),
        Column("operands", (row.get("operands") for row in rows)),
        Column("source", (source_line(row["source"]) for row in rows)),
        Column("mainly", (row["cause"] and CAUSES[row["cause"]][0] for row in rows)),
        Column(
            "calls", (row["calls"] for row in rows), lambda calls: f"{calls:,.0f}" if calls >= 10 else f"{calls:.2g}"
        ),
        Column("MACs", known("macs"), amount),
        Column("traffic", known("bytes"), size),
        Column("measured", (row["measured_seconds"] for row in rows), duration),
        Column("floor", known("bound_seconds"), duration),
        Column("to win", (row["gap_seconds"] for row in rows), duration),
    ]
    return Listing(columns, "to win")


def trace_charts(report: Fields) -> list[Section | None]:
    return [_roofline(report), trace_treemap(report)]


def trace_details(report: Fields, document: Document) -> list[Section | None]:
    caption = "Times are sums over the calls. A blank floor is unknown. Click a heading to sort."
    return [
        section("Most to win", "", *headed(document, "module"), is_wide=True),
        section("Details", "", *of_type(document, Fact)),
        section("Host", "", *headed(document, "on the host")),
        section("Unattributed", "", *headed(document, "unattributed")),
        section("Operators", caption, _listing("operator", report["operators"]), is_wide=True),
        section("Kernels", caption, _listing("kernel", report["kernels"]), is_wide=True),
    ]
