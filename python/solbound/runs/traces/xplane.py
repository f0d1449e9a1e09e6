"""XLA's profile, as JAX and TensorFlow save it: a plane for the host and one for each GPU or TPU core."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from solbound._core import DeviceKind, HostKind, Trace, TraceBuilder, copy_kind
from solbound.errors import InputError
from solbound.runs.traces.xplane_messages import as_text, read_planes, statistics

_DEVICE = re.compile(r"/device:(?:GPU|TPU):(\d{1,9})$")
_COLLECTIVE = re.compile(r"all-(reduce|gather|to-all)|reduce-scatter|collective-")
# On a TPU these are around the operators of their bodies.
_CONTROL_FLOW = ("while", "conditional", "call")


class _Event(NamedTuple):
    name: str
    start_ns: int
    offset_ns: float
    duration_ns: float
    stats: dict[str, Any]

    def number(self, stat: str) -> float:
        return _number(self.stats.get(stat))

    @property
    def correlation(self) -> int | None:
        found = self.stats.get("correlation_id")
        return found if isinstance(found, int) and 0 < found < 2**63 else None


def _waits_for_host_memory(event: _Event) -> bool:
    """Memory space 5 of a layout is the host's."""
    return event.stats.get("hlo_category") == "copy-done" and "S(5)" in str(event.stats["instruction"])


def _number(value: Any) -> float:
    return value if isinstance(value, int | float) and math.isfinite(value) else 0


class _Plane:
    def __init__(self, message: Any) -> None:
        names = self._names = {entry.key: as_text(entry.value.name) for entry in message.stat_names}
        self._kinds = {entry.key: self._kind(entry.value) for entry in message.event_kinds}
        self.stats = statistics(message.stats, names)

    def _kind(self, kind: Any) -> tuple[str, dict[str, Any]]:
        """Its events' name and statistics. A TPU operator's own name is its whole instruction."""
        instruction = as_text(kind.name)
        name = (instruction.startswith("%") and as_text(kind.display_name)) or instruction
        return name, {"instruction": instruction} | statistics(kind.stats, self._names)

    def events(self, line: Any) -> Iterator[_Event]:
        for event in line.events:
            if event.kind not in self._kinds:
                continue
            name, shared = self._kinds[event.kind]
            stats = shared | statistics(event.stats, self._names)
            yield _Event(name, line.timestamp_ns, event.offset_ps / 1000, event.duration_ps / 1000, stats)


def _add_host_event(builder: TraceBuilder, event: _Event, thread: int) -> None:
    def add(kind: HostKind, name: str, correlation: int | None = None) -> None:
        builder.add_host(kind, name, thread, event.start_ns, event.duration_ns, correlation, event.offset_ns)

    if event.correlation is not None:
        # A launch says which operator it is for.
        if operator := event.stats.get("name") or event.stats.get("hlo_op"):
            add(HostKind.OPERATOR, str(operator))
            builder.count_other(-1)
        add(HostKind.RUNTIME, event.name, event.correlation)
    elif event.duration_ns == 0:
        builder.count_other(1)
    elif event.name.startswith("$"):
        add(HostKind.FUNCTION, event.name[1:])
    elif "hlo_op" in event.stats or "is_eager" in event.stats:
        add(HostKind.OPERATOR, event.name)
    else:
        add(HostKind.ANNOTATION, event.name)


def _add_device_event(builder: TraceBuilder, event: _Event, device: int, stream: int) -> None:
    category = str(event.stats.get("hlo_category", ""))
    if category in _CONTROL_FLOW:
        builder.count_other(1)
        return
    kind = DeviceKind.COLLECTIVE if _COLLECTIVE.match(category) else DeviceKind.KERNEL
    # An asynchronous operator states its bytes at both ends, and moves them in between.
    size = 0 if category.endswith(("-start", "-done")) else event.number("bytes_accessed")
    is_fill = "memset_details" in event.stats or event.name.startswith("Memset")
    if is_fill or "memcpy_details" in event.stats or event.name.startswith("Memcpy"):
        kind = DeviceKind.FILL if is_fill else copy_kind(event.name)
        details = str(event.stats.get("memset_details" if is_fill else "memcpy_details"))
        stated = re.search(r"\b(?:size|num_bytes):(\d{1,18})", details)
        size = int(stated[1]) if stated else 0
    builder.add_device(
        kind,
        event.name,
        device,
        stream,
        event.start_ns,
        event.duration_ns,
        event.correlation,
        event.offset_ns,
        bytes=size,
        flops=event.number("model_flops") or event.number("flops"),
        is_from_graph=bool(event.number("cuda_graph_id")),
    )


def _describe(builder: TraceBuilder, device: int, stats: dict[str, Any]) -> None:
    name = str(stats.get("device_type_string") or stats.get("gpu_device_name") or "")
    counts = (int(_number(stats.get(key))) % 2**31 for key in ("core_count", "compute_cap_major", "compute_cap_minor"))
    cores, major, minor = counts
    builder.describe_device(device, name, cores, major, minor, _number(stats.get("memory_size")))


def _add_steps(builder: TraceBuilder, marks: list[tuple[str, _Event]]) -> None:
    """Each device or thread marks its own part of a step."""
    origin = marks[0][1].start_ns if marks else 0
    spans: dict[str, tuple[float, float]] = {}
    for name, event in marks:
        start = event.start_ns - origin + event.offset_ns
        first, last = spans.get(name, (start, start))
        spans[name] = min(first, start), max(last, start + event.duration_ns)
    for name, (first, last) in spans.items():
        builder.add_step(name, origin, last - first, first)
    builder.count_other(-len(spans))
    whole = max((last - first for first, last in spans.values()), default=0)
    part = max((event.duration_ns for _, event in marks), default=0)
    if whole > 2 * part:
        builder.warn(f"The devices run a step at different times; none takes over {part / 1e6:.3g} ms for its part.")


def read(path: Path) -> Trace:
    planes, is_whole = read_planes(path)
    builder = TraceBuilder("xplane")
    host_steps: list[tuple[str, _Event]] = []
    device_steps: list[tuple[str, _Event]] = []
    track, host_waits = 0, 0
    for message in planes:
        plane, plane_name = _Plane(message), as_text(message.name)
        device = _DEVICE.match(plane_name)
        if device:
            _describe(builder, int(device[1]), plane.stats)
        for line in message.lines:
            track += 1
            if plane_name.startswith("/host:CPU"):
                for event in plane.events(line):
                    _add_host_event(builder, event, track)
                    if "step_num" in event.stats:
                        host_steps.append((f"{event.name} {event.stats['step_num']}", event))
            elif device and as_text(line.name).startswith("Stream #" if "GPU" in plane_name else "XLA Ops"):
                for event in plane.events(line):
                    _add_device_event(builder, event, int(device[1]), track)
                    host_waits += _waits_for_host_memory(event)
            else:
                # Derived from those above, so they repeat their time.
                builder.count_other(len(line.events))
                if device and line.name == "Steps":
                    device_steps += [(f"step {event.name}", event) for event in plane.events(line)]
    # The host runs ahead, so the devices' own marks are the better ones.
    _add_steps(builder, device_steps or host_steps)
    if host_waits:
        builder.warn(f"{host_waits} of the kernels named copy-done only wait for a copy to or from the host's memory.")
    if not is_whole:
        builder.warn(f"The file is cut off or damaged after {len(planes)} of its planes; only those were read.")
    trace = builder.finish()
    if not (trace.devices or trace.host):
        cause = "the profiler was stopped before anything ran" if is_whole else "it is cut off before the first"
        raise InputError(f"{path} is an xplane file with no events; {cause}")
    return trace
