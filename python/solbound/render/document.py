"""What a report says, apart from how it is written. All text in it is literal: only the writers escape."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

Fields = dict[str, Any]
"""A result's JSON, or a part of it."""
Cell = str | list[str]
"""A list is several lines."""


@dataclass(frozen=True)
class Title:
    text: str


@dataclass(frozen=True)
class Fact:
    """A line under a label of at most seven letters. Without one, it adds to the fact before it."""

    label: str
    text: str


@dataclass(frozen=True)
class Notes:
    """A list that is set apart, and left out if it is empty. A terminal gives it at most `most` lines."""

    heading: str
    lines: Sequence[str]
    most: int | None = None


class Table:
    """A heading that starts with > is over a column of numbers."""

    def __init__(self, headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        self.headings = [heading.removeprefix(">") for heading in headings]
        self.are_numbers = [heading.startswith(">") for heading in headings]
        self.rows = [[[cell] if isinstance(cell, str) else cell for cell in row] for row in rows]


Block = str | Title | Fact | Notes | Table
"""Text is a line, and an empty one is a gap."""
Document = list[Block]


def assumptions(fields: Fields, most: int = 4) -> Notes:
    return Notes("assumptions", [each["text"] for each in fields["assumptions"]], most)


def opaque_caveat(fields: Fields) -> str:
    opaque = len(fields["coverage"]["opaque"])
    return f", leaving out {opaque} opaque operator{'s' * (opaque > 1)}" if opaque else ""
