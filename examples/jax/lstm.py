"""The large LSTM language model of Zaremba et al. (2014) in Linen. `nn.RNN` is a `scan` over time."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

Target = tuple[Callable[..., Any], tuple[Any, ...]]
LAYERS, WIDTH, VOCABULARY, BATCH, STEPS = 2, 1500, 10_000, 20, 35


class LanguageModel(nn.Module):
    @nn.compact
    def __call__(self, words: Array, carries: list[Any]) -> tuple[Array, list[Any]]:
        x: Any = nn.Embed(VOCABULARY, WIDTH)(words)
        after = []
        for carry in carries:
            carry, x = nn.RNN(nn.OptimizedLSTMCell(WIDTH), return_carry=True)(x, initial_carry=carry)
            after.append(carry)
        return nn.Dense(VOCABULARY)(x), after


def forward() -> Target:
    """One stretch of 20 texts, from the state that the stretch before has left."""
    model, words = LanguageModel(), jax.ShapeDtypeStruct((BATCH, STEPS), jnp.int32)
    state = jax.ShapeDtypeStruct((BATCH, WIDTH), jnp.float32)
    carries = [(state, state)] * LAYERS
    return model.apply, (jax.eval_shape(model.init, jax.random.key(0), words, carries), words, carries)
