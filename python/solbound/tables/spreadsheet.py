"""Writes rows as CSV in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from solbound.support.formats import one_line

# Where the list separator is a semicolon, a spreadsheet starts a new cell after each.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        value = "; ".join(value)
    return _FORMULA.sub(r"\1'", one_line(value)) if isinstance(value, str) else value


def as_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Numbers are written in full, and None is blank."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_cell, headers))
    writer.writerows(map(_cell, row) for row in rows)
    return buffer.getvalue()
