"""Writes a document as GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

from solbound.support.formats import one_line
from solbound.views.blocks import Block, Document, Facts, Notes, Table, Title

_WORD_OR_MARKUP = re.compile(r"(?P<word>[\w.+/%:@-]+)|[\\`*\[\]<>|&~#$]")
# Links, mentions and emoji are found after escapes have been resolved, so only a code span stops them.
_AUTOMATIC = re.compile(r"@|://|www\.|:[\w+-]+:", re.IGNORECASE)
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_LIST_MARK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")


def _escaped(found: re.Match[str]) -> str:
    if found["word"] is None:
        return "\\" + found[0]
    return f"`{found[0]}`" if _AUTOMATIC.search(found[0]) else _EMPHASIS.sub(r"\\_", found[0])


def _inline(text: str) -> str:
    return _WORD_OR_MARKUP.sub(_escaped, one_line(text).strip())


def _paragraph(text: str) -> str:
    return _LIST_MARK.sub(r"\1\\", _inline(text))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _written(block: Block) -> str:
    match block:
        case str():
            return _paragraph(block)
        case Title(text, remarks):
            return "\n\n".join([f"### {_inline(text)}", *map(_paragraph, remarks)])
        case Facts():
            return "\n".join(
                f"- **{key}**: {_inline(text)}" if key else f"  - {_paragraph(text)}" for key, text in block
            )
        case Notes(heading, lines):
            listed = "\n".join(f"- {_paragraph(line)}" for line in lines)
            return f"#### {_inline(heading.capitalize())}\n\n{listed}" if heading else listed
        case Table():
            headings = [_inline(column.heading) for column, _ in block.filled]
            rule = ["--:" if column.show else "---" for column, _ in block.filled]
            rows = (["<br>".join(map(_inline, cell)) for cell in row] for row in block.cells())
            return "\n".join([*map(_row, [headings, rule, *rows]), "", _paragraph(block.footer)]).rstrip()


def as_markdown(document: Document, warnings: Sequence[str]) -> str:
    """A terminal has the warnings on standard error, but a file must carry its own."""
    return "\n\n".join(_written(block) for block in [*document.values(), Notes("warnings", warnings)] if block) + "\n"
