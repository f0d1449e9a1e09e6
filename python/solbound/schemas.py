"""JSON Schemas (2020-12) of what the commands print. The core describes its results, but for these summaries."""

import json
from typing import Any

from solbound import _core
from solbound.errors import InputError

Schema = dict[str, Any]
_FAILURES = ["input", "translation", "timeout", "memory", "crash", "cluster", "fault"]


def _field(kind: str | list[str], meaning: str, is_nullable: bool = False) -> Schema:
    """`kind` is a JSON type, or the words that the field can be."""
    if isinstance(kind, list):
        return {"description": meaning, "enum": [*kind, None] if is_nullable else kind}
    return {"description": meaning, "type": [kind, "null"] if is_nullable else kind}


def _record(meaning: str, /, **fields: Schema) -> Schema:
    return _field("object", meaning) | {"properties": fields, "required": list(fields), "additionalProperties": False}


def _by_name(meaning: str, kind: str, names: list[str]) -> Schema:
    return _field("object", meaning) | {"additionalProperties": {"type": kind}, "propertyNames": {"enum": names}}


def _with_analysed(summary: Schema, report: Schema) -> Schema:
    """The field is optional, since summaries that earlier releases stored lack it."""
    analysed = _field("array", "Each model's inputs, mode and what-ifs, in order")
    summary["properties"]["analysed"] = analysed | {"items": report["$defs"]["workload"]}
    return summary | {"$defs": {"input": report["$defs"]["input"]}}


def _batch_line(report: Schema, trace: Schema) -> Schema:
    failure = _record(
        "A workload that gave no report",
        schema=trace["properties"]["schema"],
        workload=trace["properties"]["workload"],
        error=_field("string", "What went wrong"),
        cause=_field(_FAILURES, "The kind of failure"),
    )
    forms = {"report": report, "trace": trace, "failure": failure}
    bodies = {name: {k: v for k, v in form.items() if k not in ("$schema", "$defs")} for name, form in forms.items()}
    return {
        "description": "One line of `solbound batch --json`",
        "anyOf": [{"description": form["description"], "$ref": f"#/$defs/{name}"} for name, form in forms.items()],
        "$defs": report["$defs"] | trace["$defs"] | bodies,
    }


def _batch_summary(report: Schema, trace: Schema) -> Schema:
    limits = report["$defs"]["bound"]["properties"]["bottleneck"]["enum"]
    causes = list(trace["$defs"]["gap"]["properties"]["causes"]["properties"])
    bounds = report["$defs"]["bounds"]["properties"]
    row = _record(
        "A workload. What does not apply to its kind is null.",
        source=trace["properties"]["workload"]["properties"]["source"],
        kind=_field(["model", "trace", "failure"], "What it gave"),
        hardware=_field("string", "The device's name, as --hw takes it", True),
        warnings=_field("integer", "The number of its warnings", True),
        **{f"{name}_seconds": _field("number", each["description"], True) for name, each in bounds.items()},
        bottleneck=_field(limits, "What limits cache_aware", True),
        macs=_field("number", "Multiply-accumulates", True),
        bytes=_field("integer", "The traffic of cache_aware", True),
        flops_per_byte=_field("number", "The intensity of cache_aware", True),
        opaque=_field("integer", "The number of its opaque operators", True),
        measured_seconds=_field("number", "A trace's mean step", True),
        bound_seconds=_field("number", "The bound of that", True),
        efficiency=_field("number", "The bound over the measured time", True),
        violations=_field("integer", "The number of violations of the hard floor", True),
        cause=_field(causes + _FAILURES, "The largest cause of a trace's gap, or the kind of failure", True),
        error=_field("string", "What went wrong", True),
    )
    # Summaries that earlier releases stored lack these.
    row["properties"] |= {
        "tuned_estimate_seconds": _field("number", "The likely time if fused and launched as a graph", True),
        "eager_estimate_seconds": _field("number", "That with one library kernel for each operator", True),
        "even_routing_seconds": _field("number", "cache_aware if tokens pick their experts evenly", True),
        "devices": _field("integer", "Those that share a model. With several, the floors are the layout's.", True),
    }
    counts = {"workloads": "All", "models": "Models analysed", "traces": "Traces explained", "failed": "Failures"}
    gap = _record(
        "Sums of the traces' mean steps. Null without traces.",
        measured_seconds=_field("number", "The measured time"),
        bound_seconds=_field("number", "The bound"),
        efficiency=_field("number", "The bound over the measured time", True),
        causes=_by_name("Seconds by cause, the largest first", "number", causes),
    )
    summary = _record(
        "A batch as a whole",
        schema=trace["properties"]["schema"],
        counts=_record("How many there are", **{name: _field("integer", each) for name, each in counts.items()}),
        hardware=_field("array", "Every device that a row has") | {"items": {"type": "string"}},
        failures=_by_name("Failures by kind, the commonest first", "integer", _FAILURES),
        bottlenecks=_by_name("Models by what limits them", "integer", limits),
        gap=gap | {"type": ["object", "null"]},
        workloads=_field("array", "In order") | {"items": row},
    )
    return _with_analysed(summary, report)


def _scores(report: Schema, trace: Schema) -> Schema:
    solution = _field("string", "The solution's name, if the file gives one", True)
    row = _record(
        "A solution on a workload. Without a valid time, the figures are null.",
        source=_field("string", "The workload, as a target"),
        uuid=_field("string", "Its uuid", True),
        axes=_field("object", "Its axes") | {"additionalProperties": {"type": "integer"}},
        solution=solution,
        status=_field(["measured", "impossible", "failed", "unmeasured", "error"], "What became of it"),
        measured_seconds=_field("number", "The median of its times", True),
        bound_seconds=_field("number", "cache_aware", True),
        hard_floor_seconds=_field("number", "The hard floor", True),
        efficiency=_field("number", "cache_aware over the measured time", True),
        baseline_seconds=_field("number", "The time that scores 0.5", True),
        score=_field("number", "SOL-ExecBench's formula on cache_aware", True),
        bottleneck=_field(
            report["$defs"]["bound"]["properties"]["bottleneck"]["enum"], "What limits cache_aware", True
        ),
        error=_field("string", "The benchmark's status if it failed, or why there is no bound", True),
    )
    means = _record(
        "A solution over all workloads",
        solution=solution,
        workloads=_field("integer", "How many there are"),
        measured=_field("integer", "Those with an efficiency"),
        scored=_field("integer", "Those with a score"),
        efficiency=_field("number", "The geometric mean of the efficiencies", True),
        score=_field("number", "The mean of the scores", True),
    )
    texts = {"items": {"type": "string"}}
    scores = _record(
        "`solbound headroom` on a problem",
        schema=trace["properties"]["schema"],
        problem=_field("string", "Its folder"),
        hardware=_field("string", "The device's name, as --hw takes it"),
        solutions=_field("array", "In the file's order") | {"items": means},
        workloads=_field("array", "By solution, in the problem's order") | {"items": row},
        notes=_field("array", "Which columns and units were read") | texts,
        warnings=_field("array", "What the figures must be read with") | texts,
    )
    return _with_analysed(scores, report)


def all_schemas() -> dict[str, Schema]:
    found = {kind: json.loads(text) for kind, text in _core.result_schemas()}
    for kind, make in (("batch", _batch_line), ("batch-summary", _batch_summary), ("scores", _scores)):
        head = {"$schema": found["analyze"]["$schema"], "title": f"solbound {kind}"}
        found[kind] = head | make(found["analyze"], found["trace"])
    return found


def schema(kind: str = "analyze") -> Schema:
    """The schema of a command's `--json`. It stands alone, and allows no field that it does not describe."""
    found = all_schemas()
    if kind not in found:
        raise InputError(f"there is no schema '{kind}'; there are {', '.join(found)}")
    return found[kind]
