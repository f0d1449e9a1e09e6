"""The table of what each primitive becomes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jax.extend.core import JaxprEqn

from solbound.capture.jax.avals import type_of
from solbound.capture.values import Type, Value

Rule = Callable[..., Value | Sequence[Value] | None]
"""From the tape, the equation and its operands to its outputs. None leaves the equation opaque."""
RULES: dict[str, Rule] = {}
_Rule = TypeVar("_Rule", bound=Rule)


def rule(names: str) -> Callable[[_Rule], _Rule]:
    """`names` are separated by spaces."""

    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def result_aval(equation: JaxprEqn) -> Any:
    return equation.outvars[0].aval


def result_type(equation: JaxprEqn) -> Type:
    return type_of(result_aval(equation))


def integers(values: Any) -> tuple[int, ...]:
    """Parameters may hold NumPy's."""
    return tuple(map(int, values))
