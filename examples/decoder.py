"""A decoder-only language model with grouped queries. Each function at the end is a target: decoder.py:decode."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Target = tuple[Callable[..., Any], tuple[Any, ...]]
HEAD, KEY_HEADS = 128, 8


def rotated(x: Tensor, start: int) -> Tensor:
    angles = torch.arange(start, start + x.shape[2])[:, None] * 500_000 ** (-torch.arange(0, HEAD, 2) / HEAD)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class Block(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)
        self.qkv = nn.Linear(width, width + 2 * KEY_HEADS * HEAD, bias=False)
        self.out = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, 2 * hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, cache: Tensor | None, start: int) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, HEAD)).transpose(1, 2)
        q, k, v = heads.split([x.shape[-1] // HEAD, KEY_HEADS, KEY_HEADS], 1)
        q, k = rotated(q, start), rotated(k, start)
        if cache is not None:
            end = start + x.shape[1]
            cache[0, :, :, start:end], cache[1, :, :, start:end] = k, v
            k, v = cache[:, :, :, :end]
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=start == 0, enable_gqa=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, value = self.up(self.mlp_norm(x)).chunk(2, -1)
        return torch.add(x, self.down(F.silu(gate) * value))


class Decoder(nn.Module):
    """By default of Llama 3 8B's shape."""

    def __init__(self, layers: int = 32, width: int = 4096, hidden: int = 14336, vocabulary: int = 128256) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width, hidden) for _ in range(layers))
        self.norm = nn.RMSNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.bfloat16()

    def forward(self, tokens: Tensor, caches: Tensor | None = None, start: int = 0) -> Tensor:
        x = self.embedding(tokens)
        for number, block in enumerate(self.blocks):
            x = block(x, None if caches is None else caches[number], start)
        logits: Tensor = self.head(self.norm(x))
        return logits


def tokens(count: int) -> Tensor:
    return torch.randint(1000, (1, count))


def caches(layers: int) -> Tensor:
    return torch.zeros(layers, 2, 1, KEY_HEADS, 8192, HEAD, dtype=torch.bfloat16)


def decode() -> Target:
    """One token after 4,096."""
    return Decoder(), (tokens(1), caches(32), 4096)


def prefill_70b() -> Target:
    """8,192 tokens through Llama 3 70B's shape."""
    return Decoder(layers=80, width=8192, hidden=28672), (tokens(8192), caches(80))


def train_step() -> Target:
    """The gradients of a small model."""
    model = Decoder(layers=4, width=2048, hidden=8192, vocabulary=32000)

    def step(text: Tensor) -> None:
        F.cross_entropy(model(text[:, :-1])[0], text[0, 1:]).backward()

    return step, (tokens(2049),)
