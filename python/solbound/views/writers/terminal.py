"""Writes a document for a terminal."""

import io
from collections.abc import Iterable, Iterator

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.segment import Segment, Segments
from rich.table import Table as RichTable
from rich.text import Text

from solbound.support import progress
from solbound.support.formats import one_line
from solbound.views.blocks import Block, Document, Facts, Notes, Table, Title

_WIDTH = 120
_MOST_WRAPPED_ROWS = 500
_FEWEST_NOTES = 3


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
    for (heading, _, show), _ in table.filled:
        made.add_column(_line(heading), justify="right" if show else "left", no_wrap=bool(show), overflow="fold")
    for row in table.cells():
        made.add_row(*(Text("\n".join(map(one_line, cell))) for cell in row))
    return made


def _long_table(table: Table) -> Segments:
    """A line for each row, however wide. rich takes milliseconds to fit one, and a model may have 100,000 kernels."""
    columns = []
    for column, values in table.filled:
        cells = [one_line(column.heading), *(one_line(" ".join(column.lines(each))) for each in values)]
        width = max(map(cell_len, cells))
        columns.append(
            [(each.rjust if column.show else each.ljust)(width + len(each) - cell_len(each)) for each in cells]
        )
    return Segments([Segment("  ".join(row) + "\n") for row in zip(*columns, strict=True)])


def _hanging(lines: Iterable[tuple[str, str]]) -> RichTable:
    grid = RichTable.grid(padding=(0, 1))
    for mark, text in lines:
        grid.add_row(mark, _line(text))
    return grid


def _parts(block: Block, most_notes: int | None) -> Iterator[RenderableType]:
    match block:
        case str():
            yield _line(block)
        case Title(text, remarks):
            yield from (_line(text, "bold"), *map(_line, remarks))
        case Facts():
            yield _hanging((f"{label:7}", text) for label, text in block)
        case Table():
            yield _table(block) if len(block) <= _MOST_WRAPPED_ROWS else _long_table(block)
            yield from [_line(block.footer, "dim")] * bool(block.footer)
        case Notes(heading, lines, most):
            if (most := most_notes or most) and len(lines) > most:
                lines = [*lines[: most - 1], f"--json lists {len(lines) - most + 1:,} more."]
            yield from [_line(heading, "dim")] * bool(heading)
            yield _hanging(("-", line) for line in lines)


def _lines(document: Document, to: Console, width: int, most_notes: int | None = None) -> list[list[Segment]]:
    """Without the spaces with which rich fills each line."""
    parts: list[RenderableType] = []
    for key, block in document.items():
        if block:
            # What was analysed belongs to the answer above it.
            parts += [*[""] * (bool(parts) and key != "workload"), *_parts(block, most_notes)]
    lines = list(Segment.split_lines(to.render(Group(*parts), to.options.update_width(width))))
    for line in lines:
        while line and not line[-1].text.strip():
            line.pop()
        line[-1:] = [*(Segment(last.text.rstrip(), last.style) for last in line[-1:]), Segment.line()]
    return lines


@progress.stage("writing the report")
def _fitted_lines(document: Document, to: Console) -> list[list[Segment]]:
    answer = document.get("answer")
    columns, height = (isinstance(answer, Title) and answer.screen) or (to.width, None)
    lines = _lines(document, to, width := min(columns, to.width))
    most = max((len(each) for each in document.values() if isinstance(each, Notes)), default=0)
    while height and len(lines) > height and (most := most - 1) >= _FEWEST_NOTES:
        lines = _lines(document, to, width, most)
    return lines


def write(document: Document, to: Console) -> None:
    lines = _fitted_lines(document, to)
    with progress.hidden():
        to.print(Segments(segment for line in lines for segment in line), crop=False)


def as_text(document: Document) -> str:
    buffer = io.StringIO()
    # In a notebook rich would display the text, not write it.
    write(document, Console(file=buffer, width=_WIDTH, color_system=None, force_jupyter=False))
    return buffer.getvalue().removesuffix("\n")
