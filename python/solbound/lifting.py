"""From a target, through the front end that reads it, to the core's workload."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from solbound import _core
from solbound.capture.graph import Traced
from solbound.capture.invocation import Invocation
from solbound.errors import read_text
from solbound.generation import decode_stretches
from solbound.settings import Settings
from solbound.targets import Kind, Model, builder, kind_of, source_name

Lifted = _core.Workload | _core.Generation
Fill = Callable[[str], str]
"""From an op graph to the same with its defined operators filled in."""


def _unfilled(op_graph: str) -> str:
    return op_graph


def lift_traced(traced: Traced, settings: Settings, fill: Fill = _unfilled) -> _core.Workload:
    return _core.lift_op_graph(fill(traced.op_graph), settings.type_changes(), traced.assumptions)


def lift_pytorch(build: Callable[[], Invocation], settings: Settings, fill: Fill = _unfilled) -> _core.Workload:
    from solbound.capture.pytorch.run import capture
    from solbound.capture.pytorch.training import as_set

    return lift_traced(capture(as_set(build, settings)).traced, settings, fill)


def _lift_transformers(target: str, settings: Settings, fill: Fill) -> Lifted:
    from solbound.zoo.hf import open_model

    model = open_model(target, settings)
    settings = model.settings
    if settings.train or not model.generates:
        kind = "a training step" if settings.train else "a model that does not generate text"
        settings.allow_only(kind, "batch", "prompt", "sizes", "train", "autocast")
        return lift_pytorch(model.build, settings, fill)
    settings.allow_only("generation; give --dtype instead", "batch", "prompt", "sizes", "generate", "context")
    prefill = lift_traced(model.prefill(), settings, fill)
    decode = decode_stretches(lambda at: lift_traced(model.decode(at), settings, fill), model.decoded, model.limits)
    return _core.Generation(model.batch, model.prompt, prefill, decode)


def lift_target(model: Model, args: Any, settings: Settings, reader: str, fill: Fill = _unfilled) -> Lifted:
    """`reader` is what `front_end` says of the model."""
    path = Path(source_name(model))
    if reader == "loop":
        program = _core.parse_program(read_text(path), str(path)).resize(dict(settings.sizes))
        return _core.lift(program, settings.type_changes())
    if reader == "onnx":
        from solbound.capture.onnx.run import trace as trace_onnx

        return lift_traced(trace_onnx(path, settings), settings, fill)
    if kind_of(model) is Kind.TRANSFORMERS:
        return _lift_transformers(source_name(model), settings, fill)
    with builder(model, args, settings) as build:
        if reader == "pytorch":
            return lift_pytorch(build, settings, fill)
        from solbound.capture.jax.run import trace as trace_jax

        return lift_traced(trace_jax(build, settings), settings, fill)
