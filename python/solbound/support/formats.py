"""Numbers with their units, and text that is safe to show."""

from collections.abc import Sequence


def _scaled(value: float, units: Sequence[str]) -> str:
    power = 0
    while float(f"{value:.3g}") >= 1000 and power + 1 < len(units):
        value, power = value / 1000, power + 1
    return f"{value:.3g} {units[power]}".rstrip() if value < 999 else f"{value:,.0f} {units[power]}"


def duration(seconds: float) -> str:
    if 0 < seconds < 0.9995e-9:
        return f"{seconds * 1e12:.3g} ps" if seconds >= 1e-15 else "<0.001 ps"
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s"))


def amount(value: float, unit: str = "") -> str:
    return _scaled(value, [prefix + unit for prefix in ("", "k", "M", "G", "T", "P", "E")])


def binary(size: int) -> str:
    """Capacities come in powers of two."""
    power = min((max(size, 1).bit_length() - 1) // 10, 5)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def size(count: float) -> str:
    return amount(count, "B")


def signed_duration(seconds: float) -> str:
    return ("-" if seconds < 0 else "+") + duration(abs(seconds))


def percentage(ratio: float) -> str:
    return f"{100 * ratio:.3g}%" if 1e-6 <= ratio < 9.99 else "<0.0001%" if 0 < ratio < 1e-6 else f"{ratio:,.0%}"


def share(part: float, whole: float = 1) -> str:
    """Coarser than `percentage`, for the parts of a whole."""
    ratio = part / whole if whole > 0 else 0
    return f"{ratio:.0%}" if ratio >= 0.095 or ratio == 0 else f"{ratio:.1%}" if ratio >= 0.001 else "<0.1%"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 999 else f"{value:.3g}"


def factor(value: float) -> str:
    """One just over 1 must not read as 1, and the digits of a huge one say nothing."""
    return f"{value:.4f}x" if 1 < value < 1.005 else "over 10,000x" if value > 10_000 else f"{figure(value)}x"


def plural(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"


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
