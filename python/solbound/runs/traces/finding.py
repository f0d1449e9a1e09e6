"""Tells a profiler's files from the others in a folder, by their names and first bytes."""

import gzip
import re
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

from solbound.runs.traces import marks

_HEAD_BYTES = 1 << 20
_JSON_MARKS = re.compile(rb'"(traceEvents|deviceProperties|rocprofiler-sdk-tool)"\s*:|\A\W*\[\s*\{.*?"ph"\s*:', re.S)
_JSON_START = re.compile(rb"\W*[\[{]\s*\S")


def _head(path: Path) -> bytes:
    """Empty if it cannot be read."""
    try:
        with path.open("rb") as file:
            return (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(_HEAD_BYTES)
    except (OSError, EOFError, zlib.error):
        return b""


def _is_profilers_database(path: Path, if_damaged: bool) -> bool:
    query = "SELECT 1 FROM sqlite_master WHERE name = 'StringIds' OR name GLOB 'rocpd_kernel_dispatch*'"
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as connection:
            return bool(connection.execute(query).fetchone())
    except sqlite3.Error:
        return if_damaged


def is_trace_file(path: Path) -> bool:
    """Also true of one that is named like a trace but too damaged to tell, so that its reader gets to say so."""
    name = path.name.lower()
    if name.endswith((".json", ".json.gz")):
        head = _head(path)
        is_damaged = not _JSON_START.match(head) and ("trace" in name or name.endswith(".gz"))
        return is_damaged or bool(_JSON_MARKS.search(head) or marks.TENSORRT_PROFILE.match(head))
    if name.endswith(".csv"):
        head = _head(path)
        return b"Kernel Name" in head and b"Process ID" in head
    if name.endswith((".sqlite", ".db", ".rocpd")):
        return _is_profilers_database(path, if_damaged=name.endswith((".sqlite", "_results.db", ".rocpd")))
    return name.endswith(".xplane.pb")


def repeats_an_xplane_file(path: Path) -> bool:
    """`jax.profiler` writes one run in two or three forms, of which the xplane file says most."""
    if path.name == "perfetto_trace.json.gz":
        return any(path.parent.glob("*.xplane.pb"))
    host = path.name.removesuffix(".trace.json.gz")
    return host != path.name and path.with_name(f"{host}.xplane.pb").is_file()
