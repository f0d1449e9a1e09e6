"""A measurement against the bounds, the answer first."""

from solbound.render.document import Document, Fact, Fields, Notes, Table, Title
from solbound.render.gap import CAUSES, gap_parts
from solbound.render.power import power_parts
from solbound.render.verdicts import beside, condition, takes
from solbound.support.formats import BOUNDS, duration


def percentage(share: float) -> str:
    return f"{100 * share:.3g}%" if 1e-6 <= share < 9.99 else f"{share:,.0%}"


def signed_duration(seconds: float) -> str:
    return ("-" if seconds < 0 else "+") + duration(abs(seconds))


def _factor(room: Fields) -> str:
    factor = room["factor"]
    return "-" if factor is None else f"{factor:.3g}x" if factor < 999 else f"{factor:,.0f}x"


def answer(report: Fields) -> str:
    source, device, bounds = report["workload"]["source"], report["hardware"]["name"], report["bounds"]
    time = duration(report["gap"]["measured_seconds"])
    if report["impossible"]:
        floor = duration(bounds["hard_floor"]["seconds"])
        return f"{time} is impossible: {source} cannot take less than {floor} on {device}"
    bound, causes = bounds["cache_aware"], report["gap"]["causes"]
    largest = max(causes, key=causes.get)
    cause = f"; the largest cause is {CAUSES[largest][0]}" if causes[largest] > causes["unattributed"] else ""
    speed = f"{duration(bound['seconds'])} ({bound['bottleneck']}-bound)"
    return (
        f"{source} runs at {percentage(report['efficiency'])} of the speed of light on {device}: {time} against "
        f"{speed}{takes(report['gap'], 'which') or condition(report)}{beside(bounds['hard_floor']['seconds'])}{cause}"
    )


def _measurement_lines(report: Fields) -> Document:
    latency = report["latency"]
    lines: Document = []
    if ran := report["measurement"]["run"]:
        mode = "compiled" if ran["compiled"] else "eager"
        lines.append(Fact("run", f"{ran['framework']}, {mode}, on {ran['device_name']}; warmed up and synchronised"))
    if tokens := report["generation"]:
        lines.append(
            Fact(
                "request",
                f"the time is taken for all of it: a prefill of {tokens['batch']:,} x {tokens['prompt_tokens']:,} "
                f"tokens and {tokens['decode_steps']:,} decode steps",
            )
        )
    if latency["samples"] > 1:
        names = ("median", "p95", "p99", "max", "jitter")
        spread = ", ".join(f"{name} {duration(latency[name + '_seconds'])}" for name in names)
        lines.append(Fact("latency", f"{spread} ({latency['samples']:,} samples)"))
    if report["score"] is not None:
        lines.append(
            Fact("score", f"{report['score']:.3f}; the baseline of {duration(report['baseline_seconds'])} has 0.5")
        )
    return lines


def headroom_summary(report: Fields) -> Document:
    rows = (
        [name, duration(report["bounds"][name]["seconds"]), signed_duration(room["seconds"]), _factor(room)]
        for name in BOUNDS
        for room in [report["headroom"][name]]
    )
    parts: Document = [Title(answer(report)), Notes("likely reasons", report["reasons"]), ""]
    parts.append(Table(("bound", ">time", ">headroom", ">factor"), rows))
    if lines := _measurement_lines(report):
        parts += ["", *lines]
    if report["trace"]:
        parts += ["", *gap_parts(report)]
    elif not report["impossible"]:
        parts += ["", "To split the gap into causes, give a profiler's trace as --trace FILE."]
    return [*parts, *power_parts(report["power"]), Notes("notes", report["notes"])]
