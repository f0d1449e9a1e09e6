"""One workload's bound on each of several devices."""

from solbound.page.blocks import LIMITS, Bar, Bars, Section, Tone, section
from solbound.render.compare import marked_name, timed
from solbound.render.document import Fields
from solbound.support.formats import duration

_LEGEND: dict[Tone, str] = LIMITS | {"neutral": "does not fit its memory"}


def device_bars(plan: Fields, chosen: str | None = None) -> Section | None:
    """Bars are of speed, since those of time would leave all the fast devices as slivers."""
    bars = [
        Bar(
            marked_name(each),
            1 / each["seconds"] if each["seconds"] else 0,
            duration(each["seconds"]),
            "neutral" if each["fits"] is False else each["bottleneck"],
            is_strong=each["name"] == chosen,
        )
        for each in plan["devices"]
    ]
    caption = f"The {plan['bound']} bound{timed(plan)} on one of each device. A longer bar is faster."
    if any(each["weak"] for each in plan["devices"]):
        caption += " * rests on a weakly sourced figure."
    return section("Devices", caption, Bars(bars, _LEGEND, is_compact=True))
