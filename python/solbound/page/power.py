"""The page of `power`, and its sections in a report on a run."""

from solbound.page.blocks import Bar, Bars, Page, Section, Tile, Tone, of_type, section
from solbound.render.document import Document, Fields, Notes, Table
from solbound.render.power import energy, power_summary
from solbound.support.formats import amount

_LEVELS: list[tuple[str, str, str, Tone]] = [
    ("idle", "idle", "mean_watts", "neutral"),
    ("running", "run", "mean_watts", "memory"),
    ("peak", "log", "peak_watts", "compute"),
]


def _watts(watts: float) -> str:
    return f"{watts:.2f} W"


def power_sections(power: Fields | None) -> list[Section | None]:
    if not power:
        return []
    bars = [
        Bar(name, device[part][key], _watts(device[part][key]), tone, device["name"])
        for device in power["devices"]
        for name, part, key, tone in _LEVELS
        if device["counted"] and device[part]
    ]
    document = power_summary(power)
    findings = Notes("", [each for each in document if isinstance(each, str)])
    return [
        section("Power", power["measures"], Bars(bars)),
        section("Power log", power["source"], *of_type(document, Table), findings),
    ]


def power_page(report: Fields, document: Document) -> Page:
    power = report["power"]
    figures = (
        ("Running", "run_watts", _watts),
        ("Idle", "idle_watts", _watts),
        ("Each inference", "joules_per_inference", energy),
        ("Above idle", "joules_above_idle", energy),
        ("Per watt", "flops_per_joule", lambda rate: amount(rate, "FLOP/s")),
    )
    tiles = [Tile(name, show(power[key])) for name, key, show in figures if power[key] is not None]
    return Page(tiles, power_sections(power))
