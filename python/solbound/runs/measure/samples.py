"""Latency samples from a file. What could be read in two ways is refused."""

import heapq
import re
from collections.abc import Iterable
from itertools import islice, pairwise
from pathlib import Path

from solbound.errors import InputError, naming, read_text
from solbound.runs.measure.benchmark_tools import tool_times
from solbound.support import progress
from solbound.support.table import Column, Table, parse_table
from solbound.support.table.cells import has_other_unit, heading_unit, scale, split_number, words
from solbound.support.table.columns import COUNTER
from solbound.support.table.delimited import STATISTIC

_MOST_BYTES = 2**26
# Each is matched against a heading's words but for its unit, joined by spaces.
_POSITION = re.compile(r".*\b(timestamp|ts|date|datetime)\b.*|((t|time) )?(start|begin|end|stop|finish)( time| at)?")
_LATENCY = re.compile(r"((end to end|e2e|total) )?latenc(y|ies)")
_DURATION = re.compile(r".*\b(latency|latencies|duration|durations)\b.*")
_TIME = re.compile(r".*\b(elapsed|time|times|timings)\b.*")
_CLOCK = re.compile(r"((t|time|elapsed|wall|clock|uptime) ?)*|.*\b(start|end)")
_NO_SAMPLES = re.compile(r".*\b(warm ?up|std|stddev|stdev|variance|jitter|timeout|shapes?|dims)\b.*")
_PER_PART = re.compile(r"\bper (\w+ )?(tok|token|image|img|sample|item|element)\b|\bper \d+ \w+")
_BENCHMARK = r"(model|benchmark|variant|backend|config|configuration|implementation|impl|command|precision)( name)?"
# The headers that Google Benchmark, pytest-benchmark, hyperfine and llama-bench print for people.
_PRINTED = re.compile(r"Benchmark +Time +CPU +Iterations|Name \(time in |\| Command \| Mean \[|\| +test \| +t/s \|")
_SUMMARY = "it is a summary, with statistics in place of samples; give the times themselves, or one as --measured TIME"


class Samples(list[float]):
    """In seconds."""

    def __init__(self, seconds: Iterable[float], notes: list[str]) -> None:
        super().__init__(seconds)
        self.notes = notes
        """Which column and unit were taken."""


def _name(table: Table, column: Column) -> str:
    return " ".join(word for word in table.key_words(column) if not scale(word, "s"))


def _steps(column: Column) -> list[float]:
    """From each value to the next. Marks for thousands only stretch them."""
    values = [float(re.sub(r"[.,](?=.*[.,])", "", digits).replace(",", ".")) for digits, _ in column.numbers()]
    return [after - one for one, after in pairwise(values)]


def _is_position(table: Table, column: Column) -> bool:
    """Whether it counts the rows, or holds a clock's readings since 1970."""
    name = _name(table, column)
    if _POSITION.fullmatch(name) or (COUNTER.fullmatch(name) and not column.states_unit("s")):
        return True
    steps = [] if column.states_unit("s") and not _CLOCK.fullmatch(name) else _steps(column)
    is_named = _DURATION.match(name) or (_TIME.match(name) and not _CLOCK.fullmatch(name))
    counts = set(steps) == {1} and not (is_named or column.states_unit("s"))
    return counts or (min(steps, default=-1) >= 0 and bool(re.match(r"1\d{9}", column.head()[0])))


def _likely_column(table: Table) -> Column:
    numeric = [each for each in table.columns if each.numbers()]
    numeric = [each for each in numeric if each.arrays] or numeric
    if not numeric:
        raise InputError('it has no times; write one on each line, like "3.2 ms"')
    if len(table.columns) == 1 or (len(numeric) == 1 and _TIME.match(_name(table, numeric[0]))):
        return numeric[0]
    left = [each for each in numeric if not _is_position(table, each)]
    names = {each: _name(table, each) for each in left if not has_other_unit(each.heading, "s")}
    times = [
        each for each, name in names.items() if each.states_unit("s") or _DURATION.match(name) or _TIME.match(name)
    ]
    # A "time" that only rises may be a clock.
    rises = {
        each: len(steps) for each in times if _CLOCK.fullmatch(names[each]) and min(steps := _steps(each) or [0]) > 0
    }
    has_duration = any(_DURATION.match(names[each]) for each in times)
    others = [each for each in times if rises.get(each, 0) < (1 if has_duration else 4 if len(times) == 1 else 20)]
    for found in (left, [each for each in times if _LATENCY.fullmatch(names[each])], others):
        if len(found) == 1 and not _NO_SAMPLES.match(_name(table, found[0])):
            return found[0]
    may_be_decimal = table.separator == "," and not table.has_header and len(table.columns) == 2
    choices = others if len(others) > 1 else [each for each in table.columns if each.numbers()]
    raise InputError(
        f"{'several columns could hold' if len(left) > 1 else 'no column seems to hold'} the times; give --column with "
        f"one of {table.listed(choices)}, or `all` if every value is a time"
        + ". If the commas are decimal, add a heading such as latency_ms"
        * may_be_decimal
    )


def find_column(table: Table, name: str) -> Column:
    if name == "all":
        heading = " ".join([table.title, *(each.heading for each in table.columns)]).strip()
        return Column(heading, heapq.merge(*table.columns, key=lambda cell: cell[0]))
    if not name:
        column = _likely_column(table)
        if len(column.arrays) > 1:
            choices = ", ".join(column.arrays)
            raise InputError(f"it has several arrays; give --column one, like {choices}, or {column.heading} for all")
        return column
    return table.chosen(name)


def _as_list(table: Table) -> None:
    """A lone row, which may start with its heading."""
    (column,) = table.columns
    if len(column) < 2 or column.rows[0] != column.rows[-1] or not table.separator:
        return
    first, *rest = column.head()
    if len(rest) == 1 and table.separator == "," and first.isdecimal() and split_number(f"{first},{rest[0]}"):
        raise InputError(f"'{first},{rest[0]}' could be one time or two; write a decimal point, or a time on each line")
    if not split_number(first):
        cells = iter(column)
        table.columns = [Column(f"{column.heading} {next(cells)[1]}".strip(), cells)]


def _is_summary(table: Table) -> bool:
    if table.totals and not any(map(Column.numbers, table.columns)):
        return True
    for column in table.columns:
        cells = column.head()
        labels = {cell for cell in cells if STATISTIC.fullmatch(cell)}
        is_labelled = column is table.columns[0] and len(set(cells)) == len(cells) < table.totals
        if re.fullmatch(r"(?i)stat|statistic|percentile|quantile", column.heading) or 2 * len(labels) > len(cells) > 1:
            return True
        # Statistics whose names are not known, such as iqr, among those that were left out.
        if is_labelled and cells and all(cell.replace("_", "").isalpha() for cell in cells):
            return True
    return False


def _one_benchmark(table: Table, name: str) -> tuple[Column, str]:
    """The times and their origin. Rows of several models are only pooled if `name` is that of their column."""
    for labels in table.labels(Column(""), _BENCHMARK):
        names = dict.fromkeys(cell for _, cell in labels)
        if len(names) > 1 and (not name or name in names):
            column = find_column(table, "")
            if not name:
                choices = ", ".join(f"'{each}'" for each in islice(names, 20))
                raise InputError(
                    f"its rows differ in '{labels.heading}'; "
                    f"give --column one of {choices}, or '{column.heading}' for all"
                )
            rows = {row for row, cell in labels if cell == name}
            return Column(column.heading, (each for each in column if each[0] in rows)), f", of '{name}'"
    return find_column(table, name), ""


def column_seconds(table: Table, column: Column, unit: str = "") -> Iterable[tuple[int, float]]:
    """By row. `unit` is for values with none of their own or in their heading."""
    if unit and not scale(unit, "s"):
        raise InputError(f"--unit takes ns, us, ms or s, not '{unit}'")
    named = heading_unit(column.heading, "s")
    if named and unit and scale(named, "s") != scale(unit, "s"):
        raise InputError(f"--unit {unit} contradicts the heading '{column.heading}'")
    if has_other_unit(column.heading, "s") and not column.states_unit("s"):
        raise InputError(f"'{column.heading}' has no unit of time that can be used; convert it to ns, us, ms or s")
    for row, cell, seconds in table.values(column, "s", scale(named or unit, "s")):
        if seconds is None or seconds <= 0:
            number = split_number(cell)
            if number and not (number[1] or named or unit):
                fault = "has no unit; give --unit ns, us, ms or s, or add a heading such as latency_ms"
            else:
                fault = 'is not a time like "3.2 ms"' if seconds is None else "is not a finite time greater than zero"
            raise InputError(f"{table.place(row)}: '{cell[:80]}' {fault}")
        yield row, seconds


def units_of(column: Column, unit: str) -> str:
    """Those that `column_seconds` takes."""
    return " and ".join(sorted({own or heading_unit(column.heading, "s") or unit for _, own in column.numbers()}))


def _samples(table: Table, name: str, unit: str) -> Samples:
    table.refuse_long_rows()
    if found := tool_times(table, name):
        column, origin = found.column, f", {found.origin}"
    else:
        if len(table.columns) == 1:
            _as_list(table)
            table.columns[0].heading = table.columns[0].heading or table.title
        if _is_summary(table):
            raise InputError(_SUMMARY)
        column, origin = _one_benchmark(table, name)
    place = f"'{column.heading}'" if column.heading else "the file"
    if not column.heading and len(table.columns) > 1 and column in table.columns:
        place = f"column {table.columns.index(column) + 1}"
    column.heading = column.heading or table.title * (not name)
    if not name and (part := _PER_PART.search(" ".join(words(column.heading)))):
        raise InputError(
            f"'{column.heading}' is a time {part[0]}; if that is a whole call of the model, name it with --column"
        )
    column = table.with_units(table.without_footer(column), "s", "time")
    if found and not column.states_unit("s"):
        column.heading += " (s)"
    samples = Samples((seconds for _, seconds in column_seconds(table, column, unit)), table.notes)
    if not samples:
        raise InputError(f"the column {place} is empty")
    samples.notes.insert(0, f"The samples are those in {place}{origin}, in {units_of(column, unit)}.")
    if table.totals:
        samples.notes.append("Rows labelled as a total, a mean or the like were left out.")
    if table.is_cut:
        samples.notes.append("The file is cut off; its last row was left out.")
    return samples


def read_table(path: Path, column: str = "") -> Table:
    """A file of times."""
    text = read_text(path, _MOST_BYTES)
    with naming(path):
        if not column and _PRINTED.search(text, 0, 2**14):
            raise InputError("it is a benchmark's printed summary; have the tool export JSON, which holds the times")
        return parse_table(text, column, reads_lists=column in ("", "all"))


@progress.stage("reading the samples")
def read_samples(path: Path, column: str | None = None, unit: str | None = None) -> Samples:
    """`column` is a heading, a path in JSON, a benchmark's name, a number from 1, or "all"."""
    table = read_table(path, column or "")
    with naming(path):
        return _samples(table, column or "", unit or "")
