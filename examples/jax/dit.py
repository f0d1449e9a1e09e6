"""The diffusion transformer DiT-XL/2 (Peebles and Xie, 2022) in Linen, on the latents of a 256 by 256 image."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

Target = tuple[Callable[..., Any], tuple[Any, ...]]
LAYERS, WIDTH, HEADS, PATCH, SIDE, CHANNELS, CLASSES = 28, 1152, 16, 2, 32, 4, 1000
GRID = SIDE // PATCH
floats = partial(jax.ShapeDtypeStruct, dtype=jnp.float32)


def modulated(x: Array, shift: Array, scale: Array) -> Any:
    return nn.LayerNorm(use_bias=False, use_scale=False)(x) * (1 + scale) + shift


class Block(nn.Module):
    """The condition shifts and scales the input of each branch, and gates its output (adaLN-Zero)."""

    @nn.compact
    def __call__(self, x: Array, condition: Array) -> tuple[Array, None]:
        controls = jnp.split(nn.Dense(6 * WIDTH)(nn.silu(condition)), 6, -1)
        x += controls[2] * nn.MultiHeadDotProductAttention(HEADS)(modulated(x, *controls[:2]))
        return x + controls[5] * nn.Dense(WIDTH)(nn.gelu(nn.Dense(4 * WIDTH)(modulated(x, *controls[3:5])))), None


class Dit(nn.Module):
    @nn.compact
    def __call__(self, latents: Array, time: Array, label: Array) -> Array:
        """The noise in the latents, and its variance."""
        x = nn.Conv(WIDTH, (PATCH, PATCH), PATCH)(latents).reshape(-1, WIDTH)
        x += self.param("positions", nn.initializers.normal(), x.shape)
        angles = time * 10_000 ** (-jnp.arange(128) / 128)
        clock = nn.Dense(WIDTH)(nn.silu(nn.Dense(WIDTH)(jnp.concatenate([jnp.cos(angles), jnp.sin(angles)]))))
        condition = clock + nn.Embed(CLASSES + 1, WIDTH)(label)
        layers = nn.scan(Block, {"params": 0}, split_rngs={"params": True}, in_axes=nn.broadcast, length=LAYERS)
        x, _ = layers(name="layers")(x, condition)
        x = modulated(x, *jnp.split(nn.Dense(2 * WIDTH)(nn.silu(condition)), 2))
        patches = nn.Dense(PATCH * PATCH * 2 * CHANNELS)(x).reshape(GRID, GRID, PATCH, PATCH, -1)
        return patches.swapaxes(1, 2).reshape(SIDE, SIDE, -1)


def initialised(model: nn.Module, *inputs: Any) -> Target:
    return model.apply, (jax.eval_shape(model.init, jax.random.key(0), *inputs), *inputs)


def block() -> Target:
    """One of the 28 blocks."""
    return initialised(Block(), floats((GRID * GRID, WIDTH)), floats((WIDTH,)))


def forward() -> Target:
    """One pass."""
    return initialised(Dit(), floats((SIDE, SIDE, CHANNELS)), floats(()), jax.ShapeDtypeStruct((), jnp.int32))


def sample(steps: int = 250) -> Target:
    """One image by DDIM. The `fori_loop` stays a loop, so its steps are analysed once."""
    apply, (params, noise, _, label) = forward()

    def denoise(params: Any, noise: Array, label: Array) -> Any:
        signal = jnp.concatenate([jnp.ones(1), jnp.cumprod(1 - jnp.linspace(1e-4, 0.02, 1000))])

        def step(number: Array, x: Array) -> Any:
            level = (steps - number) * (1000 // steps)
            now, then = signal[level], signal[level - 1000 // steps]
            found = apply(params, x, level - 1.0, label)[..., :CHANNELS]
            return jnp.sqrt(then / now) * (x - jnp.sqrt(1 - now) * found) + jnp.sqrt(1 - then) * found

        return lax.fori_loop(0, steps, step, noise)

    return denoise, (params, noise, label)
