"""Numbers with their units, and tables of them."""

from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text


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


def printable(text: str) -> str:
    """Control characters in a name would act on the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A heading that starts with > is over a column of numbers."""
    made = Table(box=None, header_style="dim", pad_edge=False)
    for heading in headings:
        is_number = heading.startswith(">")
        made.add_column(
            heading.lstrip(">"), justify="right" if is_number else "left", no_wrap=is_number, overflow="fold"
        )
    for row in rows:
        made.add_row(*(Text(printable(cell)) for cell in row))
    return made
