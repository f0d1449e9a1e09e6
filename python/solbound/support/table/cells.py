"""Numbers and units, as cells and headings spell them."""

import re
from functools import lru_cache
from itertools import pairwise

from solbound import _core
from solbound.errors import InputError

_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?P<currency>(?:[A-Za-z]{0,2}\$|[€£¥]|(?i:usd))?) ?"
    r"(?P<digits>(?:\d{1,3}(?:[ '\u2019]\d{3}(?!\d))+|\d+|(?=\.\d))(?:[.,]\d+)*\.?(?:[eE][-+]?\d+)?)"
    r" ?(?P<unit>(?:[^\W\d]|[%°$€£¥¢/])\D*)?"
)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
# Units that are never converted. A column in one of them is not taken for times or watts.
_OTHER_UNITS = re.compile(
    r"%|percent|pct|cycles|ticks|fps|[qr]ps|[kmg]?hz|h|hrs?|hours|mins|minutes|days|[kmg]i?b|bytes"
    r"|db[mw]?|hp|btu|[kmuμ]?(wh|j|va?)|joules|volts|ma|amps"
)
_MOMENT = re.compile(r"\d+[-/:.]\d+[-/:.]\d|0x[\da-fA-F]+$")
_OTHER_MARK = {".": ",", ",": "."}


def split_number(cell: str) -> tuple[str, str] | None:
    """The digits with their marks, and the unit or currency: "1 250,5 ms" gives ("1250,5", "ms")."""
    if not (found := _NUMBER.fullmatch(cell)):
        return None
    digits = found["sign"].strip("+") + re.sub("[ '\u2019]", "", found["digits"])
    if digits.count(".") + digits.count(",") > 1 and not _GROUPED.fullmatch(digits):
        return None
    return digits, found["currency"] + (found["unit"] or "")


def shown_mark(digits: str) -> str | None:
    """The decimal mark that a number shows beyond doubt. 1,250 shows none."""
    if grouped := _GROUPED.fullmatch(digits):
        return _OTHER_MARK[grouped[1]] if grouped[2] or grouped[3] else None
    return "." if "." in digits else "," if "," in digits else None


def to_float(digits: str, mark: str) -> float:
    """`mark` is the decimal one."""
    if _OTHER_MARK[mark] in digits and shown_mark(digits) not in (None, mark):
        raise InputError(f"'{digits[:40]}' has another decimal mark than the other values")
    return float(digits.replace(_OTHER_MARK[mark], "").replace(",", "."))


def words(heading: str) -> list[str]:
    """In lower case: "Latency (ms)", "latency_ms" and "latencyMs" all give latency, ms. A slash gives "per"."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[mkuμ]W|[A-Z])(?<![mkuμ](?=W))|['\u2019]s\b", " ", heading)
    return re.findall(r"[^\W_]+|%", spaced.replace("/", " per ").lower())


@lru_cache(maxsize=1024)
def scale(unit: str, base: str) -> float | None:
    """One `unit` in the `base` unit, or None if it measures something else."""
    if base in ("%", "C"):
        return 1 if unit.upper().lstrip("°") == base else None
    return _core.unit_in(unit, base)


def is_unit(written: str) -> bool:
    bare = written.strip("()[]")
    is_known = any(scale(bare, base) for base in ("s", "W", "Hz", "B", "B/s", "C"))
    return is_known or bool(_OTHER_UNITS.fullmatch(bare.lower()) or re.match(r"(?i)usd|[$€£¥]|/h", bare))


def is_value(cell: str) -> bool:
    """A number with no unit or a known one, a date, a time of day or a mask of bits."""
    number = split_number(cell)
    return (not number[1] or is_unit(number[1])) if number else bool(_MOMENT.match(cell))


def heading_unit(heading: str, base: str) -> str | None:
    """The last one that it names. "min" is none, since it may be a minimum; nor is the "s" of "tokens/s"."""
    pairs = pairwise(["", *words(heading)])
    found = [word for before, word in pairs if before != "per" and word != "min" and scale(word, base)]
    return found[-1] if found else None


def has_other_unit(heading: str, base: str) -> bool:
    """Whether it names only a unit that does not convert to `base`."""
    named = words(heading)
    is_rate = any(before == "per" and scale(word, "s") for before, word in pairwise(named))
    is_other = is_rate or any(map(_OTHER_UNITS.fullmatch, named)) or bool(re.search(r"[(\[](min|A)[)\]]", heading))
    return is_other and not heading_unit(heading, base)
