"""From the profile's events to a timeline. Each `model_run` is a step, and each node a call in a module of its name."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from solbound._core import DeviceKind, HostKind, Trace, TraceBuilder, copy_kind
from solbound.errors import InputError, require
from solbound.runs.traces.json_records import Records, amount_of, text_of
from solbound.runs.traces.onnx_runtime.nodes import Node, node_of
from solbound.runs.traces.onnx_runtime.padding import without_padding
from solbound.runs.traces.onnx_runtime.readings import best_case_of, readings_of
from solbound.runs.traces.stated import StatedLayers

MOST_EVENTS = 2_000_000
_NODE_SUFFIX = "_kernel_time"
# The others hand their work to a device, and return before it is done.
_ON_THE_CPU = {"", "CPU", "Xnnpack", "Dnnl", "ACL", "ArmNN"}
_HOST_TIMES = "the profile has only the host's times, and not those of the device's kernels"
_ASSUMED = (
    "ONNX Runtime records no attributes. A convolution's are from the model's file or fitted to its shapes, a pool's "
    "window has two elements, attention is causal, and fused activations are left out. "
    "Operands with the same type and extents are taken to be one tensor."
)
_BEST_CASES = (
    "A convolution may be dilated or have padded channels, and packed weights may have 2 bits, so such layers are "
    "bounded at their best case, which may be far too low. For their real bounds, give the model's .onnx file as "
    "--capture."
)


class _Span(NamedTuple):
    name: str
    lane: int
    """A thread or a stream."""
    start: int
    duration: float


@dataclass(slots=True)
class _Execution:
    span: _Span
    node: Node
    provider: str
    kernels: list[_Span] = field(default_factory=list)


class _Profile:
    def __init__(self, builder: TraceBuilder) -> None:
        self.runs: list[_Span] = []
        self.executions: list[_Execution] = []
        self.other_kernels: list[_Span] = []
        self.untimed = 0
        self._builder = builder
        self._lanes: dict[str, int] = {}
        self._nodes: dict[str, Node] = {}
        self._latest: dict[str, _Execution] = {}

    def add(self, event: dict[str, Any]) -> None:
        category, name = event.get("cat"), text_of(event.get("name"))
        arguments = event["args"] if isinstance(event.get("args"), dict) else {}
        is_node = category == "Node" and not name.endswith(("_fence_before", "_fence_after"))
        if not (is_node or category == "Kernel" or name == "model_run"):
            self._builder.count_other(1)
            return
        start, duration = amount_of(event.get("ts")), amount_of(event.get("dur"))
        if start is None or duration is None:
            self.untimed += 1
            return
        lane = str(arguments.get("stream") if category == "Kernel" else event.get("tid"))
        span = _Span(name, self._lanes.setdefault(lane, len(self._lanes)), round(start * 1000), duration * 1000)
        if is_node:
            self._add_node(span._replace(name=name.removesuffix(_NODE_SUFFIX)), arguments)
            self._latest[name] = self.executions[-1]
        elif category == "Kernel":
            # A node's kernels follow it in the file.
            parent = self._latest.get(text_of(arguments.get("parent_name")))
            (parent.kernels if parent else self.other_kernels).append(span)
        else:
            self.runs.append(span)

    def _add_node(self, span: _Span, arguments: dict[str, Any]) -> None:
        key = repr([span.name, *map(arguments.get, ("op_name", "input_type_shape", "output_type_shape"))])
        if key not in self._nodes:
            self._nodes[key] = node_of(span.name, arguments)
        provider = text_of(arguments.get("provider")).removesuffix("ExecutionProvider")
        self.executions.append(_Execution(span, self._nodes[key], provider))


def _bounded(layers: StatedLayers, node: Node, has_kernel: bool = False) -> int:
    """Windows and the width of packed weights are not recorded."""
    is_fitted = any(word in node.op for word in ("Conv", "Pool", "NBits"))
    readings = partial(readings_of, node, has_kernel)
    return layers.bounded((node, has_kernel), node.inputs, readings, is_fitted, partial(best_case_of, node))


def _completed(executions: list[_Execution], model: Path | None) -> list[Node]:
    nodes = without_padding([each.node for each in executions])
    if model is None:
        return nodes
    require("onnx", "the model's file", "onnx")
    from solbound.runs.traces.onnx_runtime.model_file import ModelFile

    completed = cache(ModelFile(model).completed)
    return [completed(each.span.name, each.node, node) for each, node in zip(executions, nodes, strict=True)]


def _add_kernel(builder: TraceBuilder, kernel: _Span, launch: int | None = None, call: int = -1) -> None:
    is_copy = kernel.name.startswith(("Memcpy", "CopyHost", "CopyDevice"))
    kind = copy_kind(kernel.name) if is_copy else DeviceKind.KERNEL
    builder.add_device(kind, kernel.name, 0, kernel.lane, kernel.start, kernel.duration, launch, call=call)


def _add_nodes(builder: TraceBuilder, profile: _Profile, model: Path | None) -> None:
    layers, executions = StatedLayers(builder), profile.executions
    has_kernels = bool(profile.other_kernels) or any(each.kernels for each in executions)
    devices = sorted({each.provider for each in executions} - _ON_THE_CPU)
    if devices and not has_kernels:
        builder.warn(
            f"Nodes ran on the {devices[0][:40]} provider, so their times are the host's and have no bound. For the "
            "kernels' times, use a build of ONNX Runtime with --enable_cuda_profiling, or the device's own profiler."
        )
    elif executions:
        builder.warn(_ASSUMED)
    nodes = _completed(executions, model)
    for launch, (execution, node) in enumerate(zip(executions, nodes, strict=True)):
        name, thread, start, duration = execution.span
        if has_kernels:
            builder.add_host(HostKind.RUNTIME, node.op, thread, start, duration, launch if execution.kernels else None)
            if execution.kernels:
                call = builder.add_call(node.op, _bounded(layers, node, has_kernel=True), name)
                for kernel in execution.kernels:
                    _add_kernel(builder, kernel, launch, call)
            continue
        work = layers.unbounded(_HOST_TIMES) if devices else _bounded(layers, node)
        builder.add_host(HostKind.MODULE, name, thread, start, duration)
        builder.add_host(HostKind.OPERATOR, node.op, thread, start, duration, arguments=work)
    for kernel in profile.other_kernels:
        _add_kernel(builder, kernel)
    if layers.has_best_cases:
        builder.warn(_BEST_CASES)


def read(chunks: Iterator[bytes], model: Path | None = None) -> Trace:
    """`model` is the .onnx file that ran."""
    builder, records = TraceBuilder("ONNX Runtime"), Records(chunks, MOST_EVENTS)
    profile = _Profile(builder)
    for event in records:
        profile.add(event)
    if not profile.executions and not profile.other_kernels:
        cause = "it is cut off or damaged" if records.warning else "call end_profiling() after the session has run"
        raise InputError(f"this is a profile of ONNX Runtime, but it has no node with a valid time; {cause}")
    if records.warning:
        builder.warn(records.warning)
    if profile.untimed:
        builder.warn(f"{profile.untimed} of the events had no time or a negative or impossible one, and were left out.")
    _add_nodes(builder, profile, model)
    runs = sorted(profile.runs, key=lambda each: each.start)
    if any(later.start < run.start + run.duration for run, later in pairwise(runs)):
        builder.warn("Several runs were under way at once, so a step holds parts of others; profile one at a time.")
    for number, run in enumerate(runs, 1):
        builder.add_step(f"model_run {number}", run.start, run.duration)
    return builder.finish()
