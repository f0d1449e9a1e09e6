"""Twenty models, run here and held against their hard floors.

solbound calibrate && python bench/local_floors.py
"""

import sys
from collections.abc import Iterator
from typing import Any

from solbound.measure.comparison import headroom

Case = tuple[str, Any, tuple[Any, ...]]


def torch_cases() -> Iterator[Case]:
    import torch
    from torch import nn, randn

    yield "matrix product", torch.mm, (randn(1536, 1536), randn(1536, 1536))
    yield "bf16 linear", nn.Linear(512, 512).bfloat16(), (randn(64, 512).bfloat16(),)
    yield "matrix-vector, 256 MiB", nn.Linear(8192, 8192), (randn(1, 8192),)
    yield "scale in place, 256 MiB", lambda x: x.mul_(-1.0), (randn(2**26),)
    yield "MLP in cache", nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256)), (randn(128, 256),)
    yield "3x3 convolution", nn.Conv2d(128, 128, 3, padding=1), (randn(16, 128, 28, 28),)
    yield "depthwise convolution", nn.Conv2d(96, 96, 7, padding=3, groups=96), (randn(8, 96, 56, 56),)
    attention = nn.functional.scaled_dot_product_attention
    yield "causal attention", lambda q, k, v: attention(q, k, v, is_causal=True), tuple(randn(3, 1, 8, 1024, 64))
    yield "LSTM", nn.LSTM(256, 512), (randn(32, 32, 256),)
    yield "encoder layer", nn.TransformerEncoderLayer(512, 8, batch_first=True).eval(), (randn(4, 128, 512),)


def jax_cases() -> Iterator[Case]:
    import jax
    import jax.numpy as jnp
    import numpy as np

    generator = np.random.default_rng(0)

    def data(*shapes: tuple[int, ...], dtype: str = "float32") -> tuple[Any, ...]:
        return tuple(jnp.asarray(generator.standard_normal(shape, np.float32), dtype) for shape in shapes)

    def convolution(x: Any, w: Any) -> Any:
        return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    def recurrence(h: Any, xs: Any, w: Any) -> Any:
        return jax.lax.scan(lambda state, x: (jnp.tanh(state @ w + x), None), h, xs)[0]

    def mlp(x: Any, up: Any, down: Any) -> Any:
        return jax.nn.gelu(x @ up) @ down

    gradients = jax.grad(lambda *operands: jnp.square(mlp(*operands)).mean(), (1, 2))
    yield "matrix product", jnp.matmul, data((1536, 1536), (1536, 1536))
    yield "bf16 product", jnp.matmul, data((512, 1024), (1024, 1024), dtype="bfloat16")
    yield "matrix-vector, 256 MiB", jnp.matmul, data((8192, 8192), (8192,))
    yield "softmax, 128 MiB", jax.nn.softmax, data((8192, 4096))
    yield "MLP in cache", mlp, data((128, 256), (256, 512), (512, 256))
    yield "MLP gradients", gradients, data((512, 512), (512, 2048), (2048, 512))
    yield "3x3 convolution", convolution, data((16, 28, 28, 128), (3, 3, 128, 128))
    yield "1x1 convolution", convolution, data((8, 28, 28, 256), (1, 1, 256, 512))
    yield "attention", jax.nn.dot_product_attention, data(*[(1, 1024, 8, 64)] * 3)
    yield "recurrence", recurrence, data((32, 512), (64, 32, 512), (512, 512))


def main() -> int:
    print("| Framework | Model | Fastest run, ms | Hard floor, ms | Floor / run |\n|---|---|--:|--:|--:|")
    below = 0
    for framework, cases in (("PyTorch", torch_cases), ("JAX", jax_cases)):
        for name, model, arguments in cases():
            result = headroom(model, arguments, hw="local", run=True).to_dict()
            run, floor = result["latency"]["min_seconds"], result["bounds"]["hard_floor"]["seconds"]
            below += run < floor
            print(f"| {framework} | {name} | {run * 1e3:.3f} | {floor * 1e3:.3f} | {floor / run:.2f} |", flush=True)
    print(f"\n{below} below the hard floor")
    return int(below > 0)


if __name__ == "__main__":
    sys.exit(main())
