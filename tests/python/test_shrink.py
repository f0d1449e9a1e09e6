"""Calls that are too big for the executor are validated at smaller sizes."""

import torch

from solbound.validation.pytorch.shrink import shrink


def test_sizes_in_a_list_are_shrunk():
    rows, columns = shrink(torch.ops.aten.ones.default, ([4096, 1024],), {})[-1]["size"]
    assert rows * columns <= 2**16
