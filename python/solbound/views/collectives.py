"""Collectives against their links, and the ranks of one job."""

from functools import partial

from solbound.support.formats import amount, clipped, duration, size
from solbound.views.blocks import Column, Document, Fields, Table, sheet

_TOP_ROWS, _TOP_RANKS, _NAME_WIDTH = 5, 8, 40
TABLES = {
    "collectives": sheet(
        lambda report: report.get("collectives", []),
        "kind input_bytes group_size calls measured_seconds waiting_seconds least_seconds bytes_per_second "
        "link_bytes_per_second",
    ),
    "ranks": sheet(
        lambda report: report.get("job", {}).get("ranks", []),
        "rank source step_seconds kernel_seconds collective_seconds waiting_seconds holds_up_seconds",
    ),
}
_rate = partial(amount, unit="B/s")
_COLLECTIVES = [
    Column("collective", "kind"),
    Column("input", "input_bytes", size),
    Column("ranks", "group_size", str),
    Column("calls", "calls", lambda calls: f"{calls:.3g}"),
    Column("measured", "measured_seconds", duration),
    Column("waiting", lambda row: row["waiting_seconds"] or None, duration),
    Column("least", "least_seconds", duration),
    Column("rate", "bytes_per_second", _rate),
    Column("link", "link_bytes_per_second", _rate),
]
_RANKS = [
    Column("rank", lambda row: str(row["rank"])),
    Column("file", lambda row: clipped(row["source"], _NAME_WIDTH, keep_end=True)),
    Column("step", "step_seconds", duration),
    Column("kernels", "kernel_seconds", duration),
    Column("collectives", "collective_seconds", duration),
    Column("waiting", "waiting_seconds", duration),
    Column("holds up", "holds_up_seconds", duration),
]


def verdict(job: Fields) -> str:
    if not any(row["waiting_seconds"] for row in job["ranks"]):
        return f"These {len(job['ranks'])} files show no rank waiting for another"
    if job["straggler"] is None:
        return f"Of {len(job['ranks'])} ranks, none stands out as the one that the others wait for"
    delay = duration(next(row["holds_up_seconds"] for row in job["ranks"] if row["rank"] == job["straggler"]))
    return f"Rank {job['straggler']} of these {len(job['ranks'])} is the straggler: others wait {delay} a step for it"


def blocks(report: Fields) -> Document:
    ranks = sorted(report.get("job", {}).get("ranks", []), key=lambda row: -row["holds_up_seconds"])
    return {
        "ranks": Table(ranks[:_TOP_RANKS], _RANKS),
        "collectives": Table(report.get("collectives", [])[:_TOP_ROWS], _COLLECTIVES),
    }
