"""A table of any length, which the browser sorts, filters and pages through."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from solbound.support.formats import printable

_PAGE_ROWS = 15
_SHORT = 32
"""Text up to this long is never wrapped."""
_DIGITS = re.compile("[0-9]+")


def _natural(text: str) -> tuple[str, str]:
    """Layer 2 comes before layer 10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), text.casefold()), text


class Column:
    """Each distinct value is formatted and sent once, in order. A row holds its rank, so that is its sort key too."""

    def __init__(self, heading: str, values: Iterable[Any], show: Callable[[Any], str] | None = None) -> None:
        """A column with a `show` is of numbers, and one without is of text. None and empty text are blanks."""
        values = list(values)
        distinct = sorted(set(values) - {None, ""}, key=None if show else _natural)
        rank_of = {value: rank for rank, value in enumerate(distinct)}
        self.heading = heading
        self.texts = list(map(show or printable, distinct))
        self.style = "number" if show else "long" if any(len(each) > _SHORT for each in self.texts) else "short"
        self.ranks = [rank_of.get(value, -1) for value in values]

    def text(self, row: int) -> str:
        return "" if self.ranks[row] < 0 else self.texts[self.ranks[row]]


@dataclass(frozen=True)
class Listing:
    all_columns: Sequence[Column]
    largest_first: str | None = None
    """The heading that orders it at first. Without one, the rows come as given."""

    @cached_property
    def columns(self) -> list[Column]:
        """Those that are not all blank."""
        return [each for each in self.all_columns if each.texts]

    @property
    def sorted_by(self) -> int | None:
        return next((k for k, each in enumerate(self.columns) if each.heading == self.largest_first), None)

    def __len__(self) -> int:
        return len(self.all_columns[0].ranks)

    @property
    def page_rows(self) -> int:
        """A short table is shown whole."""
        return len(self) if len(self) <= 2 * _PAGE_ROWS else _PAGE_ROWS

    def first_rows(self) -> Sequence[int]:
        rows: Sequence[int] = range(len(self))
        if self.sorted_by is not None:
            rows = sorted(rows, key=self.columns[self.sorted_by].ranks.__getitem__, reverse=True)
        return rows[: self.page_rows]

    def for_script(self) -> dict[str, Any]:
        columns = [{"texts": each.texts, "ranks": each.ranks, "style": each.style} for each in self.columns]
        return {"columns": columns, "sortedBy": self.sorted_by, "pageRows": self.page_rows}
