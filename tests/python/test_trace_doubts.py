"""What a trace leaves open makes no violation."""

import json

import pytest

import solbound
from solbound.runs.traces.report import trace

# A MAC a nanosecond, or a byte.
CHIP = 'memory.bandwidth = "1 GB/s"\npeak.matrix.tf32 = "2 GFLOP/s"\non_chip.l2 = "1 kB"'
CONVOLUTION = {
    "Input Dims": [[1, 64, 32, 32], [64, 64, 3, 3], [], [], [], [], [], [], []],
    "Input type": ["float", "float", "", *["ScalarList"] * 3, "Scalar", "ScalarList", "Scalar"],
    "Concrete Inputs": ["", "", "", "[1, 1]", "[0, 0]", "[1, 1]", "False", "[0, 0]", "1"],
}
CLASSICAL, FAST = 64 * 64 * 30 * 30 * 9e-9, 64 * 64 * 32 * 32 * 1e-9


def operands(*shapes, has_strides=True):
    fields = {"Input Dims": shapes, "Input type": ["float"] * len(shapes)}
    return fields | {"Input Strides": [[shape[1], 1] for shape in shapes]} if has_strides else fields


@pytest.fixture
def traced(write):
    """The report on one call, whose kernels take `microseconds` together."""

    def report_on(name, arguments, kernels, microseconds, **options):
        def event(kind, name, start, length, **fields):
            return {
                "ph": "X",
                "cat": kind,
                "name": name,
                "pid": 0,
                "tid": 0,
                "ts": start,
                "dur": length,
                "args": fields,
            }

        events = [event("cpu_op", name, 0, 90, **arguments)]
        each = microseconds / len(kernels)
        for k, kernel in enumerate(kernels, 1):
            events.append(event("cuda_runtime", "cudaLaunchKernel", 10 * k, 1, correlation=k))
            events.append(event("kernel", kernel, 100 + (k - 1) * each, each, correlation=k, device=0, stream=7))
        return trace(write("t.json", json.dumps({"traceEvents": events})), write("chip.toml", CHIP), **options)

    return report_on


@pytest.mark.parametrize(
    ("kernels", "floor"),
    [
        (["nchwToNhwcKernel", "sm80_xmma_fprop_implicit_gemm_tf32f32"], CLASSICAL),
        (["Im2d2Col_v2", "Cijk_Ailk_Bljk_SB"], CLASSICAL),
        (["volta_scudnn_winograd_128x128"], FAST),
        (["fft2d_r2c_32x32", "volta_cgemm_32x32_tn"], FAST),
        (["igemm_fwd_gtcx", "miopenSp3AsmConv_v21"], FAST),
        (["computeWgradBOffsetsKernel", "volta_sgemm_128x64_nn"], FAST),
    ],
)
def test_a_convolution_has_its_classical_count_only_if_its_kernels_show_that(traced, kernels, floor):
    report = traced("aten::convolution", CONVOLUTION, kernels, 10_000)
    assert report.bound_seconds == pytest.approx(floor)
    assert any(each["reason"] == "its arithmetic alone takes longer" for each in report.violations) == (floor > 0.01)


def test_a_product_of_equal_shapes_is_not_taken_for_a_symmetric_one(traced):
    arguments = operands([100, 100], [100, 100]) | {"Input Strides": [[100, 1], [1, 100]]}
    assert traced("aten::mm", arguments, ["sgemm"], 2000).bound_seconds == pytest.approx(1e-3)


@pytest.mark.parametrize(("microseconds", "is_violation"), [(850, False), (750, True)])
def test_operands_may_be_views_of_the_largest(traced, microseconds, is_violation):
    """They have 800 and 400 kB, and the arithmetic takes 200 us."""
    report = traced("aten::mm", operands([2, 100_000], [100_000, 1]), ["gemv"], microseconds)
    assert bool(report.violations) == is_violation


@pytest.mark.parametrize(("kernel", "is_violation"), [("cusparse::csrmm_alg2_kernel", False), ("sgemm", True)])
def test_a_file_without_strides_shows_a_sparse_operand_by_its_kernels(traced, kernel, is_violation):
    report = traced("aten::mm", operands([100, 200], [200, 300], has_strides=False), [kernel], 10)
    assert bool(report.violations) == is_violation


def test_a_step_that_beats_its_models_cache_aware_is_told_the_credit(traced, write):
    program = """
        input x: f32[64, 32, 32]  weight w: f32[64, 64, 3, 3]  output y: f32[64, 30, 30]
        for o < 64, i < 30, j < 30, reduce c < 64, reduce u < 3, reduce v < 3:
          y[o, i, j] += x[c, i + u, j + v] * w[o, c, u, v]
    """
    model = solbound.analyze(write("m.loop", program), hw=write("chip.toml", CHIP))
    report = traced("aten::convolution", CONVOLUTION, ["winograd"], 10_000, model=model)
    assert not report.violations
    assert "which takes fast convolution; the hard floor is 4.19 ms" in " ".join(str(report).split())
