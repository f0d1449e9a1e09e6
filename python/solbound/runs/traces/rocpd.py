"""The SQLite database that rocprofv3 writes by default. Each process has its own tables, named with a suffix."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from solbound._core import DeviceKind, HostKind, Trace, TraceBuilder, copy_kind
from solbound.errors import InputError
from solbound.runs.traces.database import Database
from solbound.runs.traces.json_records import text_of
from solbound.support.structured import parse_json

_DISPATCHES = "rocpd_kernel_dispatch"
MOST_PROCESSES = 4096


def is_rocpd(database: Database) -> bool:
    return any(table.startswith("rocpd_") for table in database.tables)


def _details(text: str | None) -> dict[str, Any]:
    """An `extdata` column. It only adds to the others, so one that is damaged is passed over."""
    try:
        found = parse_json(text) if text else None
    except InputError:
        return {}
    return found if isinstance(found, dict) else {}


def _count(value: Any, limit: int = 2**31) -> int:
    return value if isinstance(value, int) and 0 <= value < limit else 0


class _Event(NamedTuple):
    category: str = ""
    correlation: int | None = None
    message: str = ""


class _Process:
    def __init__(self, database: Database, suffix: str, rank: int, lanes: dict[Any, int]) -> None:
        self._database, self._suffix, self._rank, self._lanes = database, suffix, rank, lanes
        self._strings = {key: text or "" for key, text in self._rows("string", "id string$")}
        self._events = {}
        categories = dict(self._rows("info_category", "id name$")) or self._strings
        for key, category, own, details in self._rows("event", "id category_id stack_id extdata$"):
            name = categories.get(category) or ""
            message = text_of(_details(details).get("message")) if "MARKER" in name else ""
            # Each process counts its calls for itself.
            correlation = own * MOST_PROCESSES + rank if _count(own, 2**50) else None
            self._events[key] = _Event(name, correlation, message)
        self._times = dict(self._rows("timestamp", "id value!"))
        self._tracks = {row[0]: row[1:] for row in self._rows("track", "id tid agent_id queue_id")}

    def _rows(self, table: str, columns: str) -> Iterator[Any]:
        return self._database.rows(f"rocpd_{table}{self._suffix}", columns)

    def _timed(self, table: str, columns: str) -> Iterator[Any]:
        """The start, duration, event, thread, agent and queue of each row, and then its other columns."""
        if "start_id" not in self._database.columns(f"rocpd_{table}{self._suffix}"):
            for start, end, event, *rest in self._rows(table, f"start! end! event_id tid agent_id queue_id {columns}"):
                yield start, end - start, self._events.get(event, _Event()), *rest
            return
        # From version 4 of the schema, times and places are in tables of their own.
        for first, last, event, track, *rest in self._rows(table, f"start_id end_id event_id track_id {columns}"):
            start, end = self._times.get(first), self._times.get(last)
            time = (0, -1) if start is None or end is None else (start, end - start)
            yield *time, self._events.get(event, _Event()), *self._tracks.get(track, (None,) * 3), *rest

    def _lane(self, kind: str, number: int | None) -> int:
        return self._lanes.setdefault((self._rank, kind, number), len(self._lanes))

    def add_gpus(self, builder: TraceBuilder, devices: dict[Any, int]) -> dict[int, int]:
        """Returns the device of each agent that is a GPU. The processes of one machine share theirs."""
        gpus = {}
        for key, machine, index, kind, name, text in self._rows(
            "info_agent", "id nid absolute_index type$ product_name$ extdata$"
        ):
            if kind != "GPU":
                continue
            gpus[key] = devices.setdefault((machine, key if index is None else index), len(devices))
            details = _details(text)
            version, banks = _count(details.get("gfx_target_version")), details.get("mem_banks")
            sizes = (
                [each.get("size_in_bytes") for each in banks if isinstance(each, dict)] if type(banks) is list else []
            )
            memory = sum(_count(each, 2**60) for each in sizes)
            cores = _count(details.get("cu_count"))
            builder.describe_device(gpus[key], name or "", cores, version // 10000, version // 100 % 100, memory)
        return gpus

    def add_regions(self, builder: TraceBuilder) -> None:
        for start, duration, event, thread, _, _, key in self._timed("region", "name_id"):
            name, lane = self._strings.get(key, ""), self._lane("thread", thread)
            if "MARKER" in event.category:
                builder.add_host(HostKind.ANNOTATION, event.message or name, lane, start, duration)
            elif event.category.startswith("HIP") or name.startswith("hip"):
                builder.add_host(HostKind.RUNTIME, name, lane, start, duration, event.correlation)
            else:
                builder.count_other(1)

    def add_kernels(self, builder: TraceBuilder, gpus: dict[int, int]) -> None:
        symbols = self._rows("info_kernel_symbol", "id display_name$ kernel_name$")
        names = {key: shown or mangled for key, shown, mangled in symbols}
        for start, duration, event, _, agent, queue, kernel in self._timed("kernel_dispatch", "kernel_id"):
            if agent not in gpus:
                raise InputError(f"a kernel ran on agent {agent}, which it does not list as a GPU; record it again")
            name, lane = names.get(kernel) or f"kernel {kernel}", self._lane("queue", queue)
            builder.add_device(DeviceKind.KERNEL, name, gpus[agent], lane, start, duration, event.correlation)

    def add_copies(self, builder: TraceBuilder, gpus: dict[int, int]) -> None:
        copies = self._timed("memory_copy", "name_id src_agent_id dst_agent_id size")
        for start, duration, event, _, _, _, key, source, target, size in copies:
            if source not in gpus and target not in gpus:
                builder.count_other(1)
                continue
            name = self._strings.get(key, "")
            kind = DeviceKind.COPY_BETWEEN if source != target and {source, target} <= gpus.keys() else copy_kind(name)
            # Copies run on engines of their own, not in a queue.
            device, lane = gpus[source if source in gpus else target], self._lane("copies", None)
            builder.add_device(kind, name, device, lane, start, duration, event.correlation, bytes=size or 0)


def timeline(database: Database) -> Trace:
    suffixes = sorted(table.removeprefix(_DISPATCHES) for table in database.tables if table.startswith(_DISPATCHES))
    if not suffixes:
        raise InputError(
            "this database has no table of rocprofv3's kernel dispatches; if it is an .rpd file of rocmProfileData, "
            "record with rocprofv3 or torch.profiler instead"
        )
    if len(suffixes) > MOST_PROCESSES:
        raise InputError(f"it holds more than the limit of {MOST_PROCESSES:,} processes; merge fewer")
    builder = TraceBuilder("rocprofv3")
    lanes: dict[Any, int] = {}
    devices: dict[Any, int] = {}
    for rank, suffix in enumerate(suffixes):
        process = _Process(database, suffix, rank, lanes)
        gpus = process.add_gpus(builder, devices)
        process.add_regions(builder)
        process.add_kernels(builder, gpus)
        process.add_copies(builder, gpus)
    trace = builder.finish()
    if not trace.devices:
        raise InputError("this is a database of rocprofv3, but it has no GPU work; record with --kernel-trace")
    return trace
