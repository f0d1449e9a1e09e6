"""One table of a result: where its rows are in the JSON, and which of their fields are its columns."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from solbound.render.document import Fields
from solbound.tables.spreadsheet import as_csv

Rows = Callable[[Fields], Iterable[Fields]]


def _at(fields: Fields, path: list[str]) -> Any:
    """None below a section that is null."""
    return reduce(lambda part, key: None if part is None else part[key], path, fields)


class Sheet:
    """`rows` is the path of a list, or makes one. A column is a path like `fused.bytes`, or `HEADER=path`."""

    def __init__(self, rows: str | Rows, columns: str) -> None:
        self._rows = rows
        named = [column.rpartition("=") for column in columns.split()]
        self._headers = [header or path.replace(".", "_") for header, _, path in named]
        self._paths = [path.split(".") for _, _, path in named]

    def rows(self, fields: Fields) -> list[Fields]:
        return list(self._rows(fields) if callable(self._rows) else _at(fields, self._rows.split(".")) or [])

    def headers(self, fields: Fields) -> list[str]:
        return self._headers

    def cells(self, row: Fields) -> list[object]:
        return [_at(row, path) for path in self._paths]

    def csv(self, fields: Fields) -> str:
        return as_csv(self.headers(fields), map(self.cells, self.rows(fields)))
