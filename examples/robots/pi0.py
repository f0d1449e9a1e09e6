"""A vision-language-action model of the shape of pi0 (Black et al., 2024) and pi0.5 (2025), as openpi has them.

SigLIP So400m/14 turns each camera view into 256 tokens. Gemma 2B reads those and the prompt once, which fills a cache
of keys and values. A 300M action expert then attends to that cache in each of ten denoising steps.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Target = tuple[nn.Module, tuple[Any, ...]]
Cache = list[tuple[Tensor, Tensor]]
Rotation = tuple[Tensor, Tensor]
HEAD, HEADS, LAYERS = 256, 8, 18
JOINTS, EXPERT = 32, 1024


class Vision(nn.Module):
    def __init__(self, width: int = 1152) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 14, 14)
        self.positions = nn.Parameter(torch.empty(256, width))
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, 16, 4304, 0, "gelu", batch_first=True, norm_first=True)
                for _ in range(27)
            )
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2048))

    def forward(self, images: Tensor) -> Any:
        return self.head(self.blocks(self.patches(images).flatten(2).mT + self.positions))


class Norm(nn.Module):
    """RMS norm. In pi0.5's expert, the flow's time sets its scale and shift, and a gate on the branch that follows."""

    def __init__(self, width: int, is_adaptive: bool) -> None:
        super().__init__()
        self.scale = None if is_adaptive else nn.Parameter(torch.ones(width))
        self.modulation = nn.Linear(width, 3 * width) if is_adaptive else None

    def forward(self, x: Tensor, time: Tensor | None) -> tuple[Tensor, Tensor | None]:
        x = F.rms_norm(x, x.shape[-1:], self.scale)
        if self.modulation is None:
            return x, None
        scale, shift, gate = self.modulation(time).chunk(3, -1)
        return x * (1 + scale) + shift, gate


def rotation(start: int, count: int, dtype: torch.dtype) -> Rotation:
    angles = torch.arange(start, start + count)[:, None] * 10_000 ** (-torch.arange(0, HEAD, 2) / HEAD)
    cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def added(x: Tensor, branch: Tensor, gate: Tensor | None) -> Tensor:
    return x + (branch if gate is None else branch * gate)


class Block(nn.Module):
    """Gemma's, with one head of keys and values for all the queries."""

    def __init__(self, width: int, hidden: int, is_adaptive: bool) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = Norm(width, is_adaptive), Norm(width, is_adaptive)
        self.qkv = nn.Linear(width, (HEADS + 2) * HEAD, bias=False)
        self.out = nn.Linear(HEADS * HEAD, width, bias=False)
        self.up = nn.Linear(width, 2 * hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(
        self, x: Tensor, turn: Rotation, past: tuple[Tensor, Tensor] | None, time: Tensor | None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        normed, gate = self.attention_norm(x, time)
        qk, v = self.qkv(normed).unflatten(-1, (-1, HEAD)).transpose(1, 2).split([HEADS + 1, 1], 1)
        q, k = (qk * turn[0] + qk.roll(HEAD // 2, -1) * turn[1]).split([HEADS, 1], 1)
        if past is not None:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        attended = F.scaled_dot_product_attention(q, k, v, enable_gqa=True)
        x = added(x, self.out(attended.transpose(1, 2).flatten(2)), gate)
        normed, gate = self.mlp_norm(x, time)
        inner, value = self.up(normed).chunk(2, -1)
        return added(x, self.down(F.gelu(inner, approximate="tanh") * value), gate), (k, v)


class Gemma(nn.Module):
    def __init__(self, width: int, hidden: int, is_adaptive: bool = False) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, hidden, is_adaptive) for _ in range(LAYERS))
        self.norm = Norm(width, is_adaptive)

    def forward(self, x: Tensor, cache: Cache | None = None, time: Tensor | None = None) -> tuple[Tensor, Cache]:
        """The tokens attend to the cache and to each other. Returns them, and the cache with them in it."""
        turn = rotation(cache[0][0].shape[2] if cache else 0, x.shape[1], x.dtype)
        longer = []
        for number, block in enumerate(self.blocks):
            x, entry = block(x, turn, cache[number] if cache else None, time)
            longer.append(entry)
        return self.norm(x, time)[0], longer


class Policy(nn.Module):
    """pi0 gives the expert a state token and mixes the time into each action. pi0.5 has the state in its prompt."""

    def __init__(self, is_pi05: bool, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.vision = Vision()
        self.embedding = nn.Embedding(257_152, 2048)
        self.language = Gemma(2048, 16384)
        self.expert = Gemma(EXPERT, 4096, is_adaptive=is_pi05)
        self.state_in = None if is_pi05 else nn.Linear(JOINTS, EXPERT)
        self.action_in, self.action_out = nn.Linear(JOINTS, EXPERT), nn.Linear(EXPERT, JOINTS)
        self.time_mlp = nn.Sequential(
            nn.Linear(EXPERT if is_pi05 else 2 * EXPERT, EXPERT), nn.SiLU(), nn.Linear(EXPERT, EXPERT)
        )

    def velocity(self, actions: Tensor, time: float, cache: Cache) -> Any:
        angles = 2 * math.pi * time / (4e-3 * 1000 ** torch.linspace(0, 1, EXPERT // 2))
        x, clock = self.action_in(actions), torch.cat([angles.sin(), angles.cos()]).to(actions.dtype)
        if self.state_in is None:
            x, _ = self.expert(x, cache, F.silu(self.time_mlp(clock)))
        else:
            x, _ = self.expert(self.time_mlp(torch.cat([x, clock.expand_as(x)], -1)), cache)
        return self.action_out(x)

    def forward(self, views: Tensor, prompt: Tensor, state: Tensor, noise: Tensor) -> Tensor:
        prefix = torch.cat([self.vision(views).flatten(0, 1), self.embedding(prompt) * math.sqrt(2048)])
        _, cache = self.language(prefix[None])
        if self.state_in is not None:
            # The state does not attend to the actions, so it is the same in every step and can be cached too.
            _, cache = self.expert(self.state_in(state), cache)
        actions = noise
        for step in range(self.steps):
            actions = actions - self.velocity(actions, 1 - step / self.steps, cache) / self.steps
        return actions


def pi0(views: int = 3, prompt: int = 48, horizon: int = 50, steps: int = 10, is_pi05: bool = False) -> Target:
    """One chunk of actions."""
    images, state, noise = (
        torch.randn(shape, dtype=torch.bfloat16)
        for shape in ((views, 3, 224, 224), (1, 1, JOINTS), (1, horizon, JOINTS))
    )
    return Policy(is_pi05, steps).bfloat16().eval(), (images, torch.randint(257_152, (prompt,)), state, noise)


def pi05() -> Target:
    return pi0(prompt=200, is_pi05=True)


def one_view() -> Target:
    return pi0(views=1)


def two_views() -> Target:
    return pi0(views=2)
