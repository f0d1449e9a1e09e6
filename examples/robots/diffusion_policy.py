"""Diffusion Policy (Chi et al., 2023) for Push-T, at the size that LeRobot publishes.

ResNet-18 reduces two frames to keypoints. Given those, a U-Net over time denoises 16 actions, of which 8 are used.
"""

import math
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from backbone import resnet18
from torch import Tensor, nn

Target = tuple[nn.Module, tuple[Any, ...]]
FRAMES, KEYPOINTS, JOINTS, CLOCK = 2, 32, 2, 128
CONDITION = CLOCK + FRAMES * (2 * KEYPOINTS + JOINTS)
NOISE_LEVELS = 100


class Keypoints(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.maps = nn.Sequential(
            resnet18(lambda width: nn.GroupNorm(width // 16, width)), nn.Conv2d(512, KEYPOINTS, 1)
        )
        self.out = nn.Linear(2 * KEYPOINTS, 2 * KEYPOINTS)

    def forward(self, frames: Tensor) -> Tensor:
        maps = self.maps(frames)
        places = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in maps.shape[2:]))
        return torch.relu(self.out((maps.flatten(2).softmax(-1) @ places).flatten(1)))


def temporal(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv1d(inputs, outputs, 5, padding=2), nn.GroupNorm(8, outputs), nn.Mish())


class Conditioned(nn.Module):
    """A residual block whose channels the condition scales and shifts."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = temporal(inputs, outputs), temporal(outputs, outputs)
        self.film = nn.Linear(CONDITION, 2 * outputs)
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv1d(inputs, outputs, 1)

    def forward(self, x: Tensor, condition: Tensor) -> Any:
        scale, shift = self.film(condition)[..., None].chunk(2, 1)
        return self.second(self.first(x) * scale + shift) + self.shortcut(x)


class Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int, resample: nn.Module) -> None:
        super().__init__()
        self.first, self.second, self.resample = Conditioned(inputs, outputs), Conditioned(outputs, outputs), resample

    def forward(self, x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        skip = self.second(self.first(x, condition), condition)
        return self.resample(skip), skip


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (512, 1024, 2048)) -> None:
        super().__init__()
        self.clock = nn.Sequential(nn.Linear(CLOCK, 4 * CLOCK), nn.Mish(), nn.Linear(4 * CLOCK, CLOCK))
        self.down = nn.ModuleList(
            Stage(narrow, wide, nn.Identity() if wide == widths[-1] else nn.Conv1d(wide, wide, 3, 2, 1))
            for narrow, wide in pairwise((JOINTS, *widths))
        )
        self.middle = Stage(widths[-1], widths[-1], nn.Identity())
        self.up = nn.ModuleList(
            Stage(2 * wide, narrow, nn.ConvTranspose1d(narrow, narrow, 4, 2, 1))
            for wide, narrow in pairwise(widths[::-1])
        )
        self.out = nn.Sequential(temporal(widths[0], widths[0]), nn.Conv1d(widths[0], JOINTS, 1))

    def forward(self, x: Tensor, level: int, seen: Tensor) -> Any:
        angles = level * 10_000 ** -torch.linspace(0, 1, CLOCK // 2)[None]
        condition = F.mish(torch.cat([self.clock(torch.cat([angles.sin(), angles.cos()], 1)), seen], 1))
        skips = []
        for stage in self.down:
            x, skip = stage(x, condition)
            skips.append(skip)
        x, _ = self.middle(x, condition)
        for stage in self.up:
            x, _ = stage(torch.cat([x, skips.pop()], 1), condition)
        return self.out(x)


def signal(level: int) -> float:
    """The share of the variance that is not noise, on the cosine schedule."""
    return max(math.cos(((level + 1) / NOISE_LEVELS + 0.008) / 1.008 * math.pi / 2) ** 2, 1e-6) if level >= 0 else 1


class Policy(nn.Module):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self.stride = NOISE_LEVELS // steps
        self.keypoints, self.denoiser = Keypoints(), UNet()

    def forward(self, frames: Tensor, states: Tensor, actions: Tensor) -> Tensor:
        seen = torch.cat([states, self.keypoints(frames[..., 6:90, 6:90])], 1).flatten()[None]
        for level in reversed(range(0, NOISE_LEVELS, self.stride)):
            now, then = signal(level), signal(level - self.stride)
            noise = self.denoiser(actions, level, seen)
            clean = ((actions - math.sqrt(1 - now) * noise) / math.sqrt(now)).clamp(-1, 1)
            actions = math.sqrt(then) * clean + math.sqrt(1 - then) * noise
        return actions[..., FRAMES - 1 : FRAMES + 7]


def push_t(steps: int = 10) -> Target:
    """One chunk of actions, by DDIM."""
    return Policy(steps), (torch.randn(FRAMES, 3, 96, 96), torch.randn(FRAMES, JOINTS), torch.randn(1, JOINTS, 16))
