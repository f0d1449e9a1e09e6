"""ResNet-18 (He et al., 2015) on one 224 by 224 image, as a file with Model, get_inputs and get_init_inputs."""

import torch
from torch import nn


def convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        inner = self.first(x).relu()
        return torch.relu(self.second(inner) + self.shortcut(x))


class Model(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        self.stem = nn.Sequential(convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.blocks = nn.Sequential(*map(Residual, widths, widths[1:]))
        self.head = nn.Linear(512, classes)
        self.eval()

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.blocks(self.stem(image))
        logits: torch.Tensor = self.head(features.mean((2, 3)))
        return logits


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(1, 3, 224, 224)]


def get_init_inputs() -> list[int]:
    return [1000]
