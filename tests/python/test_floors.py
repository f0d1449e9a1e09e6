"""Sweeps over sizes, and published timings against the bounds that they give."""

from pathlib import Path

import numpy as np
import pytest

import solbound

ATTENTION = Path(__file__).parents[2] / "examples" / "attention.loop"
GEMM = """
    size M = 1, N = 1, K = 1
    input x: bf16[M, K]  weight w: bf16[N, K]  output y: bf16[M, N]
    for m < M, n < N, contract k < K: y[m, n] += x[m, k] * w[n, k]
"""


@pytest.mark.parametrize("threads", [1, 3])
def test_a_sweep_equals_an_analysis_of_each_row(threads):
    devices, lengths, heads = ["h100-sxm", "l40s"], [1, 700, 8192, 700], [[1], [16]]
    workload = solbound.load(ATTENTION, sizes={"D": 64}, dtype="fp32")
    found = workload.sweep(devices, {"S": lengths, "H": heads}, fp32="ieee", on_chip="1 MiB", threads=threads)
    assert found.fused.shape == (2, 2, 4)
    for device, row, column in np.ndindex(found.fused.shape):
        sizes = {"S": lengths[column], "H": heads[row][0], "D": 64}
        report = solbound.analyze(
            ATTENTION, hw=devices[device], sizes=sizes, dtype="fp32", fp32="ieee", on_chip="1 MiB"
        )
        assert [each[device, row, column] for each in found] == [
            getattr(report, name).seconds for name in found._fields
        ]


def test_a_sweep_takes_the_shape_of_its_sizes(write):
    workload = solbound.load(write("gemm.loop", GEMM))
    assert workload.sweep("b200", {"M": 3}).fused.shape == ()
    assert workload.sweep("b200", {"M": []}).fused.shape == (0,)
    assert workload.sweep([], {"M": [1, 2]}).fused.shape == (0, 2)


def test_the_first_faulty_row_is_named(write):
    text = "size N = 4  input x: f32[8]  output y: f32[N]  for i < N: y[i] = exp(x[i])"
    with pytest.raises(solbound.InputError, match=r"row 8 \(N=9\): .*leaves the range"):
        solbound.load(write("a.loop", text)).sweep("b200", {"N": np.arange(1, 500)}, threads=4)


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ({}, {}, "at least one size"),
        ({"Z": [1]}, {}, "no size named 'Z'"),
        ({"M": [1, -1]}, {}, "row 1 .* negative"),
        ({"M": [1.5]}, {}, "whole numbers"),
        ({"M": [2**63]}, {}, "whole numbers"),
        ({"M": [2**62], "K": 8}, {}, "64 bits"),
        ({"M": [1, 2], "N": [1, 2, 3]}, {}, "broadcast"),
        ({"M": [1]}, {"threads": 0}, "threads"),
    ],
)
def test_bad_sweeps_are_refused(write, sizes, options, message):
    with pytest.raises(solbound.InputError, match=message):
        solbound.load(write("gemm.loop", GEMM)).sweep("b200", sizes, **options)


def test_a_program_without_named_sizes_cannot_be_swept(write):
    with pytest.raises(solbound.InputError, match="needs named sizes"):
        solbound.load(write("a.loop", "input x: f32[]  output y: f32[]  for: y[] = -x[]")).sweep("b200", {"N": [1]})


# From github.com/ai-dynamo/aiconfigurator: of each device's bf16 GEMMs, the nearest to the floor and the furthest below
# `fused`. M, N, K, milliseconds, and whether the run beats `fused`.
TIMINGS = {
    "a100-80gb": [(4096, 65536, 16384, 29.42007, False)],
    "h100-sxm": [(32768, 32, 65536, 1.388669, False), (32768, 64, 512, 0.008765, True)],
    "l40s": [(1, 51200, 65536, 9.236650, False), (32768, 64, 1024, 0.027676, True)],
}


@pytest.mark.parametrize("device", TIMINGS)
def test_warm_runs_beat_fused_but_not_the_hard_floor(write, device):
    m, n, k, milliseconds, beats_fused = map(np.array, zip(*TIMINGS[device], strict=True))
    found = solbound.load(write("gemm.loop", GEMM)).sweep(device, {"M": m, "N": n, "K": k})
    assert list(milliseconds / 1e3 < found.fused) == list(beats_fused)
    assert 1 < (milliseconds / 1e3 / found.hard_floor).min() < 1.25
