"""Mamba 130M (Gu and Dao, 2023), a selective state-space model, in plain JAX: a `scan` over time in one over layers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Target = tuple[Callable[..., Any], tuple[Any, ...]]
LAYERS, WIDTH, INNER, STATE, RANK, TAPS, VOCABULARY = 24, 768, 1536, 16, 48, 4, 50280
LAYER_SHAPES = {
    "norm": (WIDTH,),
    "up": (WIDTH, 2 * INNER),
    "taps": (TAPS, 1, INNER),
    "taps_bias": (INNER,),
    "select": (INNER, RANK + 2 * STATE),
    "step": (RANK, INNER),
    "step_bias": (INNER,),
    "log_decay": (INNER, STATE),
    "skip": (INNER,),
    "down": (INNER, WIDTH),
}


def normed(x: Array, scale: Array) -> Array:
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-5) * scale


def block(x: Array, weights: dict[str, Array]) -> tuple[Array, None]:
    u, gate = jnp.split(normed(x, weights["norm"]) @ weights["up"], 2, -1)
    u = lax.conv_general_dilated(
        u[None], weights["taps"], (1,), [(TAPS - 1, 0)], None, None, ("NWC", "WIO", "NWC"), feature_group_count=INNER
    )
    u = jax.nn.silu(u[0] + weights["taps_bias"])
    steps, writes, reads = jnp.split(u @ weights["select"], [RANK, RANK + STATE], -1)
    steps = jax.nn.softplus(steps @ weights["step"] + weights["step_bias"])
    decay = -jnp.exp(weights["log_decay"])

    def advance(state: Array, token: tuple[Array, ...]) -> tuple[Array, Array]:
        value, step, write, read = token
        state = jnp.exp(step[:, None] * decay) * state + (step * value)[:, None] * write
        return state, state @ read

    _, y = lax.scan(advance, jnp.zeros((INNER, STATE)), (u, steps, writes, reads))
    return x + ((y + u * weights["skip"]) * jax.nn.silu(gate)) @ weights["down"], None


def logits(params: dict[str, Any], tokens: Array) -> Array:
    x, _ = lax.scan(block, params["embedding"][tokens], params["layers"])
    return jnp.matmul(normed(x, params["norm"]), params["embedding"].T)


def forward() -> Target:
    """2,048 tokens."""

    def weight(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    layers = {name: weight(LAYERS, *shape) for name, shape in LAYER_SHAPES.items()}
    params = {"embedding": weight(VOCABULARY, WIDTH), "layers": layers, "norm": weight(WIDTH)}
    return logits, (params, jax.ShapeDtypeStruct((2048,), jnp.int32))
