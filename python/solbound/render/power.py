"""What a power log shows."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from solbound.render.formats import amount, duration, printable, table


def _energy(joules: float) -> str:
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


def power_summary(power: Mapping[str, Any]) -> RenderableType:
    rows, lines = [], []
    if power["joules_per_inference"] is not None:
        line = f"{_energy(power['joules_per_inference'])} for each inference at {power['run_watts']:.2f} W"
        if power["joules_above_idle"] is not None:
            line += f", {_energy(power['joules_above_idle'])} of it above idle"
        if power["flops_per_joule"] is not None:
            line += f"; {amount(power['flops_per_joule'], 'FLOP/s')} per watt"
        lines.append(line + ".")
    for device in power["devices"]:
        rows.append(_level_row(device["name"], "whole log" if device["counted"] else "unused", device["log"]))
        if device["counted"]:
            rows += [_level_row("", part, device[part]) for part in ("run", "idle") if device["idle"]]
            lines += _findings(device)
    return Group(
        Text(printable(f"Power: {power['source']} ({power['format']}, {power['measures']})"), style="bold"),
        table(["", "", ">samples", ">time", ">mean", ">least", ">peak"], rows),
        *map(printable, lines + power["notes"]),
    )
