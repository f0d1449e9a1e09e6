"""The log of a Jetson's tegrastats."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from solbound._core import PowerLog, PowerSample, PowerSeries
from solbound.errors import InputError

_MEMORY = re.compile(r"\bRAM \d+/\d+MB")
_STAMP = re.compile(r"(\d\d)-(\d\d)-(\d{4}) (\d\d):(\d\d):(\d\d)")
# Milliwatts now, then perhaps the mean and the peak so far. Older releases print no unit.
_RAIL = re.compile(r"\b([A-Z]\w*) (\d+)(?:mW(?:/\d+mW)*|/\d+)(?!\S)")
_GPU = re.compile(r"\bGR3D(?:_FREQ)? (?:(\d+)%)?(?:@\[?(\d+))?")
_GPU_HEAT = re.compile(r"\bgpu@([\d]+(?:\.\d+)?)C", re.IGNORECASE)

# Rails that together feed the whole module, with none inside another.
_WHOLE_DRAW = (
    ("VIN",),  # Thor
    ("VDD_IN",),  # TX1, TX2, Xavier NX, Orin NX, Orin Nano
    ("POM_5V_IN",),  # Nano
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin, whose VDDQ_VDD2_1V8AO is inside the last
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),  # Thor on a board that does not measure VIN
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),  # AGX Xavier
)


def is_tegrastats(lines: Sequence[str]) -> bool:
    return any(_MEMORY.search(line) for line in lines[:50])


def _seconds(line: str) -> float | None:
    if not (stamp := _STAMP.search(line)):
        return None
    month, day, year, hour, minute, second = map(int, stamp.groups())
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        return None


def _sample(line: str, watts: float) -> PowerSample:
    gpu, heat = _GPU.search(line), _GPU_HEAT.search(line)
    used, clock = gpu.groups() if gpu else (None, None)
    return PowerSample(
        watts,
        _seconds(line),
        int(used) / 100 if used else None,
        int(clock) * 1e6 if clock else None,
        float(heat[1]) if heat else None,
    )


def read_tegrastats(source: str, lines: Sequence[str]) -> PowerLog:
    lines = [line for line in lines if line.strip()]
    readings = [{rail: int(now) for rail, now in _RAIL.findall(line)} for line in lines]
    totals: Counter[str] = Counter()
    for reading in readings:
        totals.update(reading)
    if not totals:
        raise InputError(f"{source} is a tegrastats log with no power rails; run tegrastats with sudo")
    notes = []
    rails = next((each for each in _WHOLE_DRAW if set(each) <= set(totals)), None)
    if rails is None:
        rails = (totals.most_common(1)[0][0],)
        notes.append(f"The rails are of no known board, so the largest, {rails[0]}, is guessed to be the whole draw.")
    samples = [
        _sample(line, sum(reading[rail] for rail in rails) / 1000)
        for line, reading in zip(lines, readings, strict=True)
        if all(rail in reading for rail in rails)
    ]
    if len(samples) < len(lines):
        notes.append(f"Skipped for want of a reading: {len(lines) - len(samples)} of {len(lines)} lines.")
    return PowerLog(source, "tegrastats", " + ".join(rails), [PowerSeries("Jetson", samples)], notes)
