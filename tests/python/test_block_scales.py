"""Products of 4-bit and 8-bit floats with a scale for each block. PyTorch cannot run these on a CPU."""

import numpy as np
import pytest
import torch

import solbound

ROWS, COLUMNS, DEPTH = 256, 128, 256
FP4 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()


@pytest.mark.parametrize(("scale_type", "block"), [(torch.float8_e4m3fn, 16), (torch.float8_e8m0fnu, 32)])
def test_fp4(scale_type, block):
    def product(a, b, scale_a, scale_b):
        a, b = a.view(torch.float4_e2m1fn_x2), b.view(torch.float4_e2m1fn_x2)
        return torch._scaled_mm(a, b.T, scale_a, scale_b, out_dtype=torch.float32)

    packed = [torch.empty(rows, DEPTH // 2, dtype=torch.uint8) for rows in (ROWS, COLUMNS)]
    tiles = [torch.empty(rows * DEPTH // block, dtype=scale_type) for rows in (ROWS, COLUMNS)]
    workload = solbound.load(product, (*packed, *tiles))
    report = workload.analyze("b200").to_dict()
    assert report["work"]["macs_by_type"] == {"f4": ROWS * COLUMNS * DEPTH}
    assert report["bounds"]["fused"]["read_bytes"] == (ROWS + COLUMNS) * (DEPTH // 2 + DEPTH // block)

    random, feeds, matrices = np.random.default_rng(0), {}, []
    for side, rows in enumerate((ROWS, COLUMNS)):
        codes, powers = random.integers(16, size=(rows, DEPTH)), random.integers(-2, 3, size=(rows, DEPTH // block))
        stored = 2.0**powers if block == 16 else powers + 127.0
        feeds[side] = codes[:, ::2] + 16.0 * codes[:, 1::2]
        feeds[2 + side] = stored.reshape(rows // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4).ravel()
        matrices.append(FP4[codes] * np.repeat(2.0**powers, block, 1))
    (result,), _ = workload._core.first_pass.program().execute(feeds)
    np.testing.assert_array_equal(result.reshape(ROWS, COLUMNS), matrices[0] @ matrices[1].T)
