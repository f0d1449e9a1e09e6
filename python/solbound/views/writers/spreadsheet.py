"""Writes rows as CSV in which text stays text."""

import csv
import io
import re

from solbound.support.formats import one_line
from solbound.views.blocks import Table

# Where the list separator is a semicolon, a spreadsheet starts a new cell after each.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        value = "; ".join(value)
    return _FORMULA.sub(r"\1'", one_line(value)) if isinstance(value, str) else value


def as_csv(table: Table) -> str:
    """Numbers are written in full, and None is blank."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_cell(column.heading) for column in table.columns)
    writer.writerows(zip(*(map(_cell, column.values(table.rows)) for column in table.columns), strict=True))
    return buffer.getvalue()
