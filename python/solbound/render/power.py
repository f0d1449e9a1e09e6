"""What a power log shows."""

from collections.abc import Mapping
from typing import Any

from solbound.render.document import Document, Fact, Table, Title
from solbound.support.formats import amount, duration


def energy(joules: float) -> str:
    for prefix, scale in (("u", 1e-6), ("m", 1e-3)):
        if joules < 999.5 * scale:
            return f"{joules / scale:.3g} {prefix}J"
    return amount(joules, "J")


def _level_row(name: str, part: str, level: Mapping[str, Any]) -> list[str]:
    watts = [f"{level[key]:.2f} W" for key in ("mean_watts", "least_watts", "peak_watts")]
    return [name, part, f"{level['samples']:,}", duration(level["seconds"]) if level["seconds"] else "", *watts]


def _findings(device: Mapping[str, Any]) -> list[str]:
    throttling = device["throttling"]
    verdict = {True: "Throttled. ", False: "No sign of throttling. ", None: ""}[throttling["throttled"]]
    heat = "" if throttling["peak_celsius"] is None else f" It reached {throttling['peak_celsius']:.0f} C."
    return [f"{device['name']}: {line}" for line in (device["rule"], verdict + throttling["evidence"] + heat)]


def _answer(power: Mapping[str, Any]) -> str:
    is_throttled = any(each["counted"] and each["throttling"]["throttled"] for each in power["devices"])
    return (
        f"{power['source']} shows {power['run_watts']:.2f} W in the run{', with throttling' * is_throttled} "
        f"({power['format']}, {power['measures']})"
    )


def _details(power: Mapping[str, Any]) -> Document:
    rows, lines = [], []
    if power["joules_per_inference"] is not None:
        line = f"{energy(power['joules_per_inference'])} for each inference at {power['run_watts']:.2f} W"
        if power["joules_above_idle"] is not None:
            line += f", {energy(power['joules_above_idle'])} of it above idle"
        if power["flops_per_joule"] is not None:
            line += f"; {amount(power['flops_per_joule'], 'FLOP/s')} per watt"
        lines.append(line + ".")
    for device in power["devices"]:
        rows.append(_level_row(device["name"], "whole log" if device["counted"] else "unused", device["log"]))
        if device["counted"]:
            rows += [_level_row("", part, device[part]) for part in ("run", "idle") if device["idle"]]
            lines += _findings(device)
    return [
        Table(["", "", ">samples", ">time", ">mean", ">least", ">peak"], rows),
        *lines,
        *power["notes"],
    ]


def power_summary(power: Mapping[str, Any]) -> Document:
    return [Title(_answer(power)), "", *_details(power)]


def power_parts(power: Mapping[str, Any] | None) -> Document:
    """Within the report on a run."""
    return [] if power is None else ["", Fact("power", _answer(power)), "", *_details(power)]
