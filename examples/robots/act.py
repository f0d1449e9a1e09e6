"""The action-chunking transformer (Zhao et al., 2023) for ALOHA's two arms, at the size that LeRobot publishes.

An encoder reads the cameras' features, the joints and a style. A decoder turns 100 queries into 100 actions. Of the
paper's seven decoder layers, its code uses only the first, so there is one.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from backbone import resnet18
from torch import Tensor, nn

Target = tuple[nn.Module, tuple[Any, ...]]
WIDTH, JOINTS, STYLE, CHUNK = 512, 14, 32, 100


def waves(count: int, width: int) -> Tensor:
    angles = torch.arange(count)[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
    return torch.cat([angles.sin(), angles.cos()], 1)


class Attention(nn.Module):
    """As in DETR, positions are added to the queries and keys of every layer, but not to the values."""

    def __init__(self) -> None:
        super().__init__()
        self.attention, self.norm = nn.MultiheadAttention(WIDTH, 8), nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, places: Tensor, memory: Tensor, memory_places: Tensor) -> Any:
        return self.norm(x + self.attention(x + places, memory + memory_places, memory, need_weights=False)[0])


class Layer(nn.Module):
    def __init__(self, has_memory: bool = False) -> None:
        super().__init__()
        self.own, self.cross = Attention(), Attention() if has_memory else None
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 3200), nn.ReLU(), nn.Linear(3200, WIDTH))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, places: Tensor, *memory: Tensor) -> Any:
        x = self.own(x, places, x, places)
        if self.cross is not None:
            x = self.cross(x, places, *memory)
        return self.norm(x + self.mlp(x))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(4))

    def forward(self, x: Tensor, places: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, places)
        return x


class Style(nn.Module):
    """Used in training only: the mean and log variance of the style of a demonstration."""

    def __init__(self) -> None:
        super().__init__()
        self.token = nn.Parameter(torch.zeros(1, WIDTH))
        self.joints_in, self.actions_in = nn.Linear(JOINTS, WIDTH), nn.Linear(JOINTS, WIDTH)
        self.encoder, self.out = Encoder(), nn.Linear(WIDTH, 2 * STYLE)

    def forward(self, joints: Tensor, actions: Tensor) -> Any:
        x = torch.cat([self.token, self.joints_in(joints), self.actions_in(actions)])
        return self.out(self.encoder(x, waves(len(x), WIDTH))[:1]).chunk(2, 1)


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # The batch norms are frozen, so they have nothing to learn.
        self.features = nn.Sequential(resnet18(partial(nn.BatchNorm2d, affine=False)), nn.Conv2d(512, WIDTH, 1))
        self.style, self.style_in, self.joints_in = Style(), nn.Linear(STYLE, WIDTH), nn.Linear(JOINTS, WIDTH)
        self.places, self.queries = nn.Parameter(torch.zeros(2, WIDTH)), nn.Parameter(torch.zeros(CHUNK, WIDTH))
        self.encoder, self.decoder = Encoder(), Layer(has_memory=True)
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, JOINTS))
        self.eval()

    def act(self, views: Tensor, joints: Tensor, style: Tensor) -> Any:
        maps = self.features(views).permute(0, 2, 3, 1)
        count, rows, columns, _ = maps.shape
        grid = torch.cat(torch.broadcast_tensors(waves(rows, WIDTH // 2)[:, None], waves(columns, WIDTH // 2)), 2)
        places = torch.cat([self.places, grid.flatten(0, 1).repeat(count, 1)])
        memory = self.encoder(torch.cat([self.style_in(style), self.joints_in(joints), maps.flatten(0, 2)]), places)
        return self.head(self.decoder(torch.zeros(CHUNK, WIDTH), self.queries, memory, places))

    def forward(self, views: Tensor, joints: Tensor, shown: Tensor | None = None) -> Any:
        """The actions; or, given those that were shown, the loss."""
        if shown is None:
            return self.act(views, joints, torch.zeros(1, STYLE))
        mean, spread = self.style(joints, shown)
        actions = self.act(views, joints, mean + (spread / 2).exp() * torch.randn_like(mean))
        return F.l1_loss(actions, shown) + 10 * (mean**2 + spread.exp() - spread - 1).sum() / 2


def aloha(views: int = 4) -> Target:
    """One chunk of actions."""
    return Policy(), (torch.randn(views, 3, 480, 640), torch.randn(1, JOINTS))


def loss() -> Target:
    """The loss on one demonstration."""
    policy, inputs = aloha()
    return policy, (*inputs, torch.randn(CHUNK, JOINTS))
