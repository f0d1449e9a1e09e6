"""What a power log shows, alone or in the report on a run."""

from collections.abc import Iterator

from solbound.support.formats import amount, duration
from solbound.views.blocks import Column, Document, Facts, Fields, Notes, Table, Title, sheet
from solbound.views.page import Bar, Bars, Page, Section, Tile, Tone, section

_watts = "{:.2f} W".format
_BARS: list[tuple[str, str, str, Tone]] = [
    ("idle", "idle", "mean_watts", "neutral"),
    ("running", "run", "mean_watts", "memory"),
    ("peak", "log", "peak_watts", "compute"),
]


def _levels(report: Fields) -> Iterator[Fields]:
    for device in report["power"]["devices"]:
        yield from (device | device[part] | {"part": part} for part in ("log", "run", "idle") if device[part])


SHEETS = {
    "levels": sheet(
        _levels,
        "device=name counted part samples seconds mean_watts least_watts peak_watts throttled=throttling.throttled",
    )
}


def _energy(joules: float) -> str:
    for prefix, scale in (("u", 1e-6), ("m", 1e-3)):
        if joules < 999.5 * scale:
            return f"{joules / scale:.3g} {prefix}J"
    return amount(joules, "J")


def _answer(power: Fields) -> str:
    is_throttled = any(each["counted"] and each["throttling"]["throttled"] for each in power["devices"])
    return (
        f"{power['source']} shows {_watts(power['run_watts'])} in the run{', with throttling' * is_throttled} "
        f"({power['format']}, {power['measures']})"
    )


def _findings(power: Fields) -> Iterator[str]:
    if power["joules_per_inference"] is not None:
        line = f"{_energy(power['joules_per_inference'])} for each inference at {_watts(power['run_watts'])}"
        if power["joules_above_idle"] is not None:
            line += f", {_energy(power['joules_above_idle'])} of it above idle"
        if power["flops_per_joule"] is not None:
            line += f"; {amount(power['flops_per_joule'], 'FLOP/s')} per watt"
        yield line + "."
    for device in (each for each in power["devices"] if each["counted"]):
        throttling = device["throttling"]
        verdict = {True: "Throttled. ", False: "No sign of throttling. ", None: ""}[throttling["throttled"]]
        heat = "" if throttling["peak_celsius"] is None else f" It reached {throttling['peak_celsius']:.0f} C."
        yield from (f"{device['name']}: {line}" for line in (device["rule"], verdict + throttling["evidence"] + heat))
    yield from power["notes"]


def _details(report: Fields) -> Document:
    rows = [row for row in _levels(report) if row["part"] == "log" or (row["counted"] and row["idle"])]
    columns = [
        Column("", lambda row: row["name"] * (row["part"] == "log")),
        Column("", lambda row: {"log": "whole log"}.get(row["part"], row["part"]) if row["counted"] else "unused"),
        Column("samples", "samples", "{:,}".format),
        Column("time", lambda row: row["seconds"] or None, duration),
        *(Column(level, f"{level}_watts", _watts) for level in ("mean", "least", "peak")),
    ]
    return {"levels": Table(rows, columns), "findings": Notes("", list(_findings(report["power"])))}


def document(report: Fields) -> Document:
    return {"answer": Title(_answer(report["power"])), **_details(report)}


def blocks_in_run(report: Fields) -> Document:
    return {"power": Facts([("power", _answer(report["power"]))]), **_details(report)} if report.get("power") else {}


def sections(report: Fields, said: Document) -> list[Section | None]:
    if not (power := report.get("power")):
        return []
    bars = [
        Bar(name, device[part][key], _watts(device[part][key]), tone, device["name"])
        for device in power["devices"]
        for name, part, key, tone in _BARS
        if device["counted"] and device[part]
    ]
    log = section("Power log", power["source"], said["levels"], said["findings"])
    return [section("Power", power["measures"], Bars(bars)), log]


def page(report: Fields, said: Document) -> Page:
    figures = (
        ("Running", "run_watts", _watts),
        ("Idle", "idle_watts", _watts),
        ("Each inference", "joules_per_inference", _energy),
        ("Above idle", "joules_above_idle", _energy),
        ("Per watt", "flops_per_joule", lambda rate: amount(rate, "FLOP/s")),
    )
    tiles = [Tile(name, show(value)) for name, key, show in figures if (value := report["power"][key]) is not None]
    return Page(tiles, sections(report, said))
