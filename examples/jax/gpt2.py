"""GPT-2 small (Radford et al., 2019) in Linen. Its layers are one `scan`, and each is under `remat`."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

Target = tuple[Callable[..., Any], tuple[Any, ...]]
LAYERS, WIDTH, HEADS, CONTEXT, VOCABULARY = 12, 768, 12, 1024, 50257


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: Array, _: None) -> tuple[Array, None]:
        heads = nn.DenseGeneral((3, HEADS, WIDTH // HEADS))(nn.LayerNorm()(x))
        attended = jax.nn.dot_product_attention(*jnp.unstack(heads, axis=2), is_causal=True)
        x += nn.DenseGeneral(WIDTH, axis=(2, 3))(attended)
        return x + nn.Dense(WIDTH)(nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x)))), None


class Gpt2(nn.Module):
    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        embedding = nn.Embed(VOCABULARY, WIDTH)
        x = embedding(tokens) + self.param("positions", nn.initializers.normal(), (CONTEXT, WIDTH))[: tokens.shape[1]]
        layers = nn.scan(nn.remat(Block), variable_axes={"params": 0}, split_rngs={"params": True}, length=LAYERS)
        x, _ = layers(name="layers")(x, None)
        return embedding.attend(nn.LayerNorm()(x))


def forward() -> Target:
    """The logits for a full context."""
    model, tokens = Gpt2(), jax.ShapeDtypeStruct((1, CONTEXT), jnp.int32)
    return model.apply, (jax.eval_shape(model.init, jax.random.key(0), tokens), tokens)


def gradients() -> Target:
    """What `remat` computes again counts in `nominal_macs` and in the unfused bound, but not in `macs`."""
    apply, (params, tokens) = forward()

    def loss(params: Any, tokens: Array, following: Array) -> Array:
        return -jnp.take_along_axis(nn.log_softmax(apply(params, tokens)), following[..., None], -1).mean()

    return jax.grad(loss), (params, tokens, tokens)
