"""The lines of `batch`, and its summary."""

from solbound.render.gap import CAUSES
from solbound.schemas.analysis import REPORT
from solbound.schemas.common import BOUND_MEANINGS, DEVICE_NAMES, LIMITS, SOURCE, SUBJECT, VERSION
from solbound.schemas.parts import by_name, count, each, either, number, or_null, record, shared, text, texts, word
from solbound.schemas.runs import TRACE

_FAILURES = ("input", "translation", "timeout", "memory", "crash", "cluster", "fault")
_FAILURE = record(
    "A workload that gave no report",
    schema=VERSION,
    workload=SUBJECT,
    error=text("What went wrong"),
    cause=word("The kind of failure", _FAILURES),
)
BATCH_LINE = either(
    "One line of `solbound batch --json`", shared("report", REPORT), shared("trace", TRACE), shared("failure", _FAILURE)
)

_ROW = record(
    "A workload. What does not apply to its kind is null.",
    source=SOURCE,
    kind=word("What it gave", ("model", "trace", "failure")),
    hardware=or_null(DEVICE_NAMES["name"]),
    warnings=or_null(count("The number of its warnings")),
    **{f"{name}_seconds": or_null(number(meaning)) for name, meaning in BOUND_MEANINGS.items()},
    bottleneck=or_null(word("What limits cache_aware", LIMITS)),
    macs=or_null(number("Multiply-accumulates")),
    bytes=or_null(count("The traffic of cache_aware")),
    flops_per_byte=or_null(number("The intensity of cache_aware")),
    opaque=or_null(count("The number of its opaque operators")),
    measured_seconds=or_null(number("A trace's mean step")),
    bound_seconds=or_null(number("The bound of that")),
    efficiency=or_null(number("The bound over the measured time")),
    violations=or_null(count("The number of violations of the hard floor")),
    cause=or_null(word("The largest cause of a trace's gap, or the kind of failure", (*CAUSES, *_FAILURES))),
    error=or_null(text("What went wrong")),
)
BATCH_SUMMARY = record(
    "A batch as a whole",
    schema=VERSION,
    counts=record(
        "How many there are",
        workloads=count("All"),
        models=count("Models that were analysed"),
        traces=count("Traces that were"),
        failed=count("Failures"),
    ),
    hardware=texts("Every device that a row has"),
    failures=by_name("By kind, the commonest first", count("Failures"), _FAILURES),
    bottlenecks=by_name("By what limits them", count("Models"), LIMITS),
    gap=or_null(
        record(
            "Sums of the traces' mean steps. Null without traces.",
            measured_seconds=number("The measured time"),
            bound_seconds=number("The bound"),
            efficiency=or_null(number("The bound over the measured time")),
            causes=by_name("The gap by cause, the largest first", number("Seconds"), CAUSES),
        )
    ),
    workloads=each("In order", _ROW),
)
