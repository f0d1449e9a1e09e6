"""XLA's profile, as JAX and TensorFlow save it: a plane for the host and one for each GPU or TPU core."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from solbound._core import DeviceKind, HostKind, Trace, TraceBuilder, copy_kind
from solbound.capture.hlo.module import HOST_MEMORY
from solbound.errors import InputError
from solbound.runs.traces.xplane_calls import (
    CONTROL_FLOW,
    Execution,
    Launch,
    doubts,
    executions_on_gpu,
    launches_in,
    with_true_end,
)
from solbound.runs.traces.xplane_events import Event, Plane, as_number
from solbound.runs.traces.xplane_messages import read_planes
from solbound.runs.traces.xplane_programs import Programs
from solbound.support.messages import as_text

_DEVICE = re.compile(r"/device:(?:GPU|TPU):(\d{1,9})$")
_COLLECTIVE = re.compile(r"all-(reduce|gather|to-all)|reduce-scatter|collective-")
_Lines = Mapping[int, Sequence[Event]]
"""By the number of their thread or stream."""


def _add_host_event(builder: TraceBuilder, event: Event, thread: int) -> None:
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
    elif event.name.startswith("ThunkExecutor::"):
        # A CPU's threads each run a part of a program in one, so its repeats are no steps.
        add(HostKind.RUNTIME, event.name)
    elif "hlo_op" in event.stats or "is_eager" in event.stats:
        add(HostKind.OPERATOR, event.name)
    else:
        add(HostKind.ANNOTATION, event.name)


def _add_host(builder: TraceBuilder, lines: _Lines, programs: Programs, spare_thread: int) -> None:
    """On a CPU, the events of instructions are the operators. Threads from `spare_thread` on are free."""
    ends = {each.stats["_c"]: each for line in lines.values() for each in line if "_c" in each.stats}
    operators = []
    for thread, line in lines.items():
        for event in line:
            if "hlo_op" in event.stats and event.correlation is None and (located := programs.locate(event)):
                operators.append((thread, located, *with_true_end(event, ends)))
            else:
                _add_host_event(builder, event, thread)
    seen = {located.instruction for _, located, _, _ in operators}
    # A small loop is compiled into one kernel, and has no events inside.
    enclosing = {
        each
        for each in {located for _, located, _, _ in operators}
        if each.instruction.opcode in CONTROL_FLOW and not seen.isdisjoint(each.inner())
    }
    handed_over: list[Event] = []
    for thread, located, event, is_longer in sorted(operators, key=lambda each: (each[2].start_ns, each[2].offset_ns)):
        if located in enclosing:
            builder.count_other(1)
            continue
        if is_longer:
            # Its thread goes on with other operators, which would seem to be a part of it.
            free = (k for k, last in enumerate(handed_over) if event.after(last) >= last.duration_ns)
            lane = next(free, len(handed_over))
            handed_over[lane : lane + 1], thread = [event], spare_thread + lane
        time = event.start_ns, event.duration_ns
        arguments = programs.arguments(located)
        builder.add_host(HostKind.OPERATOR, located.stem, thread, *time, None, event.offset_ns, arguments)


def _kind_of(event: Event, launch: Launch | None) -> DeviceKind:
    category, text = str(event.stats.get("hlo_category", "")), str(event.stats["instruction"])
    if category == "copy-done" and f"S({HOST_MEMORY})" in text:
        # It waits for the copy, whose destination is its result.
        return DeviceKind.COPY_OUT if f"S({HOST_MEMORY})" in text.partition(" copy-done(")[0] else DeviceKind.COPY_IN
    if "memset_details" in event.stats or event.name.startswith(("Memset", "__amd_rocclr_fillBuffer")):
        return DeviceKind.FILL
    if "memcpy_details" in event.stats or event.name.startswith("Memcpy"):
        return copy_kind(event.name)
    # ROCm's runtime makes some of its copies with a kernel.
    if event.name.startswith("__amd_rocclr_copyBuffer"):
        return copy_kind(launch.name if launch else "")
    return DeviceKind.COLLECTIVE if _COLLECTIVE.match(category) else DeviceKind.KERNEL


def _bytes_of(event: Event) -> float:
    if details := event.stats.get("memset_details") or event.stats.get("memcpy_details"):
        stated = re.search(r"\b(?:size|num_bytes):(\d{1,18})", str(details))
        return int(stated[1]) if stated else 0
    # An asynchronous operator states its bytes at both ends, and moves them in between.
    return 0 if str(event.stats.get("hlo_category")).endswith(("-start", "-done")) else event.number("bytes_accessed")


def _add_device(
    builder: TraceBuilder, device: int, lines: _Lines, programs: Programs, launches: Mapping[int, Launch]
) -> None:
    def kind(event: Event) -> DeviceKind:
        return _kind_of(event, launches.get(event.correlation or 0))

    work = [
        (stream, each)
        for stream, line in lines.items()
        for each in line
        if each.stats.get("hlo_category") not in CONTROL_FLOW
    ]
    builder.count_other(sum(map(len, lines.values())) - len(work))
    known = [(event, located) for _, event in work if (located := programs.locate(event))]
    # A TPU has one event for each execution, and no launches.
    executions = [Execution(located, [event], True) for event, located in known if event.correlation is None]
    executions += executions_on_gpu((each for each in known if each[0].correlation is not None), launches)
    executions = [
        each
        for each in executions
        if DeviceKind.KERNEL in map(kind, each.events) and not _COLLECTIVE.match(each.located.instruction.opcode)
    ]
    calls: dict[int, int] = {}
    for (located, events, _), doubt in zip(executions, doubts(executions), strict=True):
        call = builder.add_call(located.stem, programs.arguments(located, doubt), located.instruction.scopes())
        calls.update((id(each), call) for each in events)
    for stream, event in work:
        builder.add_device(
            kind(event),
            event.name,
            device,
            stream,
            event.start_ns,
            event.duration_ns,
            event.correlation,
            event.offset_ns,
            bytes=_bytes_of(event),
            flops=event.number("model_flops") or event.number("flops"),
            is_from_graph=bool(event.number("cuda_graph_id")),
            call=calls.get(id(event), -1),
        )


def _describe(builder: TraceBuilder, device: int, stats: dict[str, Any]) -> None:
    name = str(stats.get("device_type_string") or stats.get("gpu_device_name") or "")
    counts = (
        int(as_number(stats.get(key))) % 2**31 for key in ("core_count", "compute_cap_major", "compute_cap_minor")
    )
    cores, major, minor = counts
    builder.describe_device(device, name, cores, major, minor, as_number(stats.get("memory_size")))


def _add_steps(builder: TraceBuilder, marks: list[tuple[str, Event]]) -> None:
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
    messages, is_whole = read_planes(path)
    builder, planes = TraceBuilder("xplane"), [Plane(each) for each in messages]
    host: dict[int, list[Event]] = {}
    devices: defaultdict[int, dict[int, list[Event]]] = defaultdict(dict)
    device_steps: list[tuple[str, Event]] = []
    track = 0
    for plane in planes:
        device = _DEVICE.match(plane.name)
        if device:
            _describe(builder, int(device[1]), plane.stats)
        for line in plane.lines:
            track += 1
            if plane.name.startswith("/host:CPU"):
                host[track] = list(plane.events(line))
            elif device and as_text(line.name).startswith("Stream #" if "GPU" in plane.name else "XLA Ops"):
                devices[int(device[1])][track] = list(plane.events(line))
            else:
                # Derived from those above, so they repeat their time.
                builder.count_other(len(line.events))
                if device and line.name == "Steps":
                    device_steps += [(f"step {event.name}", event) for event in plane.events(line)]
    programs = Programs(planes, builder)
    launches = dict(each for line in host.values() for each in launches_in(line)) if devices else {}
    _add_host(builder, host, programs, track + 1)
    for number, lines in devices.items():
        _add_device(builder, number, lines, programs, launches)
    marks = (each for line in host.values() for each in line if "step_num" in each.stats)
    # The host runs ahead, so the devices' own marks are the better ones.
    _add_steps(builder, device_steps or [(f"{each.name} {each.stats['step_num']}", each) for each in marks])
    if not is_whole:
        builder.warn(f"The file is cut off or damaged after {len(planes)} of its planes; only those were read.")
    trace = builder.finish()
    if not (trace.devices or trace.host):
        cause = "the profiler was stopped before anything ran" if is_whole else "it is cut off before the first"
        raise InputError(f"{path} is an xplane file with no events; {cause}")
    return trace
