"""ViT-B/16 (Dosovitskiy et al., 2020) in NNX, written for one image and batched with `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

Target = tuple[Callable[..., Any], tuple[Any, ...]]
LAYERS, WIDTH, HEADS, PATCH, SIDE = 12, 768, 12, 16, 224


class Block(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.attention_norm, self.mlp_norm = nnx.LayerNorm(WIDTH, rngs=rngs), nnx.LayerNorm(WIDTH, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(HEADS, WIDTH, decode=False, rngs=rngs)
        self.up, self.down = nnx.Linear(WIDTH, 4 * WIDTH, rngs=rngs), nnx.Linear(4 * WIDTH, WIDTH, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        x += self.attention(self.attention_norm(x))
        return x + self.down(nnx.gelu(self.up(self.mlp_norm(x))))


class Vit(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.patches = nnx.Conv(3, WIDTH, (PATCH, PATCH), PATCH, rngs=rngs)
        self.token = nnx.Param(jnp.zeros((1, WIDTH)))
        self.positions = nnx.Param(jnp.zeros((1 + (SIDE // PATCH) ** 2, WIDTH)))
        self.blocks = nnx.Sequential(*(Block(rngs) for _ in range(LAYERS)))
        self.norm, self.head = nnx.LayerNorm(WIDTH, rngs=rngs), nnx.Linear(WIDTH, 1000, rngs=rngs)

    def __call__(self, image: Array) -> Array:
        x = jnp.concatenate([self.token[...], self.patches(image).reshape(-1, WIDTH)]) + self.positions[...]
        return self.head(self.norm(self.blocks(x))[0])


def classify(model: Vit, images: Array) -> Array:
    return jax.vmap(model)(images)


def forward() -> Target:
    """32 images. Only the class token leaves the last block, so most of that block is not in `macs`."""
    return classify, (nnx.eval_shape(lambda: Vit(nnx.Rngs(0))), jax.ShapeDtypeStruct((32, SIDE, SIDE, 3), jnp.float32))
