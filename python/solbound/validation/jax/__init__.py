"""Validation against JAX."""

from collections.abc import Callable

from solbound import _core
from solbound.capture.jax.run import capture
from solbound.capture.jax.tracing import trace_call
from solbound.targets import Invocation
from solbound.validation.jax.primitives import check_primitives
from solbound.validation.jax.whole import check_whole
from solbound.validation.result import Mode, Validation, fits_executor


def validate(source: str, build: Callable[[], Invocation], is_built: bool, mode: Mode, seed: int) -> Validation:
    """Arguments that are only shapes get random values, so it does not matter whether the model `is_built`."""
    call = trace_call(build)
    if mode == "whole" or (mode == "auto" and fits_executor(_core.lower(capture(call, trips=1).traced.op_graph))):
        checks = check_whole(call, seed)
        # Once rounding has spoilt one tensor, those computed from it show nothing either.
        if mode == "whole" or not any(check.is_rounding for check in checks):
            return Validation(source, "whole", checks)
    return Validation(source, "operators", check_primitives(call.jaxpr, seed))
