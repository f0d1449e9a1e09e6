"""MLP-Mixer B/16 (Tolstikhin et al., 2021) in NNX, with a training step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

Target = tuple[Callable[..., Any], tuple[Any, ...]]
LAYERS, WIDTH, PATCH, SIDE, BATCH = 12, 768, 16, 224, 32


def mlp(width: int, hidden: int, rngs: nnx.Rngs) -> nnx.Sequential:
    return nnx.Sequential(nnx.Linear(width, hidden, rngs=rngs), nnx.gelu, nnx.Linear(hidden, width, rngs=rngs))


class Block(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.token_norm, self.channel_norm = nnx.LayerNorm(WIDTH, rngs=rngs), nnx.LayerNorm(WIDTH, rngs=rngs)
        self.tokens, self.channels = mlp((SIDE // PATCH) ** 2, 384, rngs), mlp(WIDTH, 3072, rngs)

    def __call__(self, x: Array) -> Any:
        x += self.tokens(self.token_norm(x).mT).mT
        return x + self.channels(self.channel_norm(x))


class Mixer(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.patches = nnx.Conv(3, WIDTH, (PATCH, PATCH), PATCH, rngs=rngs)
        self.blocks = nnx.Sequential(*(Block(rngs) for _ in range(LAYERS)))
        self.norm, self.head = nnx.LayerNorm(WIDTH, rngs=rngs), nnx.Linear(WIDTH, 1000, rngs=rngs)

    def __call__(self, images: Array) -> Array:
        x = self.patches(images).reshape(len(images), -1, WIDTH)
        return self.head(self.norm(self.blocks(x)).mean(1))


def forward() -> Target:
    """32 images."""
    images = jax.ShapeDtypeStruct((BATCH, SIDE, SIDE, 3), jnp.float32)
    return Mixer.__call__, (nnx.eval_shape(lambda: Mixer(nnx.Rngs(0))), images)


def train_step() -> Target:
    """The weights after one step of gradient descent."""

    def loss(model: Mixer, images: Array, labels: Array) -> Array:
        return -jnp.take_along_axis(nnx.log_softmax(model(images)), labels[:, None], 1).mean()

    def step(model: Mixer, images: Array, labels: Array) -> Any:
        return jax.tree.map(lambda weight, slope: weight - 1e-3 * slope, model, jax.grad(loss)(model, images, labels))

    return step, (*forward()[1], jax.ShapeDtypeStruct((BATCH,), jnp.int32))
