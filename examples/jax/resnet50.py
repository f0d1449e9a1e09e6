"""ResNet-50 (He et al., 2015) in Linen, with the stride on each block's 3 by 3 convolution ("v1.5")."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

Target = tuple[Callable[..., Any], tuple[Any, ...]]


class Convolution(nn.Module):
    width: int
    size: int = 1
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Any:
        x = nn.Conv(self.width, (self.size, self.size), self.stride, self.size // 2, use_bias=False)(x)
        return nn.BatchNorm(use_running_average=True)(x)


class Bottleneck(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: Array) -> Any:
        branch = nn.relu(Convolution(self.width)(x))
        branch = nn.relu(Convolution(self.width, 3, self.stride)(branch))
        branch = Convolution(4 * self.width)(branch)
        return nn.relu(branch + (x if x.shape == branch.shape else Convolution(4 * self.width, 1, self.stride)(x)))


class ResNet50(nn.Module):
    @nn.compact
    def __call__(self, images: Array) -> Array:
        x = nn.max_pool(nn.relu(Convolution(64, 7, 2)(images)), (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, blocks in enumerate((3, 4, 6, 3)):
            for block in range(blocks):
                x = Bottleneck(64 << stage, 2 if stage and not block else 1)(x)
        return nn.Dense(1000)(x.mean((1, 2)))


def forward() -> Target:
    """32 images."""
    model, images = ResNet50(), jax.ShapeDtypeStruct((32, 224, 224, 3), jnp.float32)
    return model.apply, (jax.eval_shape(model.init, jax.random.key(0), images), images)
