"""The bracket on traffic: at one capacity, and against all."""

import math
from pathlib import PurePath

from solbound.render.document import Document, Fact, Fields, Table, Title
from solbound.support.formats import amount, binary

_BAR_WIDTH = 24


def _place(row: Fields) -> str:
    where = row["module"] or PurePath(row["source"]).name
    return f"{row['kernel']} at {where}" if where else str(row["kernel"])


def _cause(forced: Fields) -> str:
    names = forced["tensors"]
    listed = " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"
    return {
        "sweeps": f"dependent steps each need {listed}",
        "statistic": f"{listed} is needed again after a reduction, by {_place(forced)}",
        "reuse": f"the operands of {_place(forced)} do not fit",
    }[forced["reason"]]


def bracket_lines(traffic: Fields) -> Document:
    proven, attainable = traffic["proven_bytes"], traffic["attainable_bytes"]
    upper = "no schedule found" if attainable is None else f"{amount(attainable, 'B')} attainable"
    lines: Document = [
        Fact("traffic", f"{amount(proven, 'B')} proven, {upper}, with {binary(traffic['on_chip_bytes'])} on chip")
    ]
    lines += [Fact("", f"{amount(each['bytes'], 'B')} more because {_cause(each)}") for each in traffic["forced"][:1]]
    if spills := traffic["spills"]:
        rest = f" and {len(spills) - 1:,} more" if len(spills) > 1 else ""
        lines.append(Fact("", f"the schedule spills {_place(spills[0])} ({amount(spills[0]['bytes'], 'B')}){rest}"))
    return lines


def curve_table(curve: Fields) -> Document:
    fused, device = curve["fused_bytes"], curve["hardware"]
    top = max(point["attainable_bytes"] or point["proven_bytes"] for point in curve["points"])

    def width(traffic: int) -> int:
        return 1 + (round((_BAR_WIDTH - 1) * math.log(traffic / fused) / math.log(top / fused)) if top > fused else 0)

    def row(point: Fields) -> list[str]:
        proven, attainable = point["proven_bytes"], point["attainable_bytes"]
        notes = [f"{end} knee" for end in point["knees"]]
        if device and point["on_chip_bytes"] == device["on_chip_bytes"]:
            notes.append(device["name"])
        return [
            binary(point["on_chip_bytes"]),
            amount(proven, "B"),
            "-" if attainable is None else amount(attainable, "B"),
            ("#" * width(proven)).ljust(width(attainable or proven), "."),
            ", ".join(notes),
        ]

    opaque = f", leaving out {curve['opaque_operators']} opaque" if curve["opaque_operators"] else ""
    return [
        Title(f"{curve['workload']['source']} moves at least {amount(fused, 'B')}{opaque}"),
        "",
        Table((">on chip", ">proven", ">attainable", "log scale", ""), map(row, curve["points"])),
    ]
