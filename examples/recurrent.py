"""A recurrent layer is one kernel with a sequential loop, so 10,000 steps are as quick to analyse as one."""

import torch
from torch import nn


def tagger() -> tuple[nn.Module, tuple[torch.Tensor]]:
    return nn.LSTM(256, 512, num_layers=2, bidirectional=True), (torch.randn(10_000, 16, 256),)
