"""A system's verdict, the answer first."""

from collections.abc import Iterator

from solbound.render.document import Document, Fields, Notes, Table, Title
from solbound.render.headroom import percentage
from solbound.render.verdicts import takes
from solbound.support.formats import amount, duration, listed

_CLAUSES = {
    "rate": "stage '{subject}' takes at least {needed} an item, and runs every {allowed}",
    "deadline": "stage '{subject}' takes at least {needed}, and its deadline is {allowed}",
    "chain": "chain '{subject}' takes at least {needed}, and its deadline is {allowed}",
    "buffer": "with one buffer, a run from '{subject}' takes at least {needed}, and the next starts after {allowed}",
    "demand": "'{subject}' has at least {needed} of work that is due within {allowed}",
    "gap": "'{subject}' cannot pre-empt, and must fit {needed} of work within {allowed}",
    "budget": "the mean power is at least {needed}, and the budget is {allowed}",
    "thermal": "the mean power is at least {needed}, and the thermal limit allows {allowed}",
    "capacity": "stage '{subject}' holds at least {needed}, and its processor has {allowed} of memory",
    "load": "the load on '{subject}' is at least {needed}",
}


_EDF_REASONS = {
    "load": "the load is {needed}",
    "demand": "{needed} of work is due within {allowed}",
    "gap": "{needed} must fit in {allowed} without pre-emption",
}


def _watts(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g} W"


def _bytes(value: float) -> str:
    return amount(value, "B")


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else duration(seconds)


def _figures(check: Fields) -> dict[str, str]:
    show = {"load": percentage, "budget": _watts, "thermal": _watts, "capacity": _bytes}.get(check["test"], duration)
    return {"needed": show(check["needed"]), "allowed": show(check["allowed"])}


def clause(check: Fields) -> str:
    return _CLAUSES[check["test"]].format(subject=check["subject"], **_figures(check))


def answer(report: Fields) -> str:
    check, count = report["binding"], report["placements"]
    limit = "I/O" if check["limit"] == "io" else check["limit"]
    by_power = " by the power model" if report["rests_on_power_model"] else ""
    where = f"in the best of {count:,} placements, " if count > 1 else ""
    reason = f"The binding limit is {limit}: {where}{clause(check)}."
    if check["ratio"] == 0:
        reason = "Nothing in the file limits it; `in_flight` or `scheduling` would."
    return f"{report['system']['name']} is {report['verdict']}{by_power}{takes(report, 'but it')}. {reason}"


def _stages(report: Fields) -> Iterator[list[str]]:
    for each in report["stages"]:
        times = [_time(each[f"{key}_seconds"]) for key in ("deadline", "floor", "cache_aware")]
        yield [each["name"], each["processor"] or each["link"] or "-", amount(1 / each["period_seconds"], "Hz"), *times]
        for crossing in report["crossings"]:
            if crossing["stage"] == each["name"]:
                time = duration(crossing["floor_seconds"])
                yield [f"  its output, {amount(crossing['bytes'], 'B')}", crossing["link"], "", "", time, time]


def _floors(report: Fields) -> Iterator[list[str]]:
    def row(name: str, asked: float | None, floors: Fields) -> list[str]:
        times = [floors[f"{key}_seconds"] for key in ("floor", "placed", "cache_aware")]
        return [name, _time(asked), *("no room" if each is None else duration(each) for each in times)]

    for each in report["chains"]:
        yield row(f"latency of {each['name']}", each["deadline_seconds"], each["latency"])
    for each in report["clocks"]:
        for kind in ("double", "single"):
            asked = each["period_seconds"] if kind == report["buffering"] else None
            yield row(f"period of {each['stage']}, {kind}-buffered", asked, each[f"{kind}_buffered"])


def _edf(processor: Fields, checks: list[Fields]) -> str:
    edf = processor["edf"]
    failed = [each for each in checks if each["fails"] and each["subject"] == processor["name"]]
    reasons = [_EDF_REASONS[each["test"]].format(**_figures(each)) for each in failed if each["test"] in _EDF_REASONS]
    parts = [f"EDF: {edf['verdict']}"]
    if edf["verdict"] == "impossible":
        parts = [f"EDF: impossible, as {listed(reasons)}"]
    elif edf["demand"] > 0:
        parts.append(f"demand {percentage(edf['demand'])} of {duration(edf['window_seconds'])}")
        if edf["demand_with_blocking"]:
            parts.append(f"{percentage(edf['demand_with_blocking'])} with blocking")
    if not edf["complete"]:
        parts.append("test cut short")
    if processor["clock_share"] < 1:
        parts.append(f"the budget holds its clock to {percentage(processor['clock_share'])}")
    return "; ".join(parts)


def _resources(report: Fields) -> Iterator[list[str]]:
    processors = {each["name"]: each for each in report["processors"]}
    for each in report["resources"]:
        note = _edf(processors[each["name"]], report["checks"]) if each["kind"] == "processor" else ""
        yield [each["name"], each["kind"], percentage(each["load"]), percentage(each["cache_aware_load"]), note]
    for each in report["checks"]:
        if each["test"] in ("budget", "thermal"):
            idle = _watts(report["power"]["idle_watts"])
            note = f"at least {_watts(each['needed'])} of {_watts(each['allowed'])} ({idle} idle), by the power model"
            yield [each["test"], "power", percentage(each["ratio"]), "", note]


def _measured(report: Fields) -> Iterator[list[str]]:
    for each in report["stages"] + report["chains"]:
        if found := each["measured"]:
            times = [_time(found[f"{key}_seconds"]) for key in ("median", "p95", "p99", "max", "worst_case_estimate")]
            yield [each["name"], f"{found['samples']:,}", *times, f"{found['late']:,}", f"{found['below_floor']:,}"]


def system_summary(report: Fields) -> Document:
    parts: Document = [Title(answer(report))]
    others = [each for each in report["checks"] if each["fails"] and each != report["binding"]]
    parts += [f"Also, {clause(each)}." for each in others]
    if report["verdict"] != "impossible":
        parts.append("Floors can prove a deadline impossible, never safe: real stages are slower.")
    parts += ["", Table(["stage", "on", ">rate", ">deadline", ">hard_floor", ">cache_aware"], _stages(report))]
    parts += ["", Table(["floor", ">asked", ">any placement", ">this one", ">cache_aware"], _floors(report))]
    if resources := list(_resources(report)):
        parts += ["", Table(["resource", "kind", ">load", ">cache_aware", ""], resources)]
    if measured := list(_measured(report)):
        headings = ["measured", ">samples", ">median", ">p95", ">p99", ">max", ">worst case", ">late", ">below floor"]
        note = (
            "The worst case is an estimate, not a bound: one run in a million, by a Gumbel fit to 100 or more samples."
        )
        parts += ["", Table(headings, measured), note]
    assumed = [f"{each['text']} (errs {each['errs']})" for each in report["assumptions"]]
    return [*parts, Notes("assumptions", assumed)]
