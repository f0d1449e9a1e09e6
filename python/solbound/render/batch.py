"""A batch: a line for each workload, and its summary."""

from solbound.render.document import Document, Fields, Notes, Table, Title
from solbound.render.gap import CAUSES, share, trace_headline
from solbound.render.report import headline
from solbound.support.formats import BOUNDS, duration, one_line, printable


def outcome_line(fields: Fields) -> str:
    source = fields["workload"]["source"]
    if "error" in fields:
        # An error may quote lines of the file. Indented, they cannot pass for another workload's.
        return f"{one_line(source)} failed: " + printable(fields["error"]).replace("\n", "\n  ")
    return one_line(trace_headline(fields, source)) if "gap" in fields else headline(fields)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def batch_headline(summary: Fields) -> str:
    counts, gap = summary["counts"], summary["gap"]
    parts = [f"{counts['workloads'] - counts['failed']:,} of {_counted(counts['workloads'], 'workload')} analysed"]
    if len(summary["hardware"]) == 1:
        parts[0] += f" on {summary['hardware'][0]}"
    if counts["models"]:
        bottleneck, count = next(iter(summary["bottlenecks"].items()))
        parts.append(
            f"{count:,} of {_counted(counts['models'], 'model')} {'is' if count == 1 else 'are'} {bottleneck}-bound"
        )
    if gap:
        if gap["efficiency"]:
            parts.append(
                f"the bound is {share(gap['efficiency'], 1)} of the time of {_counted(counts['traces'], 'trace')}"
            )
        if (whole := sum(gap["causes"].values())) > 0:
            name, seconds = next(iter(gap["causes"].items()))
            parts.append(f"{share(seconds, whole)} of the traces' gap is {CAUSES[name][0]}")
    return "; ".join(parts)


def _models_table(rows: list[Fields]) -> Table:
    cells = (
        [row["source"], *(duration(row[f"{bound}_seconds"]) for bound in BOUNDS), row["bottleneck"], str(row["opaque"])]
        for row in rows
    )
    return Table(("model", *(f">{bound}" for bound in BOUNDS), "limited by", ">opaque"), cells)


def _traces_table(rows: list[Fields]) -> Table:
    cells = (
        [
            row["source"],
            row["hardware"] or "-",
            duration(row["measured_seconds"]),
            *(
                ("-", "-")
                if row["efficiency"] is None
                else (duration(row["bound_seconds"]), share(row["efficiency"], 1))
            ),
            CAUSES[row["cause"]][0] if row["cause"] else "",
            str(row["violations"]),
        ]
        for row in rows
    )
    return Table(("trace", "device", ">measured", ">bound", ">efficiency", "mainly", ">violations"), cells)


def _causes_table(gap: Fields) -> Table:
    whole = sum(gap["causes"].values())
    rows = [[CAUSES[name][0], duration(time), share(time, whole)] for name, time in gap["causes"].items() if time > 0]
    rows += [["bound", duration(gap["bound_seconds"]), ""], ["measured", duration(gap["measured_seconds"]), ""]]
    return Table(("cause, over a step of each trace", ">time", ">of gap"), rows)


def batch_summary(summary: Fields) -> Document:
    models, traces, failed = (
        [row for row in summary["workloads"] if row["kind"] == kind] for kind in ("model", "trace", "failure")
    )
    document: Document = [Title(batch_headline(summary))]
    if traces:
        document += ["", _causes_table(summary["gap"]), "", _traces_table(traces)]
    if models:
        document += ["", _models_table(models)]
    return [*document, Notes("failures", [f"{row['source']} ({row['cause']}): {row['error']}" for row in failed])]
