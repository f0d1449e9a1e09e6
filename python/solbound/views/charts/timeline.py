"""One step of a trace from left to right, with a lane for each cause."""

from solbound.support.formats import duration
from solbound.views.blocks import Fields
from solbound.views.page import Bar, Bars, Piece, Section, Tone, section
from solbound.views.words import CAUSES

_TONES: dict[str | None, Tone] = {
    None: "bound",
    "slow_compute_kernels": "compute",
    "slow_memory_kernels": "memory",
    "fusable_traffic": "memory",
    "layout_and_casts": "memory",
    "unattributed": "neutral",
}


def timeline(report: Fields) -> Section | None:
    lanes: dict[str | None, list[Piece]] = {}
    for part in report.get("timeline", []):
        start, length = part["start_seconds"], part["seconds"]
        title = f"{duration(length)} from {duration(start)} {part['kernel'] or ''}".strip()
        lanes.setdefault(part["cause"], []).append(Piece(start, length, title))
    bars = [
        Bar(
            CAUSES[cause][0] if cause else "mostly at the bound",
            pieces[-1].start + pieces[-1].length,
            duration(sum(each.length for each in pieces)),
            _TONES.get(cause, "gap"),
            pieces=pieces,
        )
        for cause, pieces in lanes.items()
    ]
    whole = duration(sum(part["seconds"] for part in report.get("timeline", [])))
    caption = f"The last step, from 0 to {whole}. Each stretch is in the lane of its main cause, so the sums are rough."
    return section("Timeline", caption, Bars(bars), is_wide=True)
