"""The SQLite export of Nsight Systems. It has a table only for what was recorded, and its columns vary by release."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from solbound._core import DeviceKind, HostKind, Trace, TraceBuilder
from solbound.errors import InputError
from solbound.support.structured import parse_json

_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_IN, _OUT = (DeviceKind.COPY_IN, "Memcpy HtoD"), (DeviceKind.COPY_OUT, "Memcpy DtoH")
_WITHIN, _BETWEEN = (DeviceKind.COPY_WITHIN, "Memcpy DtoD"), (DeviceKind.COPY_BETWEEN, "Memcpy PtoP")
# By CUPTI's numbers, which count CUDA arrays and unified memory apart.
_COPIES = {1: _IN, 3: _IN, 11: _IN, 2: _OUT, 4: _OUT, 12: _OUT, 10: _BETWEEN, 13: _BETWEEN}
# What torch.autograd.profiler.emit_nvtx appends to a name.
_SUFFIX = re.compile(r", (?:seq|op_id|sizes|input_op_ids) = ")
_SIZES = re.compile(r", sizes = (\[[][\d, ]*\])")
_OPERATOR = re.compile(r"[a-z_]\w*::\w+$")
_MOST_VALUE_BYTES = 16 << 20


def _process(global_id: int | None) -> int:
    """A global id holds a thread in its low 24 bits, and above them its process and machine."""
    return (global_id or 0) >> 24


class _Export:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # Not views or virtual tables, whose rows can be computed without end.
        stored = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        self.tables = {name for (name,) in connection.execute(stored)}
        self.strings: dict[int, str] = {key: text or "" for key, text in self.rows("StringIds", "id value")}
        self._first_launches: dict[int, int] = {}
        for thread, correlation in self.rows(_ACTIVITY + "RUNTIME", "globalTid correlationId"):
            if correlation:
                process = _process(thread)
                self._first_launches[process] = min(correlation, self._first_launches.get(process, correlation))
        self._ranks = {process: rank for rank, process in enumerate(self._first_launches)}

    def rows(self, table: str, columns: str) -> Iterator[Any]:
        """None for a column that is missing, and no rows for a table that is."""
        if table not in self.tables:
            return iter(())
        present = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        # SQLite lets any column hold any type.
        timed = {"start", "end"} if table.startswith(_ACTIVITY) else {"start"}
        for name in columns.split():
            allowed = "'text'" if name in ("name", "text", "value") else "'integer'"
            allowed += "" if name in timed else ", 'null'"
            query = f'SELECT 1 FROM {table} WHERE typeof("{name}") NOT IN ({allowed}) LIMIT 1'
            if name in present | timed and self._connection.execute(query).fetchone():
                raise sqlite3.DataError(f"{table}.{name} has a value of the wrong type")
        chosen = ", ".join(f'"{name}"' if name in present else "NULL" for name in columns.split())
        return self._connection.execute(f"SELECT {chosen} FROM {table}")

    def correlation(self, global_id: int | None, own: int | None) -> int | None:
        """Each process counts for itself. Interleaved, a launch before the capture still comes before all others."""
        process = _process(global_id)
        if not own or process not in self._ranks:
            return None
        interleaved = (own - self._first_launches[process]) * len(self._ranks) + self._ranks[process]
        return interleaved if abs(interleaved) < 2**63 else None


def _is_shape(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(extent, int) and extent < 2**63 for extent in value)


def _argument(recorded: Any) -> tuple[str, list[list[int]]]:
    if _is_shape(recorded):
        return ("Tensor", [recorded]) if recorded else ("", [])
    return ("TensorList", recorded) if isinstance(recorded, list) and all(map(_is_shape, recorded)) else ("", [])


def _arguments(sizes: str) -> list[tuple[str, list[list[int]]]]:
    """No types are recorded, and a scalar cannot be told from None."""
    try:
        return [_argument(each) for each in parse_json(sizes)]
    except InputError:
        return []


def _add_ranges(export: _Export, builder: TraceBuilder) -> None:
    argument_lists: dict[str, int] = {}
    for start, end, thread, text, text_id in export.rows("NVTX_EVENTS", "start end globalTid text textId"):
        if end is None:
            builder.count_other(1)
            continue
        text = text or export.strings.get(text_id, "")
        name, sizes = _SUFFIX.split(text)[0], _SIZES.search(text)
        if sizes and sizes[1] not in argument_lists:
            argument_lists[sizes[1]] = builder.add_arguments(_arguments(sizes[1]))
        # Libraries name ranges like cub::DeviceScan too, but only PyTorch numbers them.
        is_operator = name.startswith("aten::") or (name != text and _OPERATOR.match(name))
        kind = HostKind.OPERATOR if is_operator else HostKind.ANNOTATION
        arguments = argument_lists[sizes[1]] if sizes else -1
        builder.add_host(kind, name, thread or 0, start, end - start, arguments=arguments)


def _add_calls(export: _Export, builder: TraceBuilder) -> None:
    for start, end, thread, own, name in export.rows(_ACTIVITY + "RUNTIME", "start end globalTid correlationId nameId"):
        unversioned = re.sub(r"_v\d+$", "", export.strings.get(name, ""))
        builder.add_host(
            HostKind.RUNTIME, unversioned, thread or 0, start, end - start, export.correlation(thread, own)
        )


def _add_device_work(export: _Export, builder: TraceBuilder) -> None:
    # CUDA_VISIBLE_DEVICES lets each process number the GPUs for itself.
    gpus = {(pid, own): gpu for pid, own, gpu in export.rows("TARGET_INFO_CUDA_DEVICE", "pid cudaId gpuId")}
    streams: dict[tuple[int, int, int], int] = {}
    columns = "start end deviceId streamId globalPid correlationId graphNodeId bytes copyKind demangledName shortName"
    has_whole_graphs = False
    for table in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE"):
        for row in export.rows(_ACTIVITY + table, columns):
            start, end, device, stream, pid, own, node, size, direction, name, short_name = row
            if table == "KERNEL":
                kind, name = DeviceKind.KERNEL, export.strings.get(name) or export.strings.get(short_name, "")
            elif table == "MEMCPY":
                kind, name = _COPIES.get(direction, _WITHIN)
            elif table == "MEMSET":
                kind, name = DeviceKind.FILL, "Memset"
            else:
                kind, name, has_whole_graphs = DeviceKind.KERNEL, "CUDA graph", True
            builder.add_device(
                kind,
                name,
                gpus.get((_process(pid) % 2**24, device), device) or 0,
                streams.setdefault((pid, device, stream), len(streams)),
                start,
                end - start,
                export.correlation(pid, own),
                bytes=size or 0,
                is_from_graph=bool(node) or table == "GRAPH_TRACE",
            )
    if has_whole_graphs:
        builder.warn("Each CUDA graph counts as one kernel; to see into them, record with --cuda-graph-trace=node.")
    for device, name, *counts, memory in export.rows(
        "TARGET_INFO_GPU", "id name smCount computeMajor computeMinor totalMemory"
    ):
        cores, major, minor = ((count or 0) % 2**31 for count in counts)
        builder.describe_device(device or 0, name or "", cores, major, minor, memory or 0)


def _timeline(export: _Export, path: Path) -> Trace:
    if any(table.startswith("rocpd_") for table in export.tables):
        raise InputError(f"{path} is a database of rocprofv3; record with --output-format json instead")
    if "StringIds" not in export.tables:
        raise InputError(f"{path} is an SQLite database, but not one from `nsys export --type sqlite`")
    builder = TraceBuilder("Nsight Systems")
    _add_ranges(export, builder)
    _add_calls(export, builder)
    _add_device_work(export, builder)
    trace = builder.finish()
    if not trace.devices:
        raise InputError(f"{path} is from Nsight Systems, but has no CUDA work; record with --trace=cuda,nvtx")
    return trace


def read(path: Path) -> Trace:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MOST_VALUE_BYTES)
            connection.text_factory = lambda data: data.decode(errors="replace")
            return _timeline(_Export(connection), path)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is damaged in its list of tables; export or copy it again") from error
    except sqlite3.OperationalError as error:
        raise InputError(f"cannot read {path}: {error}") from error
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_TOOBIG:
            raise InputError(f"{path} has a value longer than the limit of {_MOST_VALUE_BYTES >> 20} MiB") from error
        raise InputError(f"{path} is cut off or damaged ({error}); export or copy it again") from error
