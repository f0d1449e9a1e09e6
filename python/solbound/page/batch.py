"""The summary page of `batch`."""

from solbound.page.blocks import LIMITS, Bar, Bars, Page, Section, Tile, section
from solbound.page.bounds import size
from solbound.page.gap import waterfall
from solbound.page.listing import Column, Listing
from solbound.render.document import Document, Fields, Notes
from solbound.render.gap import CAUSES
from solbound.render.headroom import percentage
from solbound.support.formats import BOUNDS, amount, duration

_LONGEST = 10


def _texts(rows: list[Fields], **keys: str) -> list[Column]:
    return [Column(heading, (row[key] for row in rows)) for heading, key in keys.items()]


def _counts(rows: list[Fields], *keys: str) -> list[Column]:
    return [Column(key, (row[key] or None for row in rows), "{:,}".format) for key in keys]


def _model_sections(rows: list[Fields]) -> list[Section | None]:
    bars = [
        Bar(row["source"], row["cache_aware_seconds"], duration(row["cache_aware_seconds"]), row["bottleneck"])
        for row in sorted(rows, key=lambda row: -row["cache_aware_seconds"])[:_LONGEST]
    ]
    columns = [
        *_texts(rows, model="source", limit="bottleneck"),
        Column("MACs", (row["macs"] for row in rows), amount),
        Column("traffic", (row["bytes"] for row in rows), size),
        *(Column(name, (row[f"{name}_seconds"] for row in rows), duration) for name in BOUNDS),
        *_counts(rows, "opaque", "warnings"),
    ]
    return [
        section("Longest bounds", "The cache_aware bound.", Bars(bars, LIMITS), is_wide=True),
        section("Models", "Click a heading to sort.", Listing(columns), is_wide=True),
    ]


def _trace_section(rows: list[Fields]) -> Section | None:
    columns = [
        *_texts(rows, trace="source", device="hardware"),
        Column("mainly", (row["cause"] and CAUSES[row["cause"]][0] for row in rows)),
        Column("measured", (row["measured_seconds"] for row in rows), duration),
        Column("bound", (None if row["efficiency"] is None else row["bound_seconds"] for row in rows), duration),
        Column("efficiency", (row["efficiency"] for row in rows), percentage),
        *_counts(rows, "violations", "warnings"),
    ]
    return section("Traces", "Each one's mean step. Efficiencies may be higher.", Listing(columns), is_wide=True)


def _tally(counts: dict[str, int], ending: str = "") -> str:
    return ", ".join(f"{count:,} {name}{ending}" for name, count in counts.items())


def batch_page(summary: Fields, document: Document) -> Page:
    models, traces, failures = (
        [row for row in summary["workloads"] if row["kind"] == kind] for kind in ("model", "trace", "failure")
    )
    gap = summary["gap"]
    tiles = [Tile("Models", f"{len(models):,}", _tally(summary["bottlenecks"], "-bound"))] * bool(models)
    tiles += [Tile("Traces", f"{len(traces):,}")] * bool(traces)
    tiles.append(Tile("Failed", f"{len(failures):,}", _tally(summary["failures"])))
    opaque = sum(bool(row["opaque"]) for row in models)
    alerts = [Notes("warnings", [f"Models whose bounds leave out opaque operators: {opaque:,}."] * bool(opaque))]
    sections = [
        gap and waterfall(gap, "The mean steps of all the traces, summed."),
        *_model_sections(models),
        _trace_section(traces),
        section(
            "Failures", "", Listing(_texts(failures, workload="source", cause="cause", error="error")), is_wide=True
        ),
    ]
    return Page(tiles, sections, alerts)
