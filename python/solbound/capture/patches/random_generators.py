"""The functions of `random` and `numpy.random` that use their global generators, and the ways to fresh entropy."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy.random

from solbound.capture.patches.symbol import Symbol

_LEAVING_STATE = {"getstate", "get_state", "get_bit_generator", "default_rng"}


def _functions(module: str, names: list[str]) -> tuple[Symbol, ...]:
    return tuple(Symbol(module, name) for name in names if name.islower() and name not in _LEAVING_STATE)


_FUNCTIONS = {
    Symbol("random", "_inst"): _functions("random", random.__all__),
    Symbol("numpy.random.mtrand", "_rand"): _functions("numpy.random", numpy.random.__all__),
}
_SEED = Symbol("random", "Random.seed")
_ENTROPY = Symbol("random", "_urandom")
"""`SystemRandom` and `secrets` call it, and so does NumPy for a generator with no seed."""


def global_generators() -> list[Any]:
    return [each.get() for each in _FUNCTIONS]


@contextmanager
def wrapping_draws(
    wrap: Callable[[Any, str, Callable[..., Any]], Callable[..., Any]], on_entropy: Callable[[], None]
) -> Iterator[None]:
    """`wrap` gets a global generator, and the name and the function that it is to replace."""
    own_seed, own_entropy = _SEED.get(), _ENTROPY.get()

    def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None:
            on_entropy()
        own_seed(generator, a, version)

    def entropy(size: int) -> Any:
        on_entropy()
        return own_entropy(size)

    with ExitStack() as stack:
        stack.enter_context(_SEED.replaced(seed))
        stack.enter_context(_ENTROPY.replaced(entropy))
        for generator, functions in _FUNCTIONS.items():
            for each in functions:
                stack.enter_context(each.replaced(wrap(generator.get(), each.path, each.get())))
        yield
