"""Tables in text: finds the separator and the header, and leaves out titles, comments and totals."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import NamedTuple

from solbound.errors import InputError
from solbound.support.table.cells import is_unit, is_value, scale, split_number
from solbound.support.table.columns import MOST_COLUMNS, Column, Table

_SEPARATORS = "\t;|,"
# The layout is found from the first lines, and from the start of each.
_HEAD_LINES, _HEAD_LETTERS = 500, 2000
_BLANK = re.compile(r'[\s,;|"]*$|"?sep=|```|[-=+|: ]{3,}$')
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")
_FAILED = re.compile(r"\W*(nan|inf|infinity|null|none|n/?a)\W*|-|#[A-Z/0]+[!?]", re.IGNORECASE)
_MEASURE = re.compile(r"latenc|duration|time\b|power|watt|price|cost|usd|\$", re.IGNORECASE)
STATISTIC = re.compile(
    r"(?:grand |sub|overall )?(?:totals?|sum|mean|average|avg|median|min(?:imum)?|max(?:imum)?|std(?:\.? ?dev)?|stdev"
    r"|variance|count|(?:(?-i:p)\d\d|P(?:25|50|75|9\d))(?:\.?\d+)?|\d+th percentile)"
    r"(?:[ _](?:latency|time|power|price))?(?:[ _][numμ]?s| ?[(\[][^)\]]*[)\]]| (?:of|over|for) .*)?"
    r"\W*(?:(?<=[ :=])\d.*)?",
    re.IGNORECASE,
)


class _Line(NamedTuple):
    number: int
    text: str


def _lines(text: str, start: int = 0) -> Iterator[_Line]:
    first = text.count("\n", 0, start) + 1
    for number, found in enumerate(re.compile(r"^.*", re.MULTILINE).finditer(text, start), first):
        line = found[0].strip(" ")
        if not line.isascii():
            # No-break spaces, full-width digits and the two signs for micro become plain ones.
            line = unicodedata.normalize("NFKC", line)
        if "[" in line or "]" in line:
            line = re.sub(r"^(?:(?:array\(|tensor\()?\[)? *([-+\d.,eE ]*+)(?:\]\)?)?$", r"\1", line)
        if not _BLANK.match(line):
            yield _Line(number, line)


def _each_token(line: str, glues_times: bool = False) -> Iterator[str]:
    """Split at spaces, but for those before a unit."""
    cell = ""
    for found in re.finditer(r'"([^"]*)"|\S+', line):
        word = found[0].strip(",'") if found[1] is None else found[1]
        if cell and (cell[-1].isdigit() or word[:1] in "([" or (glues_times and scale(word, "s"))) and is_unit(word):
            cell += f" {word}"
        elif word:
            yield from [cell] * bool(cell)
            cell = word
    yield from [cell] * bool(cell)


def _tokens(line: str, glues_times: bool = False) -> list[str]:
    return list(islice(_each_token(line, glues_times), MOST_COLUMNS + 1))


def _cells(line: str, separator: str) -> list[str]:
    line = line.lstrip("# ") if _COMMENT.match(line) else line
    if separator in " \n":
        return _tokens(line) if separator == " " else [line.strip(" \t\"'")]
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
    return _trimmed([cell.strip(" \t'") for cell in cells])


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _loose(line: str) -> list[str]:
    """Split at every separator at once."""
    return _tokens(re.sub('[\t;|,"]', " ", line[:_HEAD_LETTERS]))


def _holds_values(line: str) -> bool:
    cells = _loose(line)
    return not _COMMENT.match(line) and any(map(is_value, cells)) and not STATISTIC.fullmatch(cells[0])


def _sniffed(line: str, above: str = "") -> str:
    """The separator that a row shares with the header above it, or else its own."""
    sniffer = csv.Sniffer()
    # A comma beside another separator is a decimal one.
    sniffer.preferred = list(_SEPARATORS)
    # The sniffer would count what is inside quotes, and take an apostrophe for one.
    bare = [re.sub('"[^"]*"|[\'"]', "x", each[: 16 * _HEAD_LETTERS])[:_HEAD_LETTERS] for each in (above, line)]
    for sample in ("\n".join(bare), bare[1]):
        with suppress(csv.Error):
            return sniffer.sniff(sample, _SEPARATORS).delimiter
    return " "


def _are_numbered(lines: list[_Line], separator: str) -> bool:
    starts = [line.text.partition(separator)[0].strip('"') * (separator in line.text) for line in lines]
    if len(lines) < 2 or not all(each.isdecimal() and len(each) < 10 for each in starts):
        return False
    return int(starts[0]) < 2 and all(int(one) + 1 == int(after) for one, after in pairwise(starts))


def _list_separator(rows: list[_Line], typical: str, above: str) -> str:
    """Commas and spaces can also stand inside a number, which a sniffer cannot know."""
    typical = typical[:_HEAD_LETTERS]
    tokens, number = _tokens(typical), split_number(typical.strip('"')) if is_value(typical.strip('"')) else None
    if "," in typical and len(names := _cells(above, ",")) > 1:
        is_one_heading = re.search("(?i)latenc|duration|power", names[0]) and len(names) == 2 and is_unit(names[1])
        return "\n" if is_one_heading and number and not _are_numbered(rows, ",") else ","
    is_one = number is not None and bool(number[1] or (above and len(_tokens(above, True)) == 1))
    if len(tokens) > 1 and all(split_number(each) and is_value(each) for each in tokens):
        return "\n" if is_one and not _are_numbered(rows, " ") else " "
    if above and len(tokens) > 1 and ", " not in typical and all(split_number(each) for each in tokens if "," in each):
        return " "
    if number is None or ("," in typical and not (above or number[1])):
        return "," if "," in typical else " "
    if len(rows) == 1 and typical.count(",") > 1:
        return ","
    if not _are_numbered(rows, ","):
        return "\n"
    if len(rows) < 3 or above:
        raise InputError(
            f"the comma in '{typical}' could be decimal or follow a row number; write decimal points, or a heading "
            "for each column"
        )
    return ","


def _after_prose(head: list[_Line], rows: list[_Line]) -> list[_Line]:
    """A program's remarks, such as "L2 512 KiB", can outnumber the rows of the wide table that follows them."""
    for header, row in pairwise(head):
        if header not in rows and (commas := header.text.count(",")) > 0:
            earlier = [_loose(line.text) for line in rows if line.number < header.number]
            is_prose = 2 * sum(all(map(is_value, cells)) for cells in earlier) < len(earlier)
            if is_prose and row in rows and 4 <= commas <= row.text.count(","):
                return rows[len(earlier) :]
            if not earlier:
                break
    return rows


def _dialect(head: list[_Line]) -> tuple[str, _Line]:
    """The separator, and a typical row. Titles and footers may hold numbers too, but hardly most lines."""
    rows = [line for line in head if _holds_values(line.text)]
    if not rows:
        return _sniffed(head[-1].text), head[-1]
    rows = _after_prose(head, rows)
    earlier = (line for line in reversed(head) if line.number < rows[len(rows) // 2].number)
    start, above = next((each for each in earlier if not _COMMENT.match(each.text) and each not in rows), (0, ""))
    rows = [line for line in rows if line.number > start]
    voters = {line: _sniffed(line.text, above) for line in rows[len(rows) // 8 :: len(rows) // 16 + 1]}
    votes = Counter(voters.values())
    separator = max(votes, key=lambda each: (votes[each], each != " "))
    agreeing = [line for line in voters if voters[line] == separator]
    typical = agreeing[len(agreeing) // 2]
    return _list_separator(rows, typical.text, above) if separator in ", " else separator, typical


def _is_units_row(cells: list[str]) -> bool:
    units = sum(cell == "-" or is_unit(cell) for cell in cells if cell)
    return 2 * units > sum(map(bool, cells)) and not any(map(is_value, cells))


class _Layout(NamedTuple):
    header: list[str]
    """Empty if there is none."""
    units: list[str]
    title: str
    first_row: int


def _layout(head: list[_Line], separator: str, typical: _Line) -> _Layout:
    pattern = _cells(typical.text, separator)
    numeric = [at for at, cell in enumerate(pattern) if is_value(cell)]
    lines = [(line, _cells(line.text, separator)) for line in head if line.number <= typical.number]

    def is_row(line: _Line, cells: list[str], may_be_damaged: bool = False) -> bool:
        found = [at < len(cells) and (is_value(cells[at]) or bool(_FAILED.fullmatch(cells[at]))) for at in numeric]
        lines_up = len(cells) + 1 >= len(pattern) and (numeric[0] > 0 or found[0])
        is_like = any(found) and lines_up if may_be_damaged else all(found)
        return not _COMMENT.match(line.text) and (is_like or all(map(is_value, _loose(line.text))))

    def as_header(line: _Line, cells: list[str]) -> list[str]:
        if separator == " " and len(cells) != len(pattern):
            cells = _cells(line.text, ",") if "," in line.text else _tokens(line.text.lstrip("# "), True)
        # R and pandas give the row numbers no heading.
        if len(cells) + 1 == len(pattern) and (separator != "," or typical.text.startswith('"')):
            following = [each for each in head if each.number > line.number][:2]
            cells = [""] * _are_numbered(following, separator) + cells
        # Some of many headings may be numbers, such as years.
        values = [at for at in numeric if at < len(cells) and (is_value(cells[at]) or _FAILED.fullmatch(cells[at]))]
        is_text = not values or (values[0] != numeric[0] and 3 * len(values) <= len(numeric))
        fills = all(at < len(cells) and cells[at] for at in numeric if at) and len(cells) >= len(pattern) - 1
        return cells if is_text and fills and (separator != " " or len(cells) == len(pattern)) else []

    if not numeric:
        line, cells = next(each for each in lines if len(each[1]) >= len(pattern))
        return _Layout(cells, [], "", line.number + 1)
    first = next((at for at, each in enumerate(lines) if is_row(*each)), len(lines) - 1)
    headers = {at: cells for at, each in enumerate(lines[:-1]) if (cells := as_header(*each))}
    above = [at for at in headers if at < first]
    # NumPy and dmon write their headers as comments. Notes such as "batch,32" can look like rows above the header.
    choices = [at for at in above if not _COMMENT.match(lines[at][0].text)] or above
    choices = choices or list(headers)[: len(pattern) > 1]
    if choices:
        at = choices[-1]
        # Under the header, a row of units or one with text for its numbers looks like another.
        if at - 1 in choices and _is_units_row(headers[at]):
            at -= 1
        elif len(pattern) > 1:
            at = max(choices, key=lambda k: (any(_MEASURE.search("".join(headers[k][n : n + 1])) for n in numeric), k))
        units = lines[at + 1][1] if _is_units_row(lines[at + 1][1]) else []
        return _Layout(headers[at], units, "", lines[at + bool(units)][0].number + 1)
    first = next((at for at, each in enumerate(lines) if is_row(*each, may_be_damaged=True)), first)
    line, cells = lines[first - 1] if first else (_Line(0, ""), [])
    # A header that is too narrow for its rows tells of commas inside numbers.
    is_header = separator == "," and len(cells) > 1 and not _COMMENT.match(line.text)
    return _Layout(cells if is_header else [], [], line.text, lines[first][0].number)


def _rows(lines: Iterable[_Line], table: Table) -> Iterator[tuple[int, list[str]]]:
    if table.separator in " \n":
        yield from ((number, _cells(text, table.separator)) for number, text in lines)
        return
    numbers: list[int] = []

    def texts() -> Iterator[str]:
        for number, text in lines:
            numbers.append(number)
            yield text + "\n"

    try:
        for cells in csv.reader(texts(), delimiter=table.separator, skipinitialspace=True, strict=True):
            yield numbers[0], cells
            numbers.clear()
    except csv.Error as error:
        if len(numbers) > 1 or "end of data" not in str(error):
            raise InputError(
                f"line {numbers[0]}: its quotes are not paired, or a cell is too long ({error})"
            ) from error
        table.is_cut = True


def _list_cells(line: str, separator: str) -> Iterator[str]:
    """One at a time, as a line can hold a million."""
    if separator == " ":
        return _each_token(line)
    cells = (found[0].strip(" \t\"'") for found in re.finditer(f'(?:"[^"]*"|[^{separator}])++', line))
    return filter(None, cells)


def _fill(table: Table, lines: Iterable[_Line], header: list[str], width: int, may_have_totals: bool) -> None:
    columns, follows_total = table.columns, False
    repeated = [cell for cell in header if cell][:1]
    for row, written in _rows((line for line in lines if not _COMMENT.match(line.text)), table):
        cells = [cell.strip(" \t'") for cell in written]
        label = cells[0] or next(filter(None, cells), "") if cells else ""
        # Only among other statistics is 25% a quartile, or P100 no GPU.
        is_percentile = follows_total and re.fullmatch(r".*%|P\d+", label)
        follows_total = may_have_totals and bool(is_percentile or STATISTIC.fullmatch(label))
        table.totals += follows_total
        if follows_total or (label in repeated and list(filter(None, cells)) == list(filter(None, header))):
            continue
        if label in repeated and not any(map(is_value, cells)):
            raise InputError(f"line {row} starts another table, with other headings; give each a file of its own")
        if len(cells) < width:
            table.short_rows.append(row)
        elif len(cells) > width and len(_trimmed(cells)) > width:
            table.long_rows.append(row)
        if len(cells) > len(columns):
            if len(cells) > MOST_COLUMNS:
                raise InputError(f"line {row} has more than {MOST_COLUMNS:,} cells, which is the limit")
            columns += [Column("") for _ in range(len(columns), len(cells))]
        for at, cell in enumerate(cells):
            if cell:
                columns[at].add(row, cell)


def parse_delimited(text: str, header_at: int | None = None, reads_lists: bool = False) -> Table:
    """`header_at` is where the header starts in a program's output, which has no totals.

    See `parse_table` for `reads_lists`.
    """
    lines = _lines(text, header_at or 0)
    if not (head := list(islice(lines, _HEAD_LINES))):
        return Table([], "\n", has_header=False)
    if header_at is None:
        separator, typical = _dialect(head)
        header, units, title, first_row = _layout(head, separator, typical)
    else:
        separator, typical = _sniffed(head[0].text), head[0]
        header, units, title, first_row = _cells(typical.text, separator), [], "", typical.number + 1
    named = {at: f" [{unit.strip('()[]')}]" for at, unit in enumerate(units) if is_unit(unit)}
    columns = [Column(heading + named.get(at, "")) for at, heading in enumerate(header[:MOST_COLUMNS])]
    table = Table(columns or [Column("")], separator, bool(header), title)
    above = (line.text for line in head if line.number < first_row)
    table.preamble = [line for line in above if not (header and all(cell in line for cell in header))]
    body = [line for line in head if line.number >= first_row]
    data = [line for line in body if not (_COMMENT.match(line.text) or STATISTIC.fullmatch(line.text))]
    if reads_lists and len(data) == 1 and len(header) < 2:
        for cell in _list_cells(data[0].text, separator):
            table.columns[0].add(data[0].number, cell)
    else:
        _fill(table, chain(body, lines), header, len(header or _cells(typical.text, separator)), header_at is None)
    return table
