"""Multi-head latent attention at the sizes of DeepSeek-V3, in the order in which its paper defines it.

The cache holds one short latent vector for each token, and every call expands all of it into keys and values.

    solbound advise examples/latent_attention.py:decode --hw h100-sxm
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Sizes:
    width: int = 7168
    heads: int = 128
    query_rank: int = 1536
    latent: int = 512
    key: int = 128
    rotary: int = 64
    value: int = 128


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class LatentAttention(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.q_a = nn.Linear(sizes.width, sizes.query_rank, bias=False)
        self.q_norm = nn.RMSNorm(sizes.query_rank)
        self.q_b = nn.Linear(sizes.query_rank, sizes.heads * (sizes.key + sizes.rotary), bias=False)
        self.kv_a = nn.Linear(sizes.width, sizes.latent + sizes.rotary, bias=False)
        self.kv_norm = nn.RMSNorm(sizes.latent)
        self.kv_b = nn.Linear(sizes.latent, sizes.heads * (sizes.key + sizes.value), bias=False)
        self.out = nn.Linear(sizes.heads * sizes.value, sizes.width, bias=False)

    def forward(self, x: Tensor, latents: Tensor, rotary_keys: Tensor) -> Tensor:
        """The tokens of `x` take the last rows of the two caches."""
        sizes = self.sizes
        batch, tokens, _ = x.shape
        context = latents.shape[1]
        start = context - tokens
        angles = torch.arange(start, context)[:, None] * 1e4 ** (-torch.arange(0, sizes.rotary, 2) / sizes.rotary)

        q = self.q_b(self.q_norm(self.q_a(x))).view(batch, tokens, sizes.heads, -1).transpose(1, 2)
        q_plain, q_rotary = q.split([sizes.key, sizes.rotary], dim=-1)
        q = torch.cat([q_plain, rotate(q_rotary, angles)], dim=-1)

        latent, k_rotary = self.kv_a(x).split([sizes.latent, sizes.rotary], dim=-1)
        latents[:, start:] = self.kv_norm(latent)
        rotary_keys[:, start:] = rotate(k_rotary, angles)

        kv = self.kv_b(latents).view(batch, context, sizes.heads, -1).transpose(1, 2)
        k_plain, v = kv.split([sizes.key, sizes.value], dim=-1)
        k = torch.cat([k_plain, rotary_keys[:, None].expand(-1, sizes.heads, -1, -1)], dim=-1)

        scores = q @ k.transpose(-1, -2) * (sizes.key + sizes.rotary) ** -0.5
        if tokens > 1:
            scores = scores.masked_fill(torch.ones(tokens, context, dtype=torch.bool).triu(start + 1), -torch.inf)
        mixed = scores.softmax(dim=-1) @ v
        y: Tensor = self.out(mixed.transpose(1, 2).reshape(batch, tokens, -1))
        return y


def step(batch: int, tokens: int, context: int, sizes: Sizes) -> tuple[nn.Module, tuple[Tensor, ...]]:
    shapes = [(tokens, sizes.width), (context, sizes.latent), (context, sizes.rotary)]
    model = LatentAttention(sizes).to(torch.bfloat16).eval()
    return model, tuple(torch.randn(batch, *shape, dtype=torch.bfloat16) for shape in shapes)


def decode(batch: int = 8, context: int = 4096) -> tuple[nn.Module, tuple[Tensor, ...]]:
    return step(batch, tokens=1, context=context, sizes=Sizes())


def prefill() -> tuple[nn.Module, tuple[Tensor, ...]]:
    return step(batch=1, tokens=4096, context=4096, sizes=Sizes())
