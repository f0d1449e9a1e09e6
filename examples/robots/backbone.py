"""ResNet-18 without its head, which the policies beside this file share."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

MakeNorm = Callable[[int], nn.Module]


def convolution(inputs: int, outputs: int, size: int, stride: int, norm: MakeNorm) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), norm(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, norm: MakeNorm) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, 3, stride, norm)
        self.second = convolution(outputs, outputs, 3, 1, norm)
        self.shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride, norm)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.second(self.first(x).relu()) + self.shortcut(x))


def resnet18(norm: MakeNorm) -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = (Residual(inputs, outputs, norm) for inputs, outputs in pairwise(widths))
    return nn.Sequential(convolution(3, 64, 7, 2, norm), nn.ReLU(), nn.MaxPool2d(3, 2, 1), *blocks)
