"""Checks the Loop IR of a model by running it beside the model."""

from typing import Any, Literal

from solbound import _core
from solbound.errors import InputError
from solbound.targets import FileTarget, Model, builder, source_name
from solbound.validation.result import Check, Validation

__all__ = ["Check", "Validation", "validate"]

# What the executor does in well under a minute on one core.
_MAX_PRODUCTS = 5e10
_MAX_POINTS = 1e9
_MAX_BYTES = 2**30


def validate(
    model: Model, args: Any = (), *, mode: Literal["auto", "whole", "operators"] = "auto", seed: int = 0
) -> Validation:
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
    from solbound.capture.run import capture
    from solbound.validation.operators import check_operators
    from solbound.validation.whole import check_whole, seeded

    with builder(model, args) as build, seeded(seed):
        captured = capture(build)
        products, points, peak_bytes = _core.lower(captured.graph.json).execution_cost()
        has_values = not callable(model) or all(storage.real is not None for storage in captured.graph.externals)
        fits = products <= _MAX_PRODUCTS and points <= _MAX_POINTS and peak_bytes <= _MAX_BYTES
        if mode == "whole" and not has_values:
            raise InputError("a whole model can be validated only on real tensors, and these are on the meta device")
        if mode == "whole" or (mode == "auto" and fits and has_values):
            checks = check_whole(build)
            # Once rounding has spoilt one tensor, those computed from it show nothing either.
            if mode == "whole" or not any(check.is_rounding for check in checks):
                return Validation(source, "whole", checks)
        return Validation(source, "operators", check_operators(captured.steps))
