"""The only reader of users' tables: text with any separator, JSON and JSON Lines."""

from solbound.support.table.columns import Column, Table
from solbound.support.table.delimited import parse_delimited
from solbound.support.table.records import is_json, parse_records

__all__ = ["Column", "Table", "parse_table"]


def parse_table(text: str, path: str = "", reads_lists: bool = False) -> Table:
    """The columns in a file's text.

    Args:
        path: In JSON, narrows the arrays that it gives a position in, as results.0.times does.
        reads_lists: A lone row with no header is one column.
    """
    if not is_json(text):
        return parse_delimited(text, reads_lists=reads_lists)
    found = parse_records(text, path)
    if isinstance(found, Table):
        return found
    rows = ("\t".join("" if cell is None else str(cell) for cell in row) for row in found)
    return parse_delimited("\n".join(rows).encode(errors="replace").decode(), reads_lists=reads_lists)
