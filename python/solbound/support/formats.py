"""Numbers with their units, and text that is safe to show."""

from collections.abc import Sequence

BOUNDS = ("hard_floor", "fused", "cache_aware", "unfused")
"""In the order in which they are shown."""
_AXIS_UNITS = {
    "bandwidth": "B/s",
    "capacity": "B",
    "peak.": "FLOP/s",
    "measured.": "FLOP/s",
    "clock.": "Hz",
    "power": "W",
}


def _scaled(value: float, units: Sequence[str]) -> str:
    power = 0
    while float(f"{value:.3g}") >= 1000 and power + 1 < len(units):
        value, power = value / 1000, power + 1
    return f"{value:.3g} {units[power]}".rstrip() if value < 999 else f"{value:,.0f} {units[power]}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s"))


def amount(value: float, unit: str = "") -> str:
    return _scaled(value, [prefix + unit for prefix in ("", "k", "M", "G", "T", "P", "E")])


def binary(size: int) -> str:
    """Capacities come in powers of two."""
    power = min((max(size, 1).bit_length() - 1) // 10, 5)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def axis_unit(axis: str) -> str:
    """Of a figure that a sweep varies: "x" for a factor, and none for a count or a setting."""
    if axis.startswith("size."):
        return ""
    if axis == "peak" or axis.endswith(".margin"):
        return "x"
    return "B" if axis.startswith("on_chip") else next((u for part, u in _AXIS_UNITS.items() if part in axis), "")


def listed(items: Sequence[str], last: str = "and") -> str:
    """As in a sentence: "a, b and c"."""
    return f" {last} ".join(part for part in (", ".join(items[:-1]), *items[-1:]) if part)


def clipped(text: str, width: int, *, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    return "..." + text[3 - width :] if keep_end else text[: width - 3] + "..."


def one_line(text: str) -> str:
    """Control characters in a name would act on a terminal, reorder the text, or forge a line of their own."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def printable(message: str) -> str:
    """As `one_line`, for a message of several."""
    return "\n".join(map(one_line, message.split("\n")))
