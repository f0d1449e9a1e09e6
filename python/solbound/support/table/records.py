"""Tables in JSON and JSON Lines. A column is named by its path, such as results.times."""

import json
import marshal
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from solbound.errors import InputError, naming
from solbound.support.structured import MOST_LEVELS, TOO_DEEP, parse_json
from solbound.support.table.columns import MOST_COLUMNS, Column, Table

_MOST_KEYS = 256
_START = re.compile(
    r'\s*((?://|#|```).*\n\s*\[?\s*\{|\{|\[\s*([\[\]{"]|(NaN|null|-?Infinity|-?[\d.eE+-]+)\s*(,|\]|\Z)))'
)


def is_json(text: str) -> bool:
    return bool(_START.match(text))


def _lines(text: str) -> Iterator[Any]:
    for number, found in enumerate(re.finditer(r"^.*", text, re.MULTILINE), 1):
        if line := found[0].strip():
            try:
                yield json.loads(line)
            except (ValueError, RecursionError):
                with naming(f"line {number}"):
                    parse_json(line)


def _drained(members: Any) -> Iterator[Any]:
    """A list gives up its members, so that their memory serves the columns."""
    if isinstance(members, list):
        members.reverse()
        return (members.pop() for _ in range(len(members)))
    return iter(members.values() if isinstance(members, dict) else members)


class _Flattener:
    def __init__(self) -> None:
        self.columns: dict[str, Column] = {}
        self._keys: Counter[str] = Counter()
        self._key_numbers: dict[tuple[str, ...], int] = {}
        self._key_lists: list[tuple[str, ...]] = []

    def pack(self, record: dict[str, Any]) -> bytes:
        """A million dicts take over 200 MB, so each object stays packed until it is visited."""
        keys = tuple(record)
        if self._key_numbers.setdefault(keys, len(self._key_lists)) == len(self._key_lists):
            self._key_lists.append(keys)
        return marshal.dumps((self._key_numbers[keys], *record.values()))

    def _unpack(self, packed: bytes) -> dict[str, Any]:
        number, *values = marshal.loads(packed)
        return dict(zip(self._key_lists[number], values, strict=True))

    def _column(self, path: str, is_listed: bool) -> Column:
        parent = path.rpartition(".")[0]
        self._keys[parent] += is_listed
        if self._keys[parent] > _MOST_KEYS or len(self.columns) >= MOST_COLUMNS:
            raise InputError(f"its records have too many different keys; the limit is {_MOST_KEYS}")
        return self.columns.setdefault(path, Column(path[1:].encode(errors="replace").decode()))

    def visit(self, value: Any, wanted: list[str], paths: tuple[str, str, str], row: int, depth: int) -> None:
        """`paths` lead to the value: with no positions, with all but the last, and with all."""
        bare, array, exact = paths
        if isinstance(value, str | int | float):
            if (column := self.columns.get(bare)) is None:
                column = self._column(bare, row > 0)
            if value != "":
                column.add(row, value.strip() if isinstance(value, str) else str(value))
            if row and len(column.arrays) < 4 and array[1:] not in column.arrays:
                column.arrays.append(array[1:])
            return
        if depth >= MOST_LEVELS:
            raise InputError(TOO_DEEP)
        value = self._unpack(value) if isinstance(value, bytes) else value
        # pandas writes a column as an object with the keys "0", "1" and so on.
        if isinstance(value, dict) and not ("0" in value and all(map(str.isdecimal, value))):
            for key, member in value.items():
                rest = wanted[1:] if wanted[:1] == [key] else []
                self.visit(member, rest, (f"{bare}.{key}", f"{array}.{key}", f"{exact}.{key}"), row, depth + 1)
        elif value is not None:
            only = wanted[0] if wanted and wanted[0].isdecimal() else None
            for at, member in enumerate(_drained(value)):
                if only in (None, str(at)):
                    self.visit(member, wanted[bool(only) :], (bare, exact, f"{exact}.{at}"), row or at + 1, depth + 1)


def parse_records(text: str, path: str = "") -> Table | list[list[Any]]:
    """Of an array that `path` gives a position in, only that element is read. An array of rows comes back as it is."""
    flattener, parts = _Flattener(), re.findall(r"[^.\[\]]+", path)
    # In one document, a comma would follow the first line.
    is_lines = re.match(r"\s*+[\[{].*[\]}][ \t]*+\n\s*+[\[{]", text)
    document = _lines(text) if is_lines else parse_json(text, flattener.pack)
    if isinstance(document, list) and document and all(isinstance(each, list) for each in document):
        return document
    flattener.visit(document, parts if len(parts) > 1 else [], ("", "", ""), 0, 0)
    return Table(sorted(flattener.columns.values(), key=lambda column: not column.arrays))
