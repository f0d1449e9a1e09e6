"""Power logs that were taken beside a run."""

import os
from pathlib import Path

from solbound._core import PowerLog
from solbound.errors import InputError, naming, read_text
from solbound.runs.power_logs.table import has_readings, log_format, read_log
from solbound.runs.power_logs.tegrastats import is_tegrastats, read_tegrastats
from solbound.support import progress
from solbound.support.table import parse_table

__all__ = ["PowerLog", "power_log_format", "read_power_log"]


def power_log_format(head: bytes) -> str | None:
    """What kind of power log starts with these bytes, if any."""
    text = head.decode("utf-8-sig", errors="replace").replace("\r", "\n")
    if b"\0" in head or head.lstrip().startswith((b"{", b"[")):
        return None
    if is_tegrastats(text.splitlines()):
        return "tegrastats"
    try:
        table = parse_table(text)
    except InputError:
        return None
    kind = log_format(table)
    return kind if has_readings(table) else None


@progress.stage("reading the power log")
def read_power_log(path: str | os.PathLike[str], column: str | None = None) -> PowerLog:
    """Reads a log of tegrastats or nvidia-smi, or a table of times and watts."""
    source, text = os.fspath(path), read_text(Path(path))
    if not text.strip():
        raise InputError(f"{source} is empty; the logger may have been stopped before it wrote anything")
    if is_tegrastats(text.split("\n", 50)):
        if column:
            raise InputError(f"{source} is a log of tegrastats, whose rails are chosen by the board and not by column")
        return read_tegrastats(source, text.splitlines())
    with naming(source):
        if log := read_log(source, parse_table(text), column or ""):
            return log
    raise InputError(
        f"{source} has no readings of power; give a log of tegrastats, of `nvidia-smi dmon`, of `nvidia-smi "
        "--query-gpu=timestamp,index,power.draw --format=csv -lms 100`, or a table with a column named watts"
    )
