"""Proven and attainable traffic against on-chip capacity."""

import math

from solbound.support.formats import binary, size
from solbound.views.blocks import Column, Document, Fields, Table, sheet
from solbound.views.charts.capacity import curve_section
from solbound.views.page import Page, Tile, section
from solbound.views.words import opening

SHEETS = {"points": sheet("points", "on_chip_bytes proven_bytes attainable_bytes knees")}
_BAR_WIDTH = 24
_COLUMNS = [
    Column("on chip", "on_chip_bytes", binary),
    Column("proven", "proven_bytes", size),
    Column("attainable", "attainable_bytes", size),
]


def _is_on_device(curve: Fields, point: Fields) -> bool:
    return bool(curve["hardware"] and point["on_chip_bytes"] == curve["hardware"]["on_chip_bytes"])


def document(curve: Fields) -> Document:
    fused = curve["fused_bytes"]
    top = max(point["attainable_bytes"] or point["proven_bytes"] for point in curve["points"])

    def width(traffic: int) -> int:
        return 1 + (round((_BAR_WIDTH - 1) * math.log(traffic / fused) / math.log(top / fused)) if top > fused else 0)

    def bar(point: Fields) -> str:
        return ("#" * width(point["proven_bytes"])).ljust(
            width(point["attainable_bytes"] or point["proven_bytes"]), "."
        )

    def marks(point: Fields) -> str:
        device = [curve["hardware"]["name"]] if _is_on_device(curve, point) else []
        return ", ".join([f"{end} knee" for end in point["knees"]] + device)

    opaque = f", leaving out {curve['opaque_operators']} opaque" if curve["opaque_operators"] else ""
    shared = f" on each of {curve['devices']:,} devices ({curve['layout']})" if curve.get("layout") else ""
    return {
        **opening(curve, f"{curve['workload']['source']} moves at least {size(fused)}{shared}{opaque}"),
        "points": Table(curve["points"], [*_COLUMNS, Column("log scale", bar), Column("", marks)]),
    }


def page(curve: Fields, said: Document) -> Page:
    tiles = [Tile("Traffic", size(curve["fused_bytes"]), "with endless on-chip storage")]
    tiles += [
        Tile(end.capitalize(), size(each[f"{end}_bytes"]), f"on {curve['hardware']['name']}")
        for each in curve["points"]
        for end in ("proven", "attainable")
        if _is_on_device(curve, each) and each[f"{end}_bytes"] is not None
    ]
    points = Table(curve["points"], [*_COLUMNS, Column("knee", lambda row: ", ".join(row["knees"]))], is_sortable=True)
    return Page(tiles, [curve_section(curve), section("Points", "", points)])
