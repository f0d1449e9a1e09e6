"""Power logs that were taken beside a run."""

import json
import os
from pathlib import Path
from typing import Any

from solbound._core import PowerLog
from solbound.errors import InputError, read_text
from solbound.runs.power_logs.table import find_table, read_table
from solbound.runs.power_logs.tegrastats import is_tegrastats, read_tegrastats

__all__ = ["PowerLog", "power_log_format", "power_section", "read_power_log"]


def power_log_format(head: bytes) -> str | None:
    """What kind of power log starts with these bytes, if any."""
    lines = head.decode("utf-8-sig", errors="replace").splitlines()
    if b"\0" in head or head.lstrip().startswith((b"{", b"[")):
        return None
    if is_tegrastats(lines):
        return "tegrastats"
    table = find_table(lines)
    return table.kind if table and table.is_surely_power and table.has_readings else None


def read_power_log(path: str | os.PathLike[str]) -> PowerLog:
    """Reads a log of tegrastats or nvidia-smi, or a table of times and watts."""
    source, text = os.fspath(path), read_text(Path(path))
    lines = text.splitlines()
    if not text.strip():
        raise InputError(f"{source} is empty; the logger may have been stopped before it wrote anything")
    if is_tegrastats(lines):
        return read_tegrastats(source, lines)
    if table := find_table(lines):
        return read_table(source, table)
    raise InputError(
        f"{source} has no readings of power; give a log of tegrastats, of `nvidia-smi dmon`, of `nvidia-smi "
        "--query-gpu=timestamp,index,power.draw --format=csv -lms 100`, or a table with a column named watts"
    )


def power_section(log: PowerLog, seconds: float | None = None, flops: float | None = None) -> dict[str, Any]:
    """The `power` section of a report. `seconds` and `flops` are those of one inference."""
    section: dict[str, Any] = json.loads(log.report(seconds, flops))
    return section
