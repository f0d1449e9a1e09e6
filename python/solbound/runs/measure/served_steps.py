"""A language model at the batch and the lengths of each step of a server's trace."""

from functools import cache
from typing import NamedTuple

from solbound import _core
from solbound.errors import InputError
from solbound.hardware import Device
from solbound.settings import Settings
from solbound.support import progress
from solbound.workload import Fp32Policy, Workload


class _Pass(NamedTuple):
    batch: int
    prompt: int
    context: int


def _passes(step: _core.ServingStep, context: int) -> set[_Pass]:
    """Parts of the step, each with equal lengths. `context` is for decoding whose annotation states no keys."""
    prefill, decode = step.context, step.generation
    passes = {_Pass(count, queries, keys - queries) for count, queries, keys in prefill.groups()}
    passes |= {
        _Pass(count, queries, keys - queries if decode.keys else context) for count, queries, keys in decode.groups()
    }
    if len(passes) > 1:
        # All their tokens go through the weights, and single tokens attend least.
        passes.add(_Pass(prefill.queries + decode.queries, 1, 0))
    return passes


def _from_options(settings: Settings) -> set[_Pass]:
    if settings.batch is None or (settings.prompt is None and settings.context is None):
        raise InputError(
            "the trace's steps do not state their batch and lengths; give --batch, with --context for decode steps or "
            "--prompt for a prefill"
        )
    return {_Pass(settings.batch, settings.prompt or 1, settings.context or 0)}


def as_served(
    workload: Workload, timeline: _core.Trace, names: list[str], device: Device, fp32: Fp32Policy
) -> tuple[Workload, list[str]]:
    """One pass for each of the steps with these names, and notes on what was taken."""
    if timeline.has_collectives():
        raise InputError(
            "the trace has collectives, so its device ran only a part of the model; use `solbound trace` with --capture"
        )
    settings = workload._settings

    @cache
    def at(sizes: _Pass) -> Workload:
        return workload.resized(**sizes._asdict(), generate=0)

    @cache
    def seconds(sizes: _Pass) -> float:
        return at(sizes).analyze(device, fp32=fp32).cache_aware.seconds

    steps = [_core.parse_serving_step(name) for name in names or [""]]
    parts = [(step and _passes(step, settings.context or 0)) or _from_options(settings) for step in steps]
    with progress.stage("bounding each step"):
        chosen = [at(max(sorted(each), key=seconds) if len(each) > 1 else min(each))._core for each in parts]
    notes = [
        "Each step is one pass of the model. Its requests are taken to share no prefix, and to have their mean length."
    ]
    if any(len(each) > 1 for each in parts):
        notes.append("A step with unlike requests has the bound of its costliest part, which is low.")
    if settings.context is None and any(step and step.generation.count and not step.generation.keys for step in steps):
        notes.append("The steps do not state their keys, so decoding is taken with an empty cache. Give --context.")
    return Workload(_core.workload_of_steps(chosen)), notes
