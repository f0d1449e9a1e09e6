"""The words for what a bound holds under, and for what it takes to beat it."""

from solbound.render.document import Fields
from solbound.support.formats import duration, listed

_USUAL = "with the usual algorithms"
_CONDITIONS = {
    "warm_chip": "from a cold chip",
    "highest_clock": "at its rated clock",
    "data_masks": "with nothing masked",
    "other_paths": "for the inputs given",
}
EVERY_CONDITION = f"from a cold chip, at its rated clock and {_USUAL}"
"""Of `cache_aware`, where a result does not say which credits matter."""


def condition(fields: Fields) -> str:
    """Under which `cache_aware` holds, with a space before it. What could not lower it is not mentioned."""
    if "credits" not in fields or fields.get("parallel"):
        return f" {EVERY_CONDITION}"
    broken = {_CONDITIONS.get(each["kind"], _USUAL) for each in fields["credits"] if each["saves_alone_seconds"] > 0}
    return f" {listed([each for each in (*_CONDITIONS.values(), _USUAL) if each in broken])}".rstrip()


def bound_condition(bound: str) -> str:
    """The same for a bound by its name."""
    return {"hard_floor": "", "unfused": " with one kernel for each operator"}.get(bound, f" {EVERY_CONDITION}")


def beside(hard_floor: float) -> str:
    return f"; the hard floor is {duration(hard_floor)}"


def takes(fields: Fields, link: str) -> str:
    """What a time between the hard floor and `cache_aware` needs, after a word such as "but"."""
    return f", {link} takes {listed(fields['needs'])}" if fields.get("needs") else ""
