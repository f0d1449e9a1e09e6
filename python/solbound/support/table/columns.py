"""A table as its columns, whatever file it came from."""

import math
import re
from array import array
from bisect import bisect
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from solbound.errors import InputError
from solbound.support.table.cells import heading_unit, is_value, scale, shown_mark, split_number, to_float, words

MOST_COLUMNS = 2**16
COUNTER = re.compile(r"step|run|iter|iteration|index|id")
_MOST_TOTALS = 20
# "0,1" under such a heading is a list, and "2.1" a version, whatever the file's decimal mark.
_NO_QUANTITY = re.compile(
    r".*\b(shapes?|dims|grid|block|strides?|ids?|indices|gpus|cpus|devices|cores|ranks|version|driver|cuda|cc|notes?)"
)


class Column:
    """The cells that are not empty, each with its row. They are packed, since a string takes 50 bytes or more."""

    def __init__(self, heading: str, cells: Iterable[tuple[int, str]] = ()) -> None:
        self.heading = heading
        self.rows = array("I")
        self.arrays: list[str] = []
        """In JSON, the paths of the first few arrays that the cells are from."""
        self._packed = bytearray()
        for row, cell in cells:
            self.add(row, cell)

    def add(self, row: int, cell: str) -> None:
        self.rows.append(row)
        self._packed += cell.encode(errors="replace")
        self._packed.append(0xFF)  # No UTF-8 text has this byte.

    def __iter__(self) -> Iterator[tuple[int, str]]:
        return zip(
            self.rows, (found[1].decode() for found in re.finditer(b"([^\xff]*)\xff", self._packed)), strict=True
        )

    def __len__(self) -> int:
        return len(self.rows)

    def head(self) -> list[str]:
        """Enough cells to tell what the column holds."""
        return [cell for _, cell in islice(self, 1000)]

    def numbers(self) -> list[tuple[str, str]]:
        """The digits and the unit of those cells that are numbers."""
        return list(filter(None, map(split_number, self.head())))

    def states_unit(self, base: str) -> bool:
        return bool(heading_unit(self.heading, base)) or any(scale(unit, base) for _, unit in self.numbers())

    def marked_numbers(self) -> Iterator[str]:
        """The digits of those with a point or a comma."""
        if b"." in self._packed or b"," in self._packed:
            numbers = filter(None, (split_number(cell) for _, cell in self))
            yield from (digits for digits, _ in numbers if "." in digits or "," in digits)

    def shown_mark(self) -> str | None:
        return next(filter(None, map(shown_mark, self.marked_numbers())), None)


@dataclass
class Table:
    """A row is a line of the file, or in JSON a position in the outermost array, from 1."""

    columns: list[Column]
    separator: str = ""
    """A space stands for any run of spaces, and a line end for a single column. Empty for JSON."""
    has_header: bool = True
    title: str = ""
    """The line above rows that have no header."""
    preamble: list[str] = field(default_factory=list)
    """All the lines above the rows, but for the header."""
    short_rows: "array[int]" = field(default_factory=lambda: array("I"))
    long_rows: "array[int]" = field(default_factory=lambda: array("I"))
    """Those with fewer cells than the header, and with more."""
    totals: int = 0
    """The number of rows that were left out, being labelled as a total, a mean or the like."""
    is_cut: bool = False
    """The file ends inside quotes, and its last row was left out."""
    notes: list[str] = field(default_factory=list)

    def get(self, heading: str) -> Column:
        """Empty if there is none."""
        return next((each for each in self.columns if each.heading.lower() == heading.lower()), Column(""))

    def key_words(self, column: Column) -> list[str]:
        """Those of its heading, or in JSON of the last key in its path."""
        return words(column.heading if self.separator else column.heading.rpartition(".")[2])

    def place(self, row: int) -> str:
        return f"line {row}" if self.separator else f"entry {row}"

    def named(self, name: str) -> Column | None:
        """By its heading in any spelling, or in JSON by its path or the end of that."""
        path = words(re.sub(r"(^|[.\[])\d+(?=[.\]]|$)", " ", name) if not self.separator else name)
        for test in (
            lambda heading: heading == name,
            lambda heading: path and words(heading) == path,
            lambda heading: not self.separator and words(heading.rpartition(".")[2]) == words(name),
        ):
            found = [each for each in self.columns if each.heading and test(each.heading)]
            if len(found) > 1:
                raise InputError(f"several columns go by '{name}'; give the number or the whole path of one")
            if found:
                return found[0]
        return None

    def chosen(self, name: str) -> Column:
        """The one that the user asked for, by its name or its number from 1."""
        if (named := self.named(name)) is not None:
            return named
        if name.isdecimal() and len(name) < 9 and 0 < int(name) <= len(self.columns):
            return self.columns[int(name) - 1]
        raise InputError(f"it has no column '{name}'; give one of {self.listed(self.columns)}")

    def listed(self, columns: list[Column]) -> str:
        """As `chosen` takes them."""
        return ", ".join(f"'{c.heading}'" if c.heading else str(self.columns.index(c) + 1) for c in columns[:20])

    def labels(self, column: Column, pattern: str) -> list[Column]:
        """The columns of text that qualify `column`, by their key words. In JSON they are in its object, or on top."""
        parents = ("", column.heading.rpartition(".")[0])
        return [
            each
            for each in self.columns
            if (self.separator or each.heading.rpartition(".")[0] in parents)
            and re.fullmatch(pattern, " ".join(self.key_words(each)))
            and not all(map(str.isdecimal, each.head()))
        ]

    def with_units(self, column: Column, base: str, quantity: str) -> Column:
        """A column such as "unit" or "time_unit" gives each row's unit, or in JSON that of all."""
        found = self.labels(column, rf"({quantity} \D*)?units?")
        if not found or column.states_unit(base):
            return column
        if len(distinct := {unit for _, unit in found[0]}) > 1:
            units = dict(found[0])
            return Column(column.heading, ((row, f"{cell} {units.get(row, '')}".strip()) for row, cell in column))
        if not scale(unit := distinct.pop(), base):
            raise InputError(f"its unit is '{unit[:40]}', which is not one of {quantity}")
        column.heading += f" ({unit})"
        return column

    def without_footer(self, column: Column) -> Column:
        """Where each row has a number or a time in its first column, those after the last are totals by any name."""
        for key in self.columns if self.separator else ():
            if key is column or not (key is self.columns[0] or COUNTER.fullmatch(" ".join(words(key.heading)))):
                continue
            last = max((row for row, cell in deque(key, _MOST_TOTALS + 1) if is_value(cell)), default=0)
            keyed, kept = bisect(key.rows, last), bisect(column.rows, last)
            if 1 < kept <= keyed and 0 < len(column) - kept <= _MOST_TOTALS and all(map(is_value, key.head()[:keyed])):
                self.totals += len(column) - kept
                return Column(column.heading, islice(column, kept))
        return column

    def refuse_long_rows(self) -> None:
        if self.has_header and self.long_rows:
            raise InputError(
                f"line {self.long_rows[0]}: it has more cells than the header; put a number with a comma in quotes"
            )

    def decimal_mark(self, column: Column) -> str:
        """What the column shows, or else the rest of the file, or else its separator."""
        own, doubtful = column.shown_mark(), next(column.marked_numbers(), None)
        if own or doubtful is None:
            return own or "."
        has_comma = any("," in digits for digits in column.marked_numbers())
        if not self.separator and not has_comma:
            return "."
        others = (each for each in self.columns if not _NO_QUANTITY.fullmatch(" ".join(self.key_words(each))))
        shown = {mark for each in others if (mark := each.shown_mark())}
        # Spreadsheets write semicolons just where the comma is decimal.
        if has_comma and self.separator == ";":
            shown.add(",")
        # Between commas, "0,1" is as likely a list as a fraction, which is too little to make 1.250 over a thousand.
        if len(shown) == 1 and (has_comma or self.separator != "," or shown == {"."}):
            if (mark := shown.pop()) not in doubtful:
                self.notes.append(f"The mark in '{doubtful}' is taken to separate thousands, from the other columns.")
            return mark
        # 950 beside 1.250 is hardly a thousand times as much.
        has_hundreds = self.separator != "," and any(re.fullmatch(r"\d{3}", cell) for cell in column.head())
        if shown or has_comma or has_hundreds:
            under = f" under '{column.heading}'" if column.heading else ""
            raise InputError(
                f"the {'comma' if ',' in doubtful else 'point'} in '{doubtful}'{under} could mean decimals or "
                "thousands; save the numbers without thousands separators, or with two decimals"
            )
        if self.separator == ";":
            self.notes.append(f"The point in '{doubtful}' is taken as a decimal point.")
        return "."

    def values(self, column: Column, base: str, factor: float | None) -> Iterator[tuple[int, str, float | None]]:
        """Each row and cell, with its value in the `base` unit or None. `factor` is for cells without a unit."""
        mark = self.decimal_mark(column)
        is_plain = re.compile(r"\d+(?:\.\d+)?(?:e-\d+)?" if mark == "." else r"\d+").fullmatch
        for row, cell in column:
            value = math.nan
            if factor and is_plain(cell):
                value = float(cell) * factor
            elif (number := split_number(cell)) and (own := scale(number[1], base) if number[1] else factor):
                try:
                    value = to_float(number[0], mark) * own
                except InputError as error:
                    raise InputError(f"{self.place(row)}: {error}") from error
            yield row, cell, value if math.isfinite(value) else None
