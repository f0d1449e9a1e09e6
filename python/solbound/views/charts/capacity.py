"""Charts against on-chip capacity: the traffic that it forces, and the bandwidth that a target then needs."""

import math
from collections.abc import Sequence
from functools import partial

from solbound.support.formats import amount, binary
from solbound.views.blocks import Fields
from solbound.views.charts.plotting import chart, hover, label, log_axis, padded, scatter
from solbound.views.page import COLOURS, Section, Tone
from solbound.views.plans import verdict

_Span = tuple[float, float]
_LETTER_WIDTH, _LINE_HEIGHT = 0.0065, 0.035
"""As shares of the chart."""


def _capacity_axis(span: _Span) -> Fields:
    return log_axis("on-chip capacity", span, lambda size: binary(round(size)), base=2)


def _steps(name: str, rows: Sequence[Fields], key: str, unit: str, tone: Tone, shape: str = "vh") -> Fields:
    """What is needed with some capacity is needed with less too ("vh"), and what is attained, with more ("hv")."""
    spots = (
        (size, row[key], hover(f"{amount(row[key], unit)} {name}", f"with {binary(size)} on chip"))
        for row in rows
        if row[key] and (size := row["on_chip_bytes"])
    )
    return scatter(name, spots, "lines+markers", line={"color": COLOURS[tone], "shape": shape}, marker={"size": 5})


def curve_section(curve: Fields, remark: str = "") -> Section | None:
    if not curve["fused_bytes"]:
        return None
    lines = [
        _steps("attainable", curve["points"], "attainable_bytes", "B", "neutral", "hv"),
        _steps("proven", curve["points"], "proven_bytes", "B", "bound"),
    ]
    marks: Fields = {}
    if (device := curve["hardware"]) and (size := device["on_chip_bytes"]):
        rule = {"x0": size, "x1": size, "yref": "paper", "y0": 0, "y1": 1}
        top = {"x": math.log10(size), "xanchor": "right", "yref": "paper", "y": 1, "showarrow": False}
        marks["shapes"] = [{"type": "line", "line": {"color": COLOURS["neutral"], "width": 1, "dash": "dot"}, **rule}]
        marks["annotations"] = [{"text": label(f"{device['name']}, {binary(size)}"), **top}]
    figure = chart(
        lines,
        xaxis=_capacity_axis(padded((each["on_chip_bytes"] for each in curve["points"]), 1.5)),
        yaxis=log_axis(
            "memory traffic", padded((y for each in lines for y in each["y"]), 1.6), partial(amount, unit="B")
        ),
        showlegend=True,
        **marks,
    )
    other = "All is for each device." if curve.get("layout") else "The best schedule found moves what is attainable."
    caption = f"No implementation moves less than is proven. {other}{remark}"
    return Section("Traffic", caption, [figure])


def _name_sides(devices: Sequence[Fields], capacities: _Span, bandwidths: _Span) -> dict[str, str]:
    """Where each name can be written without covering a point or another name. The others show on hover."""
    spots = {
        each["name"]: (
            math.log(each["on_chip_bytes"], capacities[1] / capacities[0]),
            math.log(each["bytes_per_second"], bandwidths[1] / bandwidths[0]),
        )
        for each in devices
    }
    taken = [(x, x, y) for x, y in spots.values()]
    sides = {}
    for name, (x, y) in spots.items():
        width = _LETTER_WIDTH * (len(name) + 2)
        for side, start, end in (("right", x, x + width), ("left", x - width, x)):
            if not any(start < right and left < end and abs(y - v) < _LINE_HEIGHT for left, right, v in taken):
                taken.append((start, end, y))
                sides[name] = side
                break
    return sides


def _device_points(name: str, tone: Tone, devices: Sequence[Fields], sides: dict[str, str]) -> Fields:
    spots = (
        (size, rate, hover(each["name"], f"{amount(rate, 'B/s')}, {binary(size)} on chip", verdict(each)))
        for each in devices
        for size, rate in [(each["on_chip_bytes"], each["bytes_per_second"])]
    )
    names = [label(each["name"]) * (each["name"] in sides) for each in devices]
    places = [f"middle {sides.get(each['name'], 'right')}" for each in devices]
    marker = {"color": COLOURS[tone], "size": 8, "symbol": "x" if tone == "gap" else "circle"}
    return scatter(name, spots, "markers+text", marker=marker, text=names, textposition=places)


def frontier_section(plan: Fields) -> Section:
    lines = [
        _steps("needed from a cold chip", plan["trade"], "cache_aware_bytes_per_second", "B/s", "memory"),
        _steps("needed by the hard floor", plan["trade"], "hard_floor_bytes_per_second", "B/s", "neutral"),
    ]
    devices = [each for each in plan["devices"] if each["on_chip_bytes"]]
    capacities = padded((each["on_chip_bytes"] for each in plan["trade"] + devices), 2.5)
    rates = [*(y for each in lines for y in each["y"]), *(each["bytes_per_second"] for each in devices)]
    bandwidths = padded(rates, 1.6)
    sides = _name_sides(devices, capacities, bandwidths)
    points = [
        _device_points("not ruled out", "bound", [each for each in devices if not each["ruled_out"]], sides),
        _device_points("ruled out", "gap", [each for each in devices if each["ruled_out"]], sides),
    ]
    caption = (
        "The least bandwidth for each capacity. The hard floor's line ends where it needs none. "
        "A device above the lines may still lack compute or memory."
    )
    if unknown := len(plan["devices"]) - len(devices):
        caption += f" Devices that state no capacity are left out ({unknown})."
    yaxis = log_axis("memory bandwidth", bandwidths, partial(amount, unit="B/s"))
    figure = chart(lines + points, xaxis=_capacity_axis(capacities), yaxis=yaxis, showlegend=True)
    return Section("Frontier", caption, [figure], is_wide=True)
