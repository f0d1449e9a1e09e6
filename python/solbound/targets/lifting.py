"""From a target, through the front end that reads it, to the core's workload."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from solbound import _core
from solbound.capture.graph import Assumption, Traced
from solbound.capture.invocation import Invocation
from solbound.checkpoints.files import left_out
from solbound.errors import InputError, read_text
from solbound.settings import Settings
from solbound.targets.generation import decode_phases
from solbound.targets.kinds import Kind, Model, builder, kind_of, source_name

Fill = Callable[[str], str]
"""From an op graph to the same with its defined operators filled in."""


def _unfilled(op_graph: str) -> str:
    return op_graph


def lift_traced(traced: Traced, settings: Settings, fill: Fill = _unfilled, warnings: Sequence[str] = ()) -> _core.Pass:
    changes = settings.type_changes()
    return _core.lift_op_graph(fill(traced.op_graph), changes, traced.assumptions, dict(traced.formats), warnings)


def _with_recipe(traced: Traced, settings: Settings, held: str = "the weights' own type") -> Traced:
    """Says how a training step is taken, since its memory differs threefold between the usual ways."""
    if not settings.train:
        return traced
    state = "weights, gradients and AdamW's moments" if settings.train == "adamw" else "weights and gradients"
    text = f"Training holds {state} in {settings.dtype or held}"
    if settings.autocast:
        text += f", and computes under {settings.autocast} autocast."
    else:
        text += ", with no master copy. The usual mixed precision is --dtype fp32 --autocast bf16."
    return replace(traced, assumptions=[*traced.assumptions, Assumption(text, False)])


def _trace_pytorch(build: Callable[[], Invocation], settings: Settings) -> Traced:
    from solbound.capture.pytorch.dtypes import FLOAT_TYPES
    from solbound.capture.pytorch.run import capture
    from solbound.capture.pytorch.training import as_set

    captured = capture(as_set(build, settings))
    if not settings.train:
        return captured.traced
    types = {each.layout.dtype for each in captured.graph.externals if each.is_parameter}
    held = [" and ".join(name for name, dtype in FLOAT_TYPES.items() if dtype in types)]
    # A step updates floating weights, however a checkpoint stores them.
    return _with_recipe(replace(captured.traced, formats={}), settings, *filter(None, held))


def lift_pytorch(build: Callable[[], Invocation], settings: Settings, fill: Fill = _unfilled) -> _core.Pass:
    traced = _trace_pytorch(build, settings)
    # `from_pretrained` leaves an error in place of the formats of a scheme that it could not apply.
    refusals = dict.fromkeys(each for each in traced.formats.values() if isinstance(each, InputError))
    formats = {number: each for number, each in traced.formats.items() if each not in refusals}
    return lift_traced(
        replace(traced, formats=formats), settings, fill, [left_out(each, settings) for each in refusals]
    )


def _lift_transformers(target: str, settings: Settings, fill: Fill) -> _core.Workload:
    from solbound.targets.zoo.hf import open_model

    model = open_model(target, settings)

    def lift(traced: Traced) -> _core.Pass:
        return lift_traced(traced, model.what_ifs, fill, model.warnings())

    if settings.train or not model.generates:
        kind = "a training step" if settings.train else "a model that does not generate text"
        settings.allow_only(kind, "batch", "prompt", "sizes", "train", "autocast")
        return _core.Workload(lift(model.as_stated(_trace_pytorch(model.build, settings))))
    settings.allow_only("generation; give --dtype instead", "batch", "prompt", "sizes", "generate", "context")
    prefill = lift(model.prefill())
    decode = decode_phases(lambda at: lift(model.decode(at)), model.decoded, model.limits)
    return _core.Workload(_core.Request(model.batch, model.prompt), prefill, decode)


def _lift_one_pass(model: Model, args: Any, settings: Settings, reader: str, fill: Fill) -> _core.Pass:
    path = Path(source_name(model))
    if reader == "loop":
        program = _core.parse_program(read_text(path), str(path)).resize(dict(settings.sizes))
        return _core.lift(program, settings.type_changes())
    if reader == "onnx":
        from solbound.capture.onnx.run import trace as trace_onnx

        return lift_traced(trace_onnx(path, settings), settings, fill)
    with builder(model, args, settings) as build:
        if reader == "pytorch":
            return lift_pytorch(build, settings, fill)
        from solbound.capture.jax.run import trace as trace_jax

        return lift_traced(_with_recipe(trace_jax(build, settings), settings), settings, fill)


def lift_target(model: Model, args: Any, settings: Settings, reader: str, fill: Fill = _unfilled) -> _core.Workload:
    """`reader` is what `front_end` says of the model."""
    if kind_of(model) is Kind.TRANSFORMERS:
        return _lift_transformers(source_name(model), settings, fill)
    return _core.Workload(_lift_one_pass(model, args, settings, reader, fill))
