"""Latency samples from a file."""

import csv
import io
from pathlib import Path
from typing import Any

from solbound import _core
from solbound.errors import InputError, read_text
from solbound.support.structured import parse_json

_MOST_BYTES = 2**26
_MOST_COLUMNS = 256


def _rows(parsed: Any) -> list[Any]:
    if isinstance(parsed, dict):
        lists = {name: each for name, each in parsed.items() if isinstance(each, list)}
        if len({len(each) for each in lists.values()}) != 1:
            raise InputError("it must hold an array of times, or arrays of one length by name")
        first = next(iter(lists.values()))
        if len(lists) == 1 and any(isinstance(each, dict) for each in first):
            return _rows(first)
        unit = f" ({parsed['unit']})" if "unit" in parsed else ""
        return [[name + unit for name in lists], *zip(*lists.values(), strict=True)]
    if parsed and all(isinstance(each, dict) for each in parsed):
        names = list(dict.fromkeys(name for each in parsed for name in each))
        if len(names) > _MOST_COLUMNS:
            raise InputError(f"its records have {len(names):,} different keys, and the limit is {_MOST_COLUMNS}")
        return [names, *([each.get(name) for name in names] for each in parsed)]
    return [each if isinstance(each, list) else [each] for each in parsed]


def _as_table(text: str) -> str:
    """JSON becomes a table, so that one reader finds columns and units."""
    if not text.lstrip().startswith(("[", "{")):
        return text
    rows = _rows(parse_json(text))
    table = io.StringIO()
    csv.writer(table, delimiter="\t").writerows(rows)
    return table.getvalue().encode(errors="replace").decode()


def read_samples(path: Path, column: str | None = None, unit: str | None = None) -> list[float]:
    """In seconds. docs/headroom.md lists the forms."""
    text = read_text(path, _MOST_BYTES)
    try:
        return _core.read_samples(_as_table(text), column or "", unit or "")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
