"""Writes a document for a terminal."""

import io
from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table as RichTable
from rich.text import Text

from solbound.render.document import Block, Document, Fact, Notes, Table, Title
from solbound.support.formats import one_line

_WIDTH = 120
_MOST_WRAPPED_ROWS = 500


def console(stderr: bool = False) -> Console:
    """Prints names from users' files as they are, never as markup."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = _WIDTH
    return made


def _line(text: str, style: str = "") -> Text:
    return Text(one_line(text), style=style, overflow="fold")


def _table(table: Table) -> RichTable:
    made = RichTable(box=None, header_style="dim", pad_edge=False)
    for heading, is_number in zip(table.headings, table.are_numbers, strict=True):
        made.add_column(_line(heading), justify="right" if is_number else "left", no_wrap=is_number, overflow="fold")
    for row in table.rows:
        made.add_row(*(Text("\n".join(map(one_line, cell))) for cell in row))
    return made


def _long_table(table: Table) -> Segments:
    """A line for each row, however wide. rich takes milliseconds to fit one, and a model may have 100,000 kernels."""
    rows = [list(map(one_line, table.headings)), *([one_line(" ".join(cell)) for cell in row] for row in table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, width: int, is_number: bool) -> str:
        space = " " * (width - cell_len(cell))
        return space + cell if is_number else cell + space

    return Segments([Segment("".join("  ".join(map(padded, row, widths, table.are_numbers)) + "\n" for row in rows))])


def _parts(block: Block) -> Iterator[RenderableType]:
    match block:
        case str():
            yield _line(block)
        case Title(text):
            yield _line(text, "bold")
        case Fact(label, text):
            yield _line(f"{label:7} {text}")
        case Table():
            yield _table(block) if len(block.rows) <= _MOST_WRAPPED_ROWS else _long_table(block)
        case Notes(heading, lines, most) if lines:
            if most is not None and len(lines) > most:
                lines = [*lines[: most - 1], f"--json lists {len(lines) - most + 1:,} more."]
            bullets = RichTable.grid(padding=(0, 1))
            for line in lines:
                bullets.add_row("-", _line(line))
            yield from ("", _line(heading, "dim"), bullets)


def write(document: Document, to: Console) -> None:
    to.print(Group(*(part for block in document for part in _parts(block))), crop=False)


def as_text(document: Document) -> str:
    buffer = io.StringIO()
    # In a notebook rich would display the text, not write it.
    write(document, Console(file=buffer, width=_WIDTH, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
