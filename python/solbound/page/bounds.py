"""The sections on a model's bounds, which `analyze` and `headroom` share."""

from functools import lru_cache
from pathlib import PurePath

from solbound.page.blocks import LIMITS, Bar, Bars, Section, section
from solbound.page.capacity import curve_section
from solbound.page.devices import device_bars
from solbound.page.listing import Column, Listing
from solbound.page.roofline import point, roofline
from solbound.render.document import Fields
from solbound.support.formats import amount, duration

_HOLDS_FOR = {
    "hard_floor": "any measurement",
    "fused": "endless on-chip storage",
    "cache_aware": "a cold chip, rated clocks and the usual algorithms",
    "unfused": "one kernel for each operator",
}


@lru_cache(maxsize=4096)
def source_line(source: str) -> str:
    """Without its folders, which are long and say whose machine it was."""
    return PurePath(source).name


def place(row: Fields) -> str:
    return " at ".join(filter(None, (row["module"], source_line(row["source"]))))


def size(traffic: float) -> str:
    return amount(traffic, "B")


def ladder(report: Fields) -> Section | None:
    bars = []
    for name, holds_for in _HOLDS_FOR.items():
        seconds, limit = (report["bounds"][name][key] for key in ("seconds", "bottleneck"))
        bars.append(Bar(name, seconds, duration(seconds), limit, holds_for, is_strong=name == "cache_aware"))
    if gap := report.get("gap"):
        bars.append(Bar("measured", gap["measured_seconds"], duration(gap["measured_seconds"]), "gap", is_strong=True))
    caption = "The least time, and what it holds for. A bound is not a forecast: real runs are slower."
    return section("Bounds of one device" if report["parallel"] else "Bounds", caption, Bars(bars, LIMITS))


def model_roofline(report: Fields) -> Section | None:
    kernels = [
        point(row["name"], place(row), bound["bottleneck"], bound, bound["seconds"])
        for row in report["kernels"]
        for bound in [row["unfused"]]
    ]
    best, written = report["bounds"]["cache_aware"], report["bounds"]["unfused"]
    wholes = [
        point("cache_aware", "", "bound", best, best["seconds"]),
        point("unfused", "", "neutral", written, written["seconds"]),
    ]
    if gap := report.get("gap"):
        wholes.append(point("measured", "", "gap", best, gap["measured_seconds"]))
    caption = "Each kernel as written, at its own bound. Larger points take longer."
    return roofline(report["hardware"], caption, kernels, LIMITS, wholes)


def elsewhere(report: Fields) -> list[Section | None]:
    """With other capacities and on other devices, if the page was given those."""
    sections = []
    if curve := report.get("curve"):
        sections.append(curve_section(curve, " This is the prefill alone." * bool(report["generation"])))
    if comparison := report.get("comparison"):
        sections.append(device_bars(comparison, report["hardware"]["name"]))
    return sections


def kernel_listing(report: Fields) -> Section | None:
    rows = report["kernels"]
    bounds = [row["unfused"] for row in rows]
    columns = [
        Column("#", range(1, len(rows) + 1), str),
        Column("kernel", (row["name"] for row in rows)),
        Column("module", (row["module"] for row in rows)),
        Column("source", (source_line(row["source"]) for row in rows)),
        Column("phase", (row["phase"] if len(report["phases"]) > 1 else None for row in rows)),
        Column("limit", (each["bottleneck"] for each in bounds)),
        Column("MACs", (each["macs"] for each in bounds), amount),
        Column("traffic", (each["bytes"] for each in bounds), size),
        Column("FLOP/B", (each["flops_per_byte"] for each in bounds), "{:,.1f}".format),
        Column("unfused", (each["seconds"] for each in bounds), duration),
    ]
    caption = "Each kernel as written, with its operands passing through memory. Click a heading to sort."
    if report["generation"] and report["generation"]["decode_steps"]:
        caption += " A kernel of the decode phase is summed over all steps."
    return section("Kernels", caption, Listing(columns, "unfused"), is_wide=True)
