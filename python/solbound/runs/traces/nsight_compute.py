"""The CSV of Nsight Compute: its details page, a row for each metric, or its raw page, a row for each kernel."""

import csv
import re
from dataclasses import dataclass, field
from pathlib import Path

from solbound._core import DeviceKind, Trace, TraceBuilder
from solbound.errors import InputError, read_text

_PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_NANOSECONDS = {
    "ns": 1.0,
    "us": 1e3,
    "ms": 1e6,
    "s": 1e9,
    "nsecond": 1.0,
    "usecond": 1e3,
    "msecond": 1e6,
    "second": 1e9,
}
_HERTZ = {f"{prefix}hz": scale for prefix, scale in _PREFIXES.items()} | {"cycle/usecond": 1e6, "cycle/nsecond": 1e9}
_BYTE_RATES = {f"{prefix}byte/{time}": scale for prefix, scale in _PREFIXES.items() for time in ("s", "second")}


@dataclass
class _Kernel:
    columns: dict[str, str]
    #: By name and unit, since one name can have two units.
    metrics: dict[tuple[str, str], float] = field(default_factory=dict)

    def metric(self, units: dict[str, float], *names: str) -> float | None:
        found = (value * units[unit] for (name, unit), value in self.metrics.items() if name in names and unit in units)
        return next(found, None)

    def number(self, column: str) -> int:
        cell = self.columns.get(column, "")
        return int(cell) if re.fullmatch(r"\d{1,9}", cell) else 0


def _kernels(lines: list[str]) -> list[_Kernel]:
    separator = ";" if ";" in lines[0] else "\t" if "\t" in lines[0] else ","
    # DictReader would fill each short row up to the width of the header.
    header, *cells = filter(None, csv.reader(lines, delimiter=separator, skipinitialspace=True))
    rows = [dict(zip(header, row, strict=False)) for row in cells]
    readings = []
    for row in rows:
        if not row.get("ID", "").isdecimal():
            continue
        if "Metric Name" in row:
            readings.append((row, row["Metric Name"], row.get("Metric Unit", ""), row.get("Metric Value", "")))
        else:
            readings += [(row, name, rows[0].get(name, ""), value) for name, value in row.items() if "__" in name]
    # Numbers follow the locale, with two decimals or none.
    has_decimal_commas = any(re.fullmatch(r"[\d.]+,\d\d?|\d+(\.\d{3}){2,}", each[3]) for each in readings)
    kernels: dict[str, _Kernel] = {}
    for row, name, unit, value in readings:
        kernel = kernels.setdefault(row["ID"], _Kernel(row))
        plain = value.replace(".", "").replace(",", ".") if has_decimal_commas else value.replace(",", "")
        if re.fullmatch(r"\d{1,18}(\.\d+)?", plain):
            kernel.metrics[name, unit.lower()] = float(plain)
    return list(kernels.values())


def _duration(kernel: _Kernel) -> float:
    return kernel.metric(_NANOSECONDS, "Duration", "gpu__time_duration.sum") or 0


def _add_kernel(builder: TraceBuilder, kernel: _Kernel, start: float) -> None:
    device, name = kernel.number("Device"), kernel.columns.get("Kernel Name", "")
    builder.add_device(DeviceKind.KERNEL, name, device, kernel.number("Stream"), 0, _duration(kernel), offset_ns=start)
    capability = re.fullmatch(r"(\d\d?)[.,](\d)", kernel.columns.get("CC", ""))
    cores = kernel.metric({"sm": 1, "": 1}, "# SMs", "launch__sm_count", "device__attribute_multiprocessor_count")
    major, minor = map(int, capability.groups()) if capability else (0, 0)
    label = kernel.columns.get("device__attribute_display_name", "")
    builder.describe_device(device, label, int(cores or 0) % 2**31, major, minor)


def read(path: Path) -> Trace:
    text = read_text(path)
    lines = text.splitlines(keepends=True)
    # The program's own output comes first.
    header = next((at for at, line in enumerate(lines) if "Kernel Name" in line and "ID" in line), None)
    if header is None:
        raise InputError(f"{path} has no header with ID and Kernel Name; save it with `ncu --csv`")
    is_cut = lines[-1].count('"') % 2 == 1
    try:
        kernels = _kernels(lines[header : -1 if is_cut and header + 1 < len(lines) else None])
    except csv.Error as error:
        raise InputError(f"{path} is not the CSV of Nsight Compute: {error}") from error
    timed = [kernel for kernel in kernels if _duration(kernel)]
    if not timed:
        way_out = "it is cut off" if is_cut else "record with `ncu --csv --section SpeedOfLight`"
        raise InputError(f"{path} is from Nsight Compute, but has no kernel with a Duration; {way_out}")

    builder = TraceBuilder("Nsight Compute")
    start = 0.0
    for kernel in timed:
        _add_kernel(builder, kernel, start)
        start += _duration(kernel)
    builder.warn("Nsight Compute replays each kernel alone, so they are laid end to end, with no idle time or overlap.")
    longest = max(timed, key=_duration)
    if rate := longest.metric(_BYTE_RATES, "Memory Throughput", "dram__bytes.sum.per_second"):
        builder.warn(f"The longest kernel moved {rate / 1e9:.1f} GB/s to and from memory.")
    if clock := longest.metric(_HERTZ, "SM Frequency", "gpc__cycles_elapsed.avg.per_second"):
        builder.warn(f"The clock was {clock / 1e6:.0f} MHz; Nsight Compute locks it unless given --clock-control none.")
    if is_cut:
        builder.warn("The file is cut off; its last row was left out.")
    if len(timed) < len(kernels):
        builder.warn(f"{len(kernels) - len(timed)} of the kernels have no Duration, and were left out.")
    return builder.finish()
