"""A batch: a line for each workload, and its summary."""

from solbound.support.formats import amount, duration, one_line, percentage, plural, printable, share, size
from solbound.views import analyze, estimates, trace
from solbound.views.blocks import Column, Document, Fields, Notes, Table, Title, sheet
from solbound.views.charts.bars import waterfall
from solbound.views.page import LIMITS, Bar, Bars, Page, Tile, wide
from solbound.views.words import BOUNDS, CAUSES, MAINLY, explained, subject_line, subjects

COLUMNS = (
    "source kind hardware unfused_seconds fused_seconds cache_aware_seconds hard_floor_seconds bottleneck macs bytes "
    "flops_per_byte opaque measured_seconds bound_seconds efficiency violations warnings cause error "
    "tuned_estimate_seconds eager_estimate_seconds even_routing_seconds devices"
)
SHEETS = {"workloads": sheet("workloads", COLUMNS)}
_LONGEST = 10
_MODELS = [
    Column("model", "source"),
    Column("devices", lambda row: row["devices"] if (row.get("devices") or 1) > 1 else None, "{:,}".format),
    *(Column(name, f"{name}_seconds", duration) for name in BOUNDS),
    Column("limit", lambda row: row["bottleneck"] if row["cache_aware_seconds"] else None),
    estimates.EVEN_ROUTING,
    Column("tuned estimate", "tuned_estimate_seconds", duration),
    Column("MACs", "macs", amount),
    Column("traffic", "bytes", size),
]
_TRACES = [
    Column("trace", "source"),
    Column("device", "hardware"),
    Column("measured", "measured_seconds", duration),
    Column("bound", lambda row: None if row["efficiency"] is None else row["bound_seconds"], duration),
    Column("efficiency", "efficiency", percentage),
    MAINLY,
]


def outcome_line(fields: Fields) -> str:
    source = fields["workload"]["source"]
    if "error" in fields:
        # An error may quote lines of the file. Indented, they cannot pass for another workload's.
        return f"{one_line(source)} failed: " + printable(fields["error"]).replace("\n", "\n  ")
    answer = trace.answer(fields, source) if "gap" in fields else analyze.answer(fields)
    return one_line("; ".join(filter(None, (answer, subject_line(fields["workload"])))))


def _answer(summary: Fields) -> str:
    counts, gap = summary["counts"], summary["gap"]
    parts = [f"{counts['workloads'] - counts['failed']:,} of {plural(counts['workloads'], 'workload')} analysed"]
    if len(summary["hardware"]) == 1:
        parts[0] += f" on {summary['hardware'][0]}"
    if counts["models"]:
        limit, count = next(iter(summary["bottlenecks"].items()))
        parts.append(f"{count:,} of {plural(counts['models'], 'model')} {'is' if count == 1 else 'are'} {limit}-bound")
    if gap and gap["efficiency"]:
        parts.append(f"the bound is {share(gap['efficiency'])} of the time of {plural(counts['traces'], 'trace')}")
    if gap and (whole := sum(gap["causes"].values())) > 0:
        name, seconds = next(iter(gap["causes"].items()))
        parts.append(f"{share(seconds, whole)} of the traces' gap is {CAUSES[name][0]}")
    return "; ".join(parts)


def _rows(summary: Fields, kind: str) -> list[Fields]:
    return [row for row in summary["workloads"] if row["kind"] == kind]


def _count(key: str) -> Column:
    return Column(key, lambda row: row[key] or None, "{:,}".format)


def document(summary: Fields) -> Document:
    models = [*_MODELS, _count("opaque"), _count("warnings")]
    failures = [Column("failure", "source"), Column("cause", "cause"), Column("error", "error")]
    return {
        "answer": Title(_answer(summary)),
        "causes": summary["gap"] and trace.causes_table(summary["gap"], "cause, over a step of each trace"),
        "traces": Table(
            _rows(summary, "trace"), [*_TRACES, _count("violations"), _count("warnings")], is_sortable=True
        ),
        "models": Table(
            _rows(summary, "model"), models, f"{explained(*BOUNDS)} An estimate is no bound.", is_sortable=True
        ),
        "analysed": subjects(summary),
        "failures": Table(_rows(summary, "failure"), failures, is_sortable=True),
    }


def _tally(counts: dict[str, int], ending: str = "") -> str:
    return ", ".join(f"{count:,} {name}{ending}" for name, count in counts.items())


def page(summary: Fields, said: Document) -> Page:
    models, counts = _rows(summary, "model"), summary["counts"]
    tiles = [Tile("Models", f"{len(models):,}", _tally(summary["bottlenecks"], "-bound"))] * bool(models)
    tiles += [Tile("Traces", f"{counts['traces']:,}")] * bool(counts["traces"])
    tiles.append(Tile("Failed", f"{counts['failed']:,}", _tally(summary["failures"])))
    bars = [
        Bar(row["source"], row["cache_aware_seconds"], duration(row["cache_aware_seconds"]), row["bottleneck"])
        for row in sorted(models, key=lambda row: -row["cache_aware_seconds"])[:_LONGEST]
    ]
    sections = [
        summary["gap"] and waterfall(summary["gap"], "The mean steps of all the traces, summed."),
        wide("Longest bounds", "The cache_aware bound.", Bars(bars, LIMITS)),
        wide("Models", "Click a heading to sort.", said["models"]),
        wide("Inputs", "", said["analysed"]),
        wide("Traces", "Each one's mean step. Efficiencies may be higher.", said["traces"]),
        wide("Failures", "", said["failures"]),
    ]
    opaque = sum(bool(row["opaque"]) for row in models)
    alert = Notes("warnings", [f"Models whose bounds leave out opaque operators: {opaque:,}."] * bool(opaque))
    return Page(tiles, sections, [alert])
