"""Checks the Loop IR of a model by running it beside the model."""

from typing import Any

from solbound.errors import InputError
from solbound.targets import FileTarget, Model, builder, source_name
from solbound.validation.result import Check, Mode, Validation

__all__ = ["Check", "Validation", "validate"]


def validate(model: Model, args: Any = (), *, mode: Mode = "auto", seed: int = 0) -> Validation:
    """Runs a model and its Loop IR on the same inputs and random draws, and compares them.

    Args:
        model, args: As for `analyze`. A file's model is built from `seed`. A callable is run once for real.
        mode: `auto` takes `whole` unless the model is too big for the executor, or rounding decides its results.
        seed: For the weights, the inputs and the model's own random draws.
    """
    source = source_name(model)
    if not callable(model) and FileTarget.parse(model).is_loop:
        raise InputError(f"{source} is Loop IR already; validation compares it with a Python model")
    if mode not in ("auto", "whole", "operators"):
        raise InputError(f"mode must be auto, whole or operators, not '{mode}'")
    from solbound.validation import pytorch

    with builder(model, args) as build:
        return pytorch.validate(source, build, callable(model), mode, seed)
