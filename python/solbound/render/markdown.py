"""Writes a document as GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from solbound.render.document import Block, Document, Fact, Notes, Table, Title
from solbound.support.formats import one_line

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
        case Title(text):
            return f"### {_inline(text)}"
        case Fact(label, text):
            return f"- **{label}**: {_inline(text)}" if label else f"  - {_paragraph(text)}"
        case Notes(heading, lines):
            listed = "".join(f"\n- {_paragraph(line)}" for line in lines)
            return f"#### {_inline(heading[:1].upper() + heading[1:])}\n{listed}" if lines else ""
        case Table():
            rule = ["--:" if is_number else "---" for is_number in block.are_numbers]
            rows = (["<br>".join(map(_inline, cell)) for cell in row] for row in block.rows)
            return "\n".join(map(_row, [list(map(_inline, block.headings)), rule, *rows]))


def as_markdown(document: Document, warnings: Sequence[str]) -> str:
    """A terminal has the warnings on standard error, but a file must carry its own."""
    whole = [*document, Notes("warnings", warnings)]
    runs = (
        ("\n" if are_facts else "\n\n").join(filter(None, map(_written, blocks)))
        for are_facts, blocks in groupby(whole, lambda block: isinstance(block, Fact))
    )
    return "\n\n".join(filter(None, runs)) + "\n"
