"""The SQLite export of Nsight Systems. It has a table only for what was recorded, and its columns vary by release."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from solbound._core import DeviceKind, HostKind, Trace, TraceBuilder
from solbound.errors import InputError, naming
from solbound.runs.traces.database import Database, opened
from solbound.runs.traces.nsight_operands import arguments_of, operand_type

_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_NAMES = "demangledName shortName"
_IN, _OUT = (DeviceKind.COPY_IN, "Memcpy HtoD"), (DeviceKind.COPY_OUT, "Memcpy DtoH")
_WITHIN, _BETWEEN = (DeviceKind.COPY_WITHIN, "Memcpy DtoD"), (DeviceKind.COPY_BETWEEN, "Memcpy PtoP")
# By CUPTI's numbers, which count CUDA arrays and unified memory apart.
_COPIES = {1: _IN, 3: _IN, 11: _IN, 2: _OUT, 4: _OUT, 12: _OUT, 10: _BETWEEN, 13: _BETWEEN}
# Nsight Systems numbers these from 0, unlike CUPTI.
_MEMORIES = dict(enumerate(("Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static")))
# What torch.autograd.profiler.emit_nvtx appends to a name.
_SUFFIX = re.compile(r", (?:seq|op_id|sizes|input_op_ids) = ")
_SIZES = re.compile(r", sizes = (\[[][\d, ]*\])")
_OPERATOR = re.compile(r"[a-z_]\w*::\w+$")
_GUESSED_TYPES = (
    "NVTX ranges record no types. Operands have the type that their kernels' names show, or else the narrowest that "
    "they could have, so bounds may be far too low."
)


def _process(global_id: int | None) -> int:
    """A global id holds a thread in its low 24 bits, and above them its process and machine."""
    return (global_id or 0) >> 24


class _Export:
    def __init__(self, database: Database) -> None:
        self.rows = database.rows
        self.strings: dict[int, str] = {key: text or "" for key, text in self.rows("StringIds", "id value$")}
        self._first_launches: dict[int, int] = {}
        for thread, correlation in self.rows(_ACTIVITY + "RUNTIME", "globalTid correlationId"):
            if correlation:
                process = _process(thread)
                self._first_launches[process] = min(correlation, self._first_launches.get(process, correlation))
        self._ranks = {process: rank for rank, process in enumerate(self._first_launches)}

    def correlation(self, global_id: int | None, own: int | None) -> int | None:
        """Each process counts for itself. Interleaved, a launch before the capture still comes before all others."""
        process = _process(global_id)
        if not own or process not in self._ranks:
            return None
        interleaved = (own - self._first_launches[process]) * len(self._ranks) + self._ranks[process]
        return interleaved if abs(interleaved) < 2**63 else None


class _Launches:
    """The kernels that each thread launched, by time."""

    def __init__(self, export: _Export) -> None:
        names = {}
        for pid, own, name, short_name in export.rows(_ACTIVITY + "KERNEL", f"globalPid correlationId {_NAMES}"):
            names[export.correlation(pid, own)] = export.strings.get(name) or export.strings.get(short_name, "")
        self._by_thread: dict[int, list[tuple[int, str]]] = defaultdict(list)
        for start, thread, own in export.rows(_ACTIVITY + "RUNTIME", "start! globalTid correlationId"):
            if (correlation := export.correlation(thread, own)) is not None and correlation in names:
                self._by_thread[thread].append((start, names[correlation]))
        for launches in self._by_thread.values():
            launches.sort()

    def kernels(self, thread: int, start: int, end: int) -> Iterator[str]:
        launches = self._by_thread.get(thread, [])
        for position in range(bisect_left(launches, (start, "")), bisect_left(launches, (end + 1, ""))):
            yield launches[position][1]


def _add_ranges(export: _Export, builder: TraceBuilder) -> None:
    argument_lists: dict[tuple[str, str, str | None], int] = {}
    launches = None
    for start, end, thread, text, text_id in export.rows("NVTX_EVENTS", "start! end globalTid text$ textId"):
        if end is None:
            builder.count_other(1)
            continue
        text = text or export.strings.get(text_id, "")
        name, sizes, arguments = _SUFFIX.split(text)[0], _SIZES.search(text), -1
        if sizes:
            launches = launches or _Launches(export)
            key = (name, sizes[1], operand_type(name, launches.kernels(thread, start, end)))
            if key not in argument_lists:
                argument_lists[key] = builder.add_arguments(arguments_of(*key))
            arguments = argument_lists[key]
        # Libraries name ranges like cub::DeviceScan too, but only PyTorch numbers them.
        is_operator = name.startswith("aten::") or (name != text and _OPERATOR.match(name))
        kind = HostKind.OPERATOR if is_operator else HostKind.ANNOTATION
        builder.add_host(kind, name, thread or 0, start, end - start, arguments=arguments)
    if any(dtype for _, _, dtype in argument_lists):
        builder.warn(_GUESSED_TYPES)


def _add_calls(export: _Export, builder: TraceBuilder) -> None:
    calls = export.rows(_ACTIVITY + "RUNTIME", "start! end! globalTid correlationId nameId")
    for start, end, thread, own, name in calls:
        unversioned = re.sub(r"_v\d+$", "", export.strings.get(name, ""))
        builder.add_host(
            HostKind.RUNTIME, unversioned, thread or 0, start, end - start, export.correlation(thread, own)
        )


def _add_device_work(export: _Export, builder: TraceBuilder) -> None:
    # CUDA_VISIBLE_DEVICES lets each process number the GPUs for itself.
    gpus = {(pid, own): gpu for pid, own, gpu in export.rows("TARGET_INFO_CUDA_DEVICE", "pid cudaId gpuId")}
    streams: dict[tuple[int, int, int], int] = {}
    columns = "start! end! deviceId streamId globalPid correlationId graphNodeId bytes copyKind srcKind dstKind"
    has_whole_graphs = False
    for table in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE"):
        for row in export.rows(_ACTIVITY + table, f"{columns} {_NAMES}"):
            start, end, device, stream, pid, own, node, size, direction, source, target, name, short_name = row
            if table == "KERNEL":
                kind, name = DeviceKind.KERNEL, export.strings.get(name) or export.strings.get(short_name, "")
            elif table == "MEMCPY":
                kind, name = _COPIES.get(direction, _WITHIN)
                if source in _MEMORIES and target in _MEMORIES:
                    name += f" ({_MEMORIES[source]} -> {_MEMORIES[target]})"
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
        "TARGET_INFO_GPU", "id name$ smCount computeMajor computeMinor totalMemory"
    ):
        cores, major, minor = ((count or 0) % 2**31 for count in counts)
        builder.describe_device(device or 0, name or "", cores, major, minor, memory or 0)


def timeline(database: Database) -> Trace:
    if "StringIds" not in database.tables:
        raise InputError("this is an SQLite database, but not one from `nsys export --type sqlite` or rocprofv3")
    export = _Export(database)
    builder = TraceBuilder("Nsight Systems")
    _add_device_work(export, builder)
    _add_ranges(export, builder)
    _add_calls(export, builder)
    trace = builder.finish()
    if not trace.devices:
        raise InputError("this is from Nsight Systems, but has no CUDA work; record with --trace=cuda,nvtx")
    return trace


def read(path: Path) -> Trace:
    with opened(path) as database, naming(path):
        return timeline(database)
