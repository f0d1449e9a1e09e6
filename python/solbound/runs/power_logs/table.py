"""Power logs that are tables: nvidia-smi's queries and dmon, and other loggers' CSV."""

import re
from collections import defaultdict
from itertools import pairwise

from solbound._core import PowerLog, PowerSample, PowerSeries
from solbound.errors import InputError
from solbound.support.table import Column, Table
from solbound.support.table.cells import has_other_unit, heading_unit, scale, split_number, words

_WATTS = r"[\d.,]+ ?[mk]?W"
_MOST_DEVICES = 64

# Each is matched against a heading's words, joined by spaces. A unit of power counts as the word "power".
_POWER = re.compile(r"(?!.*\b(limit|cap|management|brake|mode|state|max|min|factor|per power)\b).*\b(power|pwr)\b")
_WHOLE = re.compile(
    r"(power ?)+(in\b|$)|(?!.*\b(cpu|gpu|soc|mem\w*)\b).*\b(total|tot|board|system|wall|input|vin|(?<!power )in)\b"
)
_TIME = re.compile(r"(t|ts|time|timestamp|datetime|date time|elapsed|seconds)\b")
_DEVICE = re.compile(
    r"((gpu|device|card|accelerator)( (id|index|name|number|uuid))?|index|uuid|(pci|gpu) bus id|bdf|serial|rank)$"
)
_UTILISATION = re.compile(r"(utilization gpu|gpu (util\w*|pct|percent|use)|sm)\b(?! clock)")
_CLOCK = re.compile(r"(clocks (current )?(sm|gr|graphics)|(gpu|sm) (freq\w*|clock)|pclk)\b")
_HEAT = re.compile(r"(temperature gpu|gpu temp\w*|gtemp|temp)( c)?$")
_REASONS = re.compile(r"clocks (throttle|event) reasons active")
# Columns for one reason each, with NVML's bit for it. dmon's hold a share of time.
_REASON_BITS = {
    re.compile(r".* reasons sw power cap|pviol"): 0x4,
    re.compile(r".* reasons hw slowdown"): 0x8,
    re.compile(r".* reasons sw thermal slowdown|tviol"): 0x20,
    re.compile(r".* reasons hw thermal slowdown"): 0x40,
    re.compile(r".* reasons hw power brake slowdown"): 0x80,
}


def _find(table: Table, pattern: re.Pattern[str]) -> list[Column]:
    def name(column: Column) -> str:
        bare = (word.rstrip("0123456789") for word in table.key_words(column))
        return " ".join("power" if scale(word, "W") else word for word in bare if word.isalpha())

    return [column for column in table.columns if pattern.match(name(column))]


def _first(table: Table, pattern: re.Pattern[str]) -> Column:
    return next(iter(_find(table, pattern)), Column(""))


def _values(table: Table, column: Column, base: str, usual: float) -> dict[int, float]:
    """By row. A value's own unit comes before its heading's, and that before the `usual` factor."""
    factor = scale(heading_unit(column.heading, base) or "", base) or usual
    return {row: value for row, _, value in table.values(column, base, factor) if value is not None}


def _period(cells: list[str]) -> int:
    """The number of names, if they come in turn again and again. Otherwise 0."""
    count = len(set(cells))
    return count if count < len(cells) and count <= _MOST_DEVICES and cells[count:] == cells[:-count] else 0


def _guess_headings(table: Table) -> None:
    """For nvidia-smi's noheader, which prints watts, and nothing else, with two decimals."""

    def holding(pattern: str) -> list[Column]:
        found = [each for each in table.columns if any(re.fullmatch(pattern, cell) for cell in each.head()[:64])]
        # A limit or a memory clock seldom changes.
        return sorted(found, key=lambda each: len({cell for _, cell in each}) == 1)

    def counts_up(cells: list[str]) -> bool:
        return _period(cells) > 1 and cells[: _period(cells)] == [str(at) for at in range(_period(cells))]

    guesses = {
        "timestamp": holding(r"\d{4}[-/]\d\d[-/]\d\d[ T]\d\d:.*"),
        "index": holding(r"GPU-[-\w]+|\w+:\w\w:\w\w\.\d") or [each for each in table.columns if counts_up(each.head())],
        "power.draw [W]": holding(_WATTS) or holding(r"\d+[.,]\d\d"),
        "utilization.gpu": sorted(holding(r"\d+ ?%"), key=table.columns.index),
        "clocks.sm": holding(r"\d+ ?MHz"),
        "clocks_event_reasons.active": holding(r"0x[0-9A-Fa-f]{16}"),
    }
    for heading, found in guesses.items():
        if found:
            found[0].heading = heading


def log_format(table: Table) -> str | None:
    """None if it is not surely a power log. The columns of nvidia-smi's noheader get their headings."""
    cells = [cell for column in table.columns for cell in column.head()[:64]]
    if not table.has_header:
        is_dated = len(table.columns) > 2 and any(re.match(r"\d{4}/\d\d/\d\d ", cell) for cell in cells)
        if is_dated or any(re.fullmatch(_WATTS, cell) for cell in cells):
            _guess_headings(table)
    if not _find(table, _POWER):
        return None
    if any("power.draw" in column.heading for column in table.columns):
        return "nvidia-smi"
    if {"pwr", "gpu"} <= {column.heading.partition(" ")[0] for column in table.columns}:
        for column in _find(table, _POWER):
            column.heading = "pwr [W]" if column.heading == "pwr" else column.heading
        return "nvidia-smi dmon"
    return "CSV" if table.separator else "JSON"


def has_readings(table: Table) -> bool:
    return any(column.numbers() for column in _find(table, _POWER))


def _time_of_day(cell: str) -> float | None:
    """Dates are spelled in many ways, and are not needed: a step backwards at midnight counts as a usual one."""
    found = re.search(r"(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)", cell)
    return int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3].replace(",", ".")) if found else None


def _times(table: Table) -> dict[int, float]:
    column = _first(table, _TIME)
    if any(":" in cell for cell in column.head()):
        return {row: time for row, cell in column if (time := _time_of_day(cell)) is not None}
    if "min" in words(column.heading) and not column.states_unit("s"):
        return _values(table, column, "s", 60)
    if has_other_unit(column.heading, "s"):
        raise InputError(f"'{column.heading}' has no unit of time that can be used; convert it to seconds")
    times = _values(table, column, "s", 1)
    if not times or column.states_unit("s"):
        return times
    least, most = min(times.values()), max(times.values())
    # A spreadsheet counts days since 1900, and a clock's readings since 1970 show their unit by their size.
    if len(times) > 1 and 36_000 < least < 80_000 and most - least < len(times) / 1440:
        unit, factor = "days", 86_400.0
    else:
        unit = next((each for each in ("ms", "us", "ns") if 1e9 < least * (scale(each, "s") or 0) < 1e10), "seconds")
        factor = scale(unit, "s") or 1
    table.notes.append(f"'{column.heading}' has no unit, and is guessed to be in {unit}.")
    return {row: time * factor for row, time in times.items()}


def _likely_column(table: Table, kind: str) -> Column:
    """One column, since several may be rails inside one another."""
    named = _find(table, _POWER)
    usable = [each for each in named if not has_other_unit(each.heading, "W")] or named[:1]
    usable = [each for each in usable if _values(table, each, "W", 1)] or usable[:1]
    if kind.startswith("nvidia-smi") or len(usable) == 1:
        return min(usable, key=lambda each: not each.heading.startswith("power.draw"))
    if len(whole := [each for each in _find(table, _WHOLE) if each in usable]) != 1:
        raise InputError(
            f"several columns hold a power, and none is plainly the whole draw; give one of {table.listed(usable)} "
            "as --power-column, or to `solbound power` as --column"
        )
    table.notes.append(f"Of {len(usable)} powers, '{whole[0].heading}' is guessed to be the whole draw.")
    return whole[0]


def _power_column(table: Table, kind: str, name: str) -> Column:
    column = table.without_footer(table.chosen(name) if name else _likely_column(table, kind))
    column = table.with_units(column, "W", "power")
    if has_other_unit(column.heading, "W"):
        raise InputError(f"'{column.heading}' has no unit of power that can be used; convert it to watts")
    if kind.startswith("nvidia-smi") or column.states_unit("W"):
        return column
    # After a number, a unit is that of a power cap or the like.
    titles = (re.sub(r"\d[\d.,]* ?\w+", "", line) for line in table.preamble)
    if unit := next(filter(None, (heading_unit(each, "W") for each in titles)), None):
        table.notes.append(f"'{column.heading}' has no unit, and is taken to be in the title's, {unit}.")
        column.heading += f" [{unit}]"
    else:
        table.notes.append(f"'{column.heading}' has no unit, and is guessed to be in watts.")
    return column


def _reasons(table: Table) -> dict[int, int]:
    masks = {row: int(cell, 16) for row, cell in _first(table, _REASONS) if re.fullmatch(r"0x[\dA-Fa-f]{1,16}", cell)}
    for pattern, bit in _REASON_BITS.items():
        for row, cell in _first(table, pattern):
            if cell in ("Active", "Not Active") or cell.isdecimal():
                masks[row] = masks.get(row, 0) | (0 if cell in ("Not Active", "0") else bit)
    return masks


def _names_devices(column: Column, times: dict[int, float]) -> bool:
    """In another logger's table, a column "gpu" or "index" can be a utilisation or a row's number."""
    cells = [cell for _, cell in column]
    names = set(cells)
    if not 0 < len(names) <= _MOST_DEVICES:
        return False
    if (
        column.heading.lower() not in ("gpu", "index", "serial", "rank")
        or not any(map(split_number, names))
        or _period(cells)
    ):
        return True
    is_numbered = names == {str(at) for at in range(len(names))} and 2 * len(names) <= len(cells)
    moments = [(times[row], cell) for row, cell in column if row in times]
    return is_numbered or 2 * len(dict(moments)) <= len(set(moments)) == len(moments) > 0


def _numbers_rows(column: Column, times: dict[int, float]) -> bool:
    """pandas heads its row numbers "index" too. None comes twice, yet the rows are too many or slow for one query."""
    cells = column.head()
    is_slow = bool(times) and max(times.values()) - min(times.values()) >= 0.05 * len(cells)
    return len(set(cells)) == len(cells) > 1 and cells[0].isdecimal() and (is_slow or len(cells) > 16)


def _devices(table: Table, kind: str, rows: list[int], times: dict[int, float]) -> dict[int, str]:
    is_nvidia = kind.startswith("nvidia-smi")
    named = [each for each in _find(table, _DEVICE) if (each and is_nvidia) or _names_devices(each, times)]
    if named := [each for each in named if not (each.heading == "index" and _numbers_rows(each, times))]:
        column = max(named, key=lambda each: len(set(each.head())))
        return {row: f"GPU {name}" if name[0].isdigit() else name for row, name in column}
    if not is_nvidia:
        for column in table.columns:
            if _period(cells := column.head()) > 1 and 2 * len(set(cells)) <= len(cells) and not split_number(cells[0]):
                raise InputError(
                    f"its rows take turns by '{column.heading}', as '{cells[0][:40]}' and '{cells[1][:40]}' do; head "
                    "that column `device` if they are separate devices, or else keep the rows of one"
                )
        return dict.fromkeys(rows, "device")
    # nvidia-smi prints a row for each GPU in a burst, and then waits.
    gaps = [later - sooner for sooner, later in pairwise(times[row] for row in rows if row in times)]
    for count in range(2, min(17, len(gaps))):
        waits = sorted(gaps[count - 1 :: count])
        within = sorted(gap for at, gap in enumerate(gaps) if at % count != count - 1)
        if waits[len(waits) // 10] > 3 * within[len(within) * 9 // 10]:
            table.notes.append(f"No column names the GPU; from the times, the rows are guessed to be of {count} GPUs.")
            return {row: f"GPU {at % count}" for at, row in enumerate(rows)}
    if not gaps:
        table.notes.append("With neither times nor an index, all rows are guessed to be of one GPU.")
    return dict.fromkeys(rows, "GPU")


def read_log(source: str, table: Table, name: str) -> PowerLog | None:
    """`name` is that of the column of power, or empty. None if no column holds one."""
    kind = log_format(table)
    if kind is None and name:
        kind = "CSV" if table.separator else "JSON"
    if kind is None and not table.has_header and 0 < len(table.columns) <= 2:
        kind = "CSV"
        for column, heading in zip(reversed(table.columns), ("power", "time"), strict=False):
            column.heading = heading
    if kind is None:
        return None
    if not table.has_header:
        guessed = ", ".join(f"{at} is {each.heading}" for at, each in enumerate(table.columns, 1) if each.heading)
        table.notes.append(f"No header names a power, so the columns are guessed: {guessed}.")
    given = {row for column in table.columns for row in column.rows} - {0}
    if not (rows := sorted(given.difference(table.short_rows, table.long_rows))):
        raise InputError(f"it has a header, but no row with its {sum(bool(c.heading) for c in table.columns)} columns")
    column, times = _power_column(table, kind, name), _times(table)
    watts, devices, reasons = _values(table, column, "W", 1), _devices(table, kind, rows, times), _reasons(table)
    used = {row: share / 100 for row, share in _values(table, _first(table, _UTILISATION), "%", 1).items()}
    hertz, celsius = _values(table, _first(table, _CLOCK), "Hz", 1e6), _values(table, _first(table, _HEAT), "C", 1)
    # Among rows with times, one without is a total or a remark.
    is_timed = 2 * len(times) > len(rows)
    samples = defaultdict(list)
    for row in rows:
        if watts.get(row, -1) >= 0 and row in devices and (row in times or not is_timed):
            readings = times.get(row), used.get(row), hertz.get(row), celsius.get(row), reasons.get(row)
            samples[devices[row]].append(PowerSample(watts[row], *readings))
    if not samples:
        raise InputError(
            f"it has no watts under '{column.heading}', only values like '{''.join(column.head()[:1])[:40]}'; "
            "the device may not report its power (on a Jetson, use tegrastats)"
        )
    if skipped := len(given) - sum(map(len, samples.values())):
        table.notes.append(f"Skipped for want of a reading: {skipped} of {len(given)} rows.")
    series = [PowerSeries(*each) for each in samples.items()]
    return PowerLog(source, kind, column.heading, series, list(dict.fromkeys(table.notes)))
