"""A row for each workload of a batch, and what they add up to."""

import json
import math
from collections import Counter
from collections.abc import Iterable

from solbound.batches.outcomes import Failure, Outcome, outcome_kind
from solbound.result import Result
from solbound.views.batch import COLUMNS
from solbound.views.blocks import Fields
from solbound.views.estimates import SOFTWARE

_OF_CACHE_AWARE = ("bottleneck", "macs", "bytes", "flops_per_byte")


def _model_cells(report: Fields) -> Fields:
    bounds, even = report["bounds"], report.get("even_routing_seconds")
    if shared := report["parallel"]:
        floor = shared["floor"] | {"macs": bounds["cache_aware"]["macs"]}
        bounds = {"cache_aware": floor, "hard_floor": shared["hard_floor"]}
        even = even and shared["routing"]["expected"]["seconds"]
    estimate = (shared or report).get("estimate")
    return (
        {f"{name}_seconds": bound["seconds"] for name, bound in bounds.items()}
        | {key: bounds["cache_aware"].get(key) for key in _OF_CACHE_AWARE}
        | {"opaque": len(report["coverage"]["opaque"]), "even_routing_seconds": even}
        | {"devices": shared["devices"] if shared else 1}
        | {f"{name}_estimate_seconds": estimate[name]["seconds"] for name in SOFTWARE if estimate}
    )


def _trace_cells(report: Fields) -> Fields:
    gap = report["gap"]
    return {
        "measured_seconds": gap["measured_seconds"],
        "bound_seconds": gap["bound_seconds"],
        "efficiency": report["efficiency"],
        "macs": report["window"]["macs"],
        "cause": max(gap["causes"], key=gap["causes"].get) if any(gap["causes"].values()) else None,
        "violations": len(gap["violations"]),
    }


def _counted(rows: list[Fields], key: str) -> dict[str, int]:
    return dict(Counter(row[key] for row in rows).most_common())


def _gap(traces: list[Fields], causes: Counter[str]) -> Fields:
    measured, bound = (math.fsum(row[key] for row in traces) for key in ("measured_seconds", "bound_seconds"))
    has_bound = any(row["efficiency"] is not None for row in traces)
    return {
        "measured_seconds": measured,
        "bound_seconds": bound,
        "efficiency": bound / measured if has_bound else None,
        "causes": dict(causes.most_common()),
    }


class BatchSummary(Result):
    """Of the outcomes of `batch`, or any of them. It keeps a row for each, and not their reports."""

    kind = "batch"

    def __init__(self, outcomes: Iterable[Outcome]) -> None:
        rows: list[Fields] = []
        analysed: list[Fields] = []
        causes: Counter[str] = Counter()
        for outcome in outcomes:
            row: Fields = dict.fromkeys(COLUMNS.split()) | {"kind": outcome_kind(outcome)}
            rows.append(row)
            if isinstance(outcome, Failure):
                row.update(source=outcome.source, cause=outcome.cause, error=outcome.error)
                continue
            report = outcome.to_dict()
            row.update(source=report["workload"]["source"], warnings=len(report["warnings"]))
            row.update(_trace_cells(report) if row["kind"] == "trace" else _model_cells(report))
            row.update(hardware=report["hardware"] and report["hardware"]["name"])
            if row["kind"] == "trace":
                causes.update(report["gap"]["causes"])
            else:
                analysed.append(report["workload"])
        models, traces, failed = (
            [row for row in rows if row["kind"] == each] for each in ("model", "trace", "failure")
        )
        fields = {
            "schema": 1,
            "counts": {"workloads": len(rows), "models": len(models), "traces": len(traces), "failed": len(failed)},
            "hardware": sorted({row["hardware"] for row in rows} - {None}),
            "failures": _counted(failed, "cause"),
            "bottlenecks": _counted(models, "bottleneck"),
            "gap": _gap(traces, causes) if traces else None,
            "workloads": rows,
            "analysed": analysed,
        }
        super().__init__(json.dumps(fields))
