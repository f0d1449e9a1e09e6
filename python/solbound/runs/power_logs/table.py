"""Power logs that are tables: nvidia-smi's queries and dmon, and other loggers' CSV."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from solbound._core import PowerLog, PowerSample, PowerSeries
from solbound.errors import InputError

_QUANTITY = re.compile(r"([-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d\d?)?)\s*([A-Za-zµ%]*)")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3}(?!\d))")
_MARKED_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?(?![\d.,])")
_WATTS = {"w": 1.0, "watt": 1.0, "watts": 1.0, "mw": 1e-3, "milliwatts": 1e-3, "uw": 1e-6, "µw": 1e-6, "kw": 1e3}
_SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9, "min": 60.0}
_HERTZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d[ T]\d\d:")

# Each is matched against a heading's words, joined by spaces.
_POWER = re.compile(rf"(?!.*\b(limit|cap|management|brake|mode|state|max|min)\b).*\b(power|pwr|{'|'.join(_WATTS)})\b")
_WHOLE = re.compile(r"(?!module|gpu memory).*\b(in|vin|total|draw)\b")
_TIME = re.compile(r"(t|ts|time|timestamp|datetime|elapsed|seconds)\b")
_DEVICE = re.compile(r"(index|gpu|gpu (id|index)|(gpu )?uuid|(pci|gpu) bus id|serial)$")
_UTILISATION = re.compile(r"(utilization gpu|gpu (util\w*|pct|percent)|sm)\b(?! clock)")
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


@dataclass
class Table:
    kind: str
    headings: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    is_surely_power: bool = True

    @property
    def has_readings(self) -> bool:
        whole = [row for row in self.rows if len(row) == len(self.headings)]
        return any(_QUANTITY.fullmatch(row[column]) for column in self.find(_POWER) for row in whole)

    def find(self, pattern: re.Pattern[str]) -> list[int]:
        return [at for at, heading in enumerate(self.headings) if pattern.match(_words(heading))]

    def cells(self, pattern: re.Pattern[str]) -> list[str]:
        """Of the first column that matches; blank if none does."""
        found = self.find(pattern)
        return [row[found[0]] if found else "" for row in self.rows]

    def values(self, column: int, units: dict[str, float], default: float) -> list[float | None]:
        """A value's own unit comes before its heading's."""
        scale = next(
            (units[word] for word in reversed(_words(self.headings[column]).split()) if word in units), default
        )
        cells = [_SPACED_THOUSANDS.sub("", row[column]) for row in self.rows]
        decimal_marks = {mark for cell in cells if (mark := _decimal_mark(cell))}
        if units is _WATTS and not decimal_marks and (unclear := next(filter(_is_unclear, cells), None)):
            raise InputError(
                f"the comma in '{unclear[:40]}' under '{self.headings[column]}' could mean decimals or thousands; "
                "save the column without thousands separators, or with two decimals"
            )
        return [_number(_without_thousands(cell, decimal_marks), units, scale) for cell in cells]

    def first_values(self, pattern: re.Pattern[str], units: dict[str, float], default: float) -> list[float | None]:
        found = self.find(pattern)
        return self.values(found[0], units, default) if found else [None] * len(self.rows)

    def states_unit(self, column: int, units: dict[str, float]) -> bool:
        return any(word in units for word in _words(f"{self.headings[column]} {self.rows[0][column]}").split())


def _words(heading: str) -> str:
    return " ".join(re.findall(r"[a-zµ]+", heading.lower()))


def _decimal_mark(cell: str) -> str | None:
    """The one that this cell shows beyond doubt. 1,250 shows none."""
    if grouped := _MARKED_THOUSANDS.match(cell):
        return {",": ".", ".": ","}[grouped[1]] if grouped[2] or grouped[3] else None
    return next((mark for mark in ".," if mark in cell and _QUANTITY.fullmatch(cell)), None)


def _is_unclear(cell: str) -> bool:
    return "," in cell and _MARKED_THOUSANDS.match(cell) is not None


def _without_thousands(cell: str, decimal_marks: set[str]) -> str:
    grouped = _MARKED_THOUSANDS.match(cell)
    is_grouped = grouped and (grouped[2] or grouped[3] or (decimal_marks and grouped[1] not in decimal_marks))
    return cell.replace(grouped[1], "") if grouped and is_grouped else cell


def _number(cell: str, units: dict[str, float], scale: float) -> float | None:
    quantity = _QUANTITY.fullmatch(cell)
    if not quantity or (quantity[2] and quantity[2].lower() not in units):
        return None
    return float(quantity[1].replace(",", ".")) * units.get(quantity[2].lower(), scale)


def _split(line: str, separator: str) -> list[str]:
    line = line.lstrip("# ")[: csv.field_size_limit()]
    cells = line.split() if separator == " " else next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _guess_headings(rows: Sequence[Sequence[str]]) -> list[str]:
    """For nvidia-smi's noheader, which prints watts, and nothing else, with two decimals."""
    columns = list(zip(*rows, strict=True))

    def holding(pattern: str) -> list[int]:
        found = [at for at, cells in enumerate(columns) if any(re.fullmatch(pattern, cell) for cell in cells[:64])]
        # A limit or a memory clock seldom changes.
        return sorted(found, key=lambda at: len(set(columns[at])) == 1)

    def counts_up(cells: Sequence[str]) -> bool:
        count = len(set(cells))
        return 1 < count < len(cells) and all(cell == str(at % count) for at, cell in enumerate(cells))

    guesses = {
        "timestamp": holding(_DATE.pattern + ".*"),
        "index": holding(r"GPU-[-\w]+|\w+:\w\w:\w\w\.\d") or [at for at, each in enumerate(columns) if counts_up(each)],
        "power.draw [W]": holding(r"[\d.,]+ ?[mk]?W") or holding(r"\d+[.,]\d\d"),
        "utilization.gpu": sorted(holding(r"\d+ ?%")),
        "clocks.sm": holding(r"\d+ ?MHz"),
        "clocks_event_reasons.active": holding(r"0x[0-9A-Fa-f]{16}"),
    }
    named = {found[0]: heading for heading, found in guesses.items() if found}
    return [named.get(at, "") for at in range(len(columns))]


def _headless(rows: list[list[str]]) -> Table | None:
    rows = [row for row in rows if any(map(_QUANTITY.fullmatch, row))]
    if not rows:
        return None
    width = len(rows[0])
    whole = [row for row in rows if len(row) == width]
    has_unit = any(re.fullmatch(r"[\d.,]+ ?[mk]?W", cell) for row in whole[:64] for cell in row)
    is_dated = any(re.match(r"\d{4}/\d\d/\d\d ", cell) for cell in whole[0])
    if has_unit or (is_dated and width > 2):
        table = Table("nvidia-smi", _guess_headings(whole), rows)
    elif width <= 2 and len(whole) > len(rows) / 2:
        table = Table("CSV", ["time", "power"][-width:], rows, is_surely_power=False)
    else:
        return None
    guessed = ", ".join(f"{at + 1} is {heading}" for at, heading in enumerate(table.headings) if heading)
    table.notes.append(f"No header names a power, so the columns are guessed: {guessed}.")
    return table if table.find(_POWER) else None


def find_table(lines: Sequence[str]) -> Table | None:
    lines = [line for line in lines if line.strip(" \t,;#")]
    if not lines:
        return None
    # Titles come first and the last line may be cut, so one from the middle shows the separator.
    typical = lines[len(lines) // 2]
    separator = next((each for each in ("\t", ";", ",") if each in typical), " ")
    if separator == "," and not any(re.search(r"[A-Za-z%] ?,|, |,.*,|\.", line) for line in (lines[0], typical)):
        # One column with decimal commas has a heading without one.
        separator = "," if "," in lines[0] else ";"
    if separator == " " and _QUANTITY.fullmatch(typical.strip()):
        separator = ";"
    rows = [_split(line, separator) for line in lines]
    width = len(rows[len(rows) // 2])
    for at, row in enumerate(rows[:50]):
        table = Table("CSV", row, [])
        if any(map(_QUANTITY.fullmatch, row)) or len(row) < width or not table.find(_POWER):
            continue
        # Headers are repeated as the log goes on, and dmon has a second one of units.
        pairs = zip(rows[at + 1 :], lines[at + 1 :], strict=True)
        table.rows = [each for each, line in pairs if each != row and not line.startswith("#")]
        if "pwr" in row and "gpu" in row:
            table.kind, row[row.index("pwr")] = "nvidia-smi dmon", "pwr [W]"
        elif any("power.draw" in heading for heading in row):
            table.kind = "nvidia-smi"
        return table
    # A header that names no power is of some other table.
    is_headed = len(rows[0]) == width and not any(_QUANTITY.fullmatch(cell) or _DATE.match(cell) for cell in rows[0])
    return None if is_headed else _headless(rows)


def _time_of_day(cell: str) -> float | None:
    """Dates are spelled in many ways, and are not needed: a step backwards at midnight counts as a usual one."""
    found = re.search(r"(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)", cell)
    return int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3].replace(",", ".")) if found else None


def _times(table: Table) -> list[float | None]:
    found = table.find(_TIME)
    if found and any(":" in cell for cell in table.cells(_TIME)):
        return [_time_of_day(cell) for cell in table.cells(_TIME)]
    times = table.first_values(_TIME, _SECONDS, 1)
    if not found or table.states_unit(found[0], _SECONDS):
        return times
    # A spreadsheet counts days since 1900.
    known = [time for time in times if time is not None]
    is_days = len(known) > 1 and 36_000 < min(known) < 80_000 and max(known) - min(known) < len(known) / 1440
    unit = "days" if is_days else "seconds"
    table.notes.append(f"'{table.headings[found[0]]}' has no unit, and is guessed to be in {unit}.")
    return table.first_values(_TIME, _SECONDS, 86_400) if is_days else times


def _power_column(table: Table) -> int:
    """One column, since several may be rails inside one another."""
    means = {}
    for column in table.find(_POWER):
        if readings := [value for value in table.values(column, _WATTS, 1) if value is not None]:
            means[column] = fmean(readings)
    whole = [column for column in table.find(_WHOLE) if column in means]
    if table.kind != "CSV":
        return (whole or list(means) or table.find(_POWER))[0]
    column = max(whole or means or table.find(_POWER), key=lambda each: means.get(each, 0))
    if len(means) > 1:
        table.notes.append(f"Of {len(means)} powers, '{table.headings[column]}' is guessed to be the whole draw.")
    if not table.states_unit(column, _WATTS):
        table.notes.append(f"'{table.headings[column]}' has no unit, and is guessed to be in watts.")
    return column


def _reasons(table: Table) -> list[int | None]:
    masks = [int(cell, 16) if re.fullmatch(r"0x[0-9A-Fa-f]{1,16}", cell) else None for cell in table.cells(_REASONS)]
    for pattern, bit in _REASON_BITS.items():
        for at, cell in enumerate(table.cells(pattern)):
            if cell in ("Active", "Not Active") or cell.isdecimal():
                masks[at] = (masks[at] or 0) | (0 if cell in ("Not Active", "0") else bit)
    return masks


def _devices(table: Table, times: Sequence[float | None]) -> list[str]:
    named = table.cells(_DEVICE)
    # In another logger's table, a column "gpu" or "index" can be a utilisation or a row's number.
    count = len(set(named))
    if any(named) and (table.kind != "CSV" or (count < len(named) and named[count:] == named[:-count])):
        return [name if name.startswith("GPU") else f"GPU {name}" for name in named]
    if table.kind == "CSV":
        return ["device"] * len(named)
    # nvidia-smi prints a row for each GPU in a burst, and then waits.
    gaps = [later - sooner for sooner, later in pairwise(time for time in times if time is not None)]
    for count in range(2, min(17, len(gaps))):
        waits = sorted(gaps[count - 1 :: count])
        within = sorted(gap for at, gap in enumerate(gaps) if at % count != count - 1)
        if waits[len(waits) // 10] > 3 * within[len(within) * 9 // 10]:
            table.notes.append(f"No column names the GPU; from the times, the rows are guessed to be of {count} GPUs.")
            return [f"GPU {at % count}" for at in range(len(named))]
    if not gaps:
        table.notes.append("With neither times nor an index, all rows are guessed to be of one GPU.")
    return ["GPU"] * len(named)


def read_table(source: str, table: Table) -> PowerLog:
    given = len(table.rows)
    table.rows = [row for row in table.rows if len(row) == len(table.headings)]
    if not table.rows:
        raise InputError(f"{source} has a header, but no row with its {len(table.headings)} columns")
    column, times = _power_column(table), _times(table)
    readings = zip(
        _devices(table, times),
        table.values(column, _WATTS, 1),
        times,
        table.first_values(_UTILISATION, {"%": 0.01}, 0.01),
        table.first_values(_CLOCK, _HERTZ, 1e6),
        table.first_values(_HEAT, {"c": 1}, 1),
        _reasons(table),
        strict=True,
    )
    samples = defaultdict(list)
    # Among rows with times, one without is a total or a remark.
    is_timed = times.count(None) < len(times) / 2
    for device, watts, seconds, used, hertz, celsius, reasons in readings:
        if watts is not None and watts >= 0 and (seconds is not None or not is_timed):
            samples[device].append(PowerSample(watts, seconds, used, hertz, celsius, reasons))
    heading = table.headings[column]
    if not samples:
        raise InputError(
            f"{source} has no reading under '{heading}', only values like '{table.rows[0][column][:40]}'; "
            "the device may not report its power (on a Jetson, use tegrastats)"
        )
    if skipped := given - sum(map(len, samples.values())):
        table.notes.append(f"Skipped for want of a reading: {skipped} of {given} rows.")
    return PowerLog(source, table.kind, heading, [PowerSeries(*each) for each in samples.items()], table.notes)
