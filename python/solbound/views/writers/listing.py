"""A table as a page has it. One that is sortable may have any length, as the browser pages through it."""

import re
from typing import Any

from solbound.support.formats import printable
from solbound.views.blocks import Column, Fields, Table

_PAGE_ROWS = 15
_SHORT = 32
"""Text up to this long is never wrapped."""
_DIGITS = re.compile("[0-9]+")


def _natural(text: str) -> tuple[str, str]:
    """Layer 2 comes before layer 10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), text.casefold()), text


def _ranked(column: Column, values: list[Any]) -> Fields:
    """Each distinct value is formatted and sent once, in order. A row holds its rank, so that is its sort key too."""
    distinct = sorted(set(values) - {None, ""}, key=None if column.show else _natural)
    rank_of = {value: rank for rank, value in enumerate(distinct)}
    texts = list(map(column.show or printable, distinct))
    style = "number" if column.show else "long" if any(len(each) > _SHORT for each in texts) else "short"
    return {"texts": texts, "ranks": [rank_of.get(value, -1) for value in values], "style": style}


def listing(table: Table) -> Fields:
    """The cells that are shown at first, each column's style, and the data of listing.js if it is needed."""
    if not table.is_sortable:
        styles = ["number" if column.show else "text" for column, _ in table.filled]
        return {"cells": table.cells(), "styles": styles, "script": None}
    columns = [_ranked(*each) for each in table.filled]
    order = next((k for k, (each, _) in enumerate(table.filled) if each.heading == table.largest_first), None)
    rows = list(range(len(table)))
    if order is not None:
        rows.sort(key=columns[order]["ranks"].__getitem__, reverse=True)
    # A short table is shown whole.
    shown = len(rows) if len(rows) <= 2 * _PAGE_ROWS else _PAGE_ROWS
    script = {"columns": columns, "sortedBy": order, "pageRows": shown}
    return {"cells": table.cells(rows[:shown]), "styles": [each["style"] for each in columns], "script": script}
