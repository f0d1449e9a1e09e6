"""A neural radiance field (Mildenhall et al., 2020) in NNX, written for one ray and batched with `vmap`.

A coarse network at 64 even depths says where along the ray a fine one should look, at 128 more.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

Target = tuple[Callable[..., Any], tuple[Any, ...]]
WIDTH, COARSE, FINE, NEAR, FAR = 256, 64, 128, 2.0, 6.0
PLACE_OCTAVES, VIEW_OCTAVES = 10, 4


def encoded(x: Array, octaves: int) -> Array:
    angles = (x[..., None] * 2.0 ** jnp.arange(octaves)).reshape(*x.shape[:-1], -1)
    return jnp.concatenate([x, jnp.sin(angles), jnp.cos(angles)], -1)


def relu_layers(rngs: nnx.Rngs, inputs: int, count: int) -> nnx.Sequential:
    layers = (nnx.Linear(WIDTH if number else inputs, WIDTH, rngs=rngs) for number in range(count))
    return nnx.Sequential(*(part for layer in layers for part in (layer, nnx.relu)))


class Field(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        place, view = 3 + 6 * PLACE_OCTAVES, 3 + 6 * VIEW_OCTAVES
        self.early, self.late = relu_layers(rngs, place, 5), relu_layers(rngs, WIDTH + place, 3)
        self.density, self.features = nnx.Linear(WIDTH, 1, rngs=rngs), nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        self.shade, self.colour = nnx.Linear(WIDTH + view, WIDTH // 2, rngs=rngs), nnx.Linear(WIDTH // 2, 3, rngs=rngs)

    def __call__(self, origin: Array, direction: Array, depths: Array) -> tuple[Array, Array]:
        """The ray's colour, and the share of it that each depth gives."""
        places = encoded(origin + depths[:, None] * direction, PLACE_OCTAVES)
        x = self.late(jnp.concatenate([self.early(places), places], 1))
        views = jnp.tile(encoded(direction, VIEW_OCTAVES), (len(depths), 1))
        colours = nnx.sigmoid(self.colour(nnx.relu(self.shade(jnp.concatenate([self.features(x), views], 1)))))
        thickness = nnx.relu(self.density(x)[:, 0]) * jnp.diff(depths, append=FAR)
        shares = jnp.exp(thickness - jnp.cumsum(thickness)) * -jnp.expm1(-thickness)
        return shares @ colours, shares


class Nerf(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.coarse, self.fine = Field(rngs), Field(rngs)

    def __call__(self, origin: Array, direction: Array) -> tuple[Array, Array]:
        depths = jnp.linspace(NEAR, FAR, COARSE)
        rough, shares = self.coarse(origin, direction, depths)
        total = jnp.cumsum(shares + 1e-5)
        likely = jnp.interp(jnp.linspace(0, total[-1], FINE), total, depths)
        return rough, self.fine(origin, direction, jnp.sort(jnp.concatenate([depths, likely])))[0]


def render(model: Nerf, origins: Array, directions: Array) -> tuple[Array, Array]:
    return jax.vmap(model)(origins, directions)


def forward() -> Target:
    """4,096 rays."""
    rays = jax.ShapeDtypeStruct((4096, 3), jnp.float32)
    return render, (nnx.eval_shape(lambda: Nerf(nnx.Rngs(0))), rays, rays)
