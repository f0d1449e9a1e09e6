"""Work and traffic of small PyTorch programs, each against a figure derived from docs/concepts.md."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

import solbound

BF16_PEAK, TF32_PEAK, FP32_PEAK, INT8_PEAK, BANDWIDTH = 989e12, 494.5e12, 67e12, 1979e12, 3352.32e9


def t(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def bf16(*shape):
    return t(*shape, dtype=torch.bfloat16)


def ids(*shape):
    return t(*shape, dtype=torch.int64)


def report(function, *args, **options):
    found = solbound.analyze(function, args, hw="h100-sxm", **options).to_dict()
    assert found["coverage"]["opaque"] == []
    return found


def triangle(n):
    return n * (n + 1) // 2


def masked_attention(q, k, v, mask):
    return (q @ k.mT).masked_fill(~mask, -math.inf).softmax(-1) @ v


def window(n, width):
    distance = torch.arange(n)[:, None] - torch.arange(n)
    return (distance >= 0) & (distance < width)


def write_then_attend(cache, new, q):
    cache[100] = new
    return cache[:101] @ q


def unrolled(w, xs):
    h = xs[0]
    for x in xs[1:]:
        h = torch.tanh(h @ w + x)
    return h


def fill_rows(x, w):
    out = torch.zeros(8, 16)
    for row in range(4):
        out[row] = x[row] @ w
    return out


def overwritten(x, w, v):
    y = x @ w
    y[:6] = v
    return y


def shifted_windows(x, w):
    """Mixes the pixels of each 7 by 7 window of a padded image, and crops the result."""
    windows = F.pad(x, (0, 0, 4, 3, 4, 3)).view(2, 5, 7, 5, 7, 8).transpose(2, 3).reshape(50, 49, 8)
    return (w @ windows).view(2, 5, 5, 7, 7, 8).transpose(2, 3).reshape(2, 35, 35, 8)[:, 4:-3, 4:-3]


def causal_flex(q, k, v):
    return flex_attention(
        q, k, v, block_mask=create_block_mask(lambda b, h, i, j: i >= j, None, None, 256, 256, device="cpu")
    )


def scanned(w, h, xs):
    from torch._higher_order_ops import scan

    return scan(lambda h, x: (torch.tanh(h @ w + x), x.sum()), h, xs)[0]


# name: (function, arguments, MACs, elements read and written at 4 bytes each)
CASES = {
    "linear keeps middle axes": (F.linear, (t(3, 5, 7, 16), t(8, 16)), 105 * 128, 105 * 24 + 128),
    "dot product": (torch.dot, (t(100), t(100)), 100, 201),
    "gram matrix": (lambda x: x @ x.T, (t(8, 16),), 8 * 8 * 16, 128 + 64),
    "einsum": (lambda a, b: torch.einsum("bij,bkj->bik", a, b), (t(2, 3, 4), t(2, 5, 4)), 120, 24 + 40 + 30),
    "grouped convolution": (
        lambda x, w: F.conv2d(x, w, groups=4),
        (t(1, 8, 6, 6), t(12, 2, 3, 3)),
        16 * 12 * 18,
        288 + 216 + 192,
    ),
    "dilated and strided": (
        lambda x, w: F.conv1d(x, w, stride=4, dilation=2),
        (t(1, 1, 19), t(1, 1, 2)),
        10,
        10 + 2 + 5,
    ),
    "explicit padding": (lambda x, w: F.conv1d(F.pad(x, (1, 1)), w), (t(1, 2, 10), t(3, 2, 3)), 28 * 6, 20 + 18 + 30),
    "reflected padding is data": (
        lambda x, w: F.conv1d(F.pad(x, (1, 1), "reflect"), w),
        (t(1, 2, 10), t(3, 2, 3)),
        30 * 6,
        68,
    ),
    "taps that never land": (lambda x, w: F.conv2d(x, w, padding=1), (t(1, 4, 1, 1), t(5, 4, 3, 3)), 20, 4 + 20 + 5),
    "upsampled input is dense": (
        lambda x, w: F.conv1d(F.interpolate(x, scale_factor=2), w),
        (t(1, 1, 8), t(1, 1, 3)),
        42,
        8 + 3 + 14,
    ),
    "one output pixel": (
        lambda x, w: F.conv2d(F.conv2d(x, w), w)[..., 0, 0],
        (t(1, 2, 30, 30), t(2, 2, 3, 3)),
        10 * 36,
        50 + 36 + 2,
    ),
    "pooling skips the rim": (lambda x: F.max_pool2d(x, 2), (t(1, 1, 7, 7),), 0, 36 + 9),
    "triangle of a product": (lambda a, b: (a @ b).tril(), (t(32, 8), t(8, 32)), triangle(32) * 8, 512 + 1024),
    "triangular operand": (lambda a, b: a.tril() @ b, (t(32, 32), t(32, 8)), triangle(32) * 8, triangle(32) + 512),
    "diagonal of a product": (lambda a, b: (a @ b).diagonal().clone(), (t(32, 8), t(8, 32)), 256, 512 + 32),
    "diagonal operand": (lambda d, b: torch.diag(d) @ b, (t(32), t(32, 8)), 256, 32 + 512),
    "strided rows": (lambda a, b: (a @ b)[::3], (t(10, 4), t(4, 5)), 80, 16 + 20 + 20),
    "slice across a reshape": (lambda a, b: (a @ b).flatten()[3:12], (t(10, 4), t(4, 5)), 36, 12 + 20 + 9),
    "shifted windows": (shifted_windows, (t(2, 28, 28, 8), t(49, 49)), 16 * (9 + 3 * 49 + 16) ** 2, 32 * 784 + 49**2),
    "one of three chunks": (lambda x, w: F.linear(x, w).chunk(3, -1)[1], (t(2, 5, 8), t(24, 8)), 640, 80 + 64 + 80),
    "one head": (lambda x, w: (x @ w).view(6, 4, 8).transpose(0, 1)[2], (t(6, 16), t(16, 32)), 768, 96 + 128 + 48),
    "slice of a concatenation": (lambda a, b: torch.cat([a, b])[:12] * 2, (t(10), t(10)), 0, 24),
    "prefix of a scan": (lambda x: x.cumsum(1)[:, 4], (t(3, 100),), 0, 15 + 3),
    "one row of a sort": (lambda x: x.sort(1).values[0, :2], (t(5, 100),), 0, 102),
    "broadcast input": (lambda x: x + 1, (t(1, 8).expand(100, 8),), 0, 8 + 800),
    "broadcast output": (lambda x: (x + 1).expand(100, 8), (t(8),), 0, 16),
    "two views of one result": (lambda x: ((y := x + 1)[:6], y[4:8]), (t(10),), 0, 16),
    "a copy is written": (torch.clone, (t(10),), 0, 20),
    "only the shape is used": (torch.zeros_like, (t(10),), 0, 10),
    "repeat under another name": (
        lambda x, w: (x @ w.T).sin() + F.linear(x.clone(), w).cos(),
        (t(4, 8), t(6, 8)),
        192,
        32 + 48 + 24,
    ),
    "repeat after commuting": (
        lambda a, b, w: ((a + b) @ w) * ((b + a) @ w),
        (t(4, 8), t(4, 8), t(8, 2)),
        64,
        64 + 16 + 8,
    ),
    "repeat of a slice": (lambda x, w: (x @ w, x[:3] @ w), (t(10, 4), t(4, 5)), 200, 60 + 65),
    "repeat along a broadcast": (lambda x, w: x.repeat(7, 1) @ w, (t(2, 4), t(4, 5)), 40, 28 + 70),
    "draws are not repeats": (lambda x, w: F.dropout(x) @ w + F.dropout(x) @ w, (t(2, 4), t(4, 5)), 80, 28 + 10),
    "scaled multiply then sum": (lambda a, b: (a[:, None] * b * 0.5).sum(-1), (t(6, 8), t(5, 8)), 240, 88 + 30),
    "row-wise dot is vector work": (lambda a, b: (a * b).sum(-1), (t(6, 8), t(6, 8)), 0, 96 + 6),
    "a norm after a scale": (lambda x, g: F.layer_norm(x * g, (8,)), (t(6, 8), t(8)), 0, 96 + 8),
    "embedding": (F.embedding, (ids(3, 2), t(1000, 16)), 0, 12 + 2 * 96),
    "more indices than rows": (F.embedding, (ids(50), t(4, 16)), 0, 100 + 64 + 800),
    "gather along an axis": (lambda x, i: x.gather(1, i), (t(5, 100), ids(5, 3)), 0, 30 + 15 + 15),
    "gather of a product": (lambda x, w, i: (x @ w)[i], (t(100, 8), t(8, 4), ids(3)), 96, 24 + 32 + 6 + 12),
    "known indices": (lambda x: x[[0, 0, 7]], (t(100, 4),), 0, 8 + 12),
    "indices from a range": (lambda x: x[torch.arange(10) // 2], (t(100, 4),), 0, 20 + 40),
    "chosen experts": (lambda w, i, x: w[i] @ x, (t(64, 8, 16), ids(2), t(16)), 256, 256 + 4 + 16 + 16),
    "scatter into a cache": (lambda c, i, x: c.index_copy_(1, i, x), (t(4, 1000, 8), ids(2), t(4, 2, 8)), 0, 4 + 128),
    "scatter into a view": (
        lambda c, i, x: c[1].view(-1, 8).index_put_((i,), x),
        (t(2, 50, 16, 8), ids(3), t(3, 8)),
        0,
        6 + 48,
    ),
    "accumulate into a table": (lambda c, i, x: c.index_add_(0, i, x), (t(1000, 8), ids(2), t(2, 8)), 0, 4 + 48),
    "cache written, then read": (write_then_attend, (t(4096, 8), t(8), t(8)), 808, 800 + 8 + 8 + 8 + 101),
    "updated twice, written once": (lambda x: x.add_(1).mul_(2), (t(10),), 0, 20),
    "overwritten work is dead": (overwritten, (t(8, 4), t(4, 5), t(5)), 40, 8 + 20 + 5 + 40),
    "rows filled in a loop": (fill_rows, (t(8, 4), t(4, 16)), 256, 16 + 64 + 128),
    "unrolled recurrence": (unrolled, (t(8, 8), t(20, 2, 8)), 19 * 128, 64 + 320 + 16),
    "scan operator": (scanned, (t(8, 8), t(2, 8), t(20, 2, 8)), 20 * 128, 64 + 320 + 32),
    "causal, fewer queries": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        (t(1, 2, 4, 8), t(1, 2, 100, 8), t(1, 2, 100, 8)),
        2 * 2 * 8 * 10,
        4 * 64,
    ),
    "grouped queries": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        (t(1, 8, 1, 4), t(1, 2, 50, 4), t(1, 2, 50, 4)),
        3200,
        64 + 800,
    ),
    "hand-written causal mask": (
        lambda *x: masked_attention(*x, torch.ones(64, 64, dtype=torch.bool).tril()),
        (t(3, 64, 8), t(3, 64, 8), t(3, 64, 8)),
        48 * triangle(64),
        4 * 1536,
    ),
    "additive mask of large numbers": (
        lambda q, k, v: (q @ k.T + torch.full((64, 64), -1e9).triu(1)).softmax(-1) @ v,
        (t(64, 8), t(64, 8), t(64, 8)),
        16 * triangle(64),
        4 * 512,
    ),
    "a large shift is no mask": (lambda x: (x + torch.full((8,), -1e9)).exp(), (t(8),), 0, 16),
    "sliding window": (
        lambda *x: F.scaled_dot_product_attention(*x, window(64, 4)),
        (t(64, 8), t(64, 8), t(64, 8)),
        16 * (64 * 4 - 6),
        4 * 512,
    ),
    "a mask that is data": (
        masked_attention,
        (t(64, 8), t(64, 8), t(64, 8), t(64, 64, dtype=torch.bool)),
        16 * 4096,
        4 * 512 + 1024,
    ),
    "flex attention": (
        causal_flex,
        (t(1, 2, 256, 16), t(1, 2, 256, 16), t(1, 2, 256, 16)),
        64 * triangle(256),
        4 * 8192,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_macs_and_fused_bytes(name):
    function, args, macs, elements = CASES[name]
    found = report(function, *args)
    assert (found["work"]["macs"], found["bounds"]["fused"]["bytes"]) == (macs, 4 * elements)
    assert found["work"]["nominal_macs"] >= macs
    assert not any("exactly" in each["text"] for each in found["assumptions"])


def gradients(function):
    def step(*args):
        leaves = [each.detach().requires_grad_() for each in args]
        return torch.autograd.grad(function(*leaves).square().sum(), leaves)

    return step


def test_transposed_convolution_backward_costs_its_forward_twice():
    forward = report(lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1), t(2, 4, 8, 8), t(4, 6, 4, 4))["work"]
    both = report(gradients(lambda x, w: F.conv_transpose2d(x, w, stride=2, padding=1)), t(2, 4, 8, 8), t(4, 6, 4, 4))[
        "work"
    ]
    assert (forward["macs"], forward["nominal_macs"]) == (48 * 30**2, 48 * 32**2)
    assert (both["macs"], both["nominal_macs"]) == (3 * forward["macs"], 3 * forward["nominal_macs"])


def test_attention_backward_keeps_the_mask_and_drops_the_recomputation():
    attend = gradients(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True))
    found = report(attend, *(bf16(2, 3, 64, 8) for _ in range(3)))
    assert found["work"]["macs_by_type"] == {"bf16": 6 * 48 * triangle(64)}
    assert found["work"]["nominal_macs"] == 7 * 48 * 64**2


def test_checkpointing_is_recomputation():
    step = gradients(lambda x, w: checkpoint(lambda: (x @ w).sin().sin(), use_reentrant=False))
    work = report(step, t(4, 8), t(8, 8))["work"]
    assert (work["macs"], work["nominal_macs"]) == (3 * 256, 4 * 256)


def test_norms_add_no_contraction_to_a_training_step():
    step = gradients(lambda x, g, w: F.rms_norm(F.layer_norm(x, (8,), g), (8,), g) @ w)
    assert report(step, t(4, 8), t(8), t(8, 8))["work"]["macs"] == 3 * 256


@pytest.mark.parametrize("steps", [5, 1_000_000])
def test_a_recurrence_is_needed_up_to_the_step_that_is_used(steps):
    layer = nn.GRU(4, 8, bias=False, device="meta")
    found = report(lambda x, h: layer(x, h)[0][steps - 3], t(steps, 2, 4), t(1, 2, 8))
    assert found["work"]["macs"] == (steps - 2) * 2 * 24 * 12
    assert found["bounds"]["fused"]["bytes"] == 4 * ((steps - 2) * 8 + 24 * 12 + 32)
    assert found["workload"]["kernels"] == 1


def test_the_last_output_needs_one_step_of_the_reverse_direction():
    layer = nn.RNN(4, 8, bidirectional=True, device="meta")
    assert report(lambda x, h: layer(x, h)[0][-1], t(100, 1, 4), t(2, 1, 8))["work"]["macs"] == 101 * 8 * 12


def test_running_statistics_are_state():
    norm = nn.BatchNorm1d(8, device="meta")
    assert report(norm, t(4, 8))["bounds"]["fused"]["bytes"] == 4 * (64 + 16 + 2 * 16) + 2 * 8
    assert report(norm.eval(), t(4, 8))["bounds"]["fused"]["bytes"] == 4 * (64 + 32)


def test_vector_operations():
    assert report(lambda x, y: torch.where(x > y, x.exp(), y).half(), t(100), t(100))["work"]["vector_ops"] == 200
    assert report(lambda x, y: x * y.sqrt(), t(100, 4), t(4))["work"]["vector_ops"] == 404


def test_unfused_kernels_pay_for_what_they_pass_on():
    def run(x):
        x.cos()
        return F.max_pool1d(x.t().sin().t().relu_(), 2)

    found = report(run, t(4, 10))
    assert [(each["name"], each["unfused"]["bytes"]) for each in found["kernels"]] == [
        ("cos", 320),
        ("sin", 320),
        ("relu", 320),
        ("max_pool2d_with_indices", 240),
    ]
    assert [each["fused"]["bytes"] for each in found["kernels"]] == [0, 320, 320, 240]
    assert found["bounds"]["unfused"]["seconds"] == pytest.approx(1200 / BANDWIDTH)


def test_a_decomposed_operator_is_one_kernel():
    found = report(lambda x: F.glu(x), t(4, 10))
    assert (found["workload"]["kernels"], found["bounds"]["unfused"]["bytes"]) == (1, 240)


N = 8192


def autocast_product(a, b):
    with torch.autocast("cuda", torch.bfloat16):
        return a @ b


@pytest.mark.parametrize(
    ("function", "args", "peak"),
    [
        (torch.matmul, (t(N, N), t(N, N)), TF32_PEAK),
        (lambda a, b: a.float() @ b.float(), (bf16(N, N), bf16(N, N)), BF16_PEAK),
        (lambda a, b: a.float() @ b, (bf16(N, N), t(N, N)), TF32_PEAK),
        (lambda a, b: a.bfloat16() @ b.bfloat16(), (t(N, N), t(N, N)), BF16_PEAK),
        (
            lambda a, b, s: (a.float() * s) @ (b.float() / 3),
            (t(N, N, dtype=torch.int8), t(N, N, dtype=torch.int8), t(N, 1)),
            INT8_PEAK,
        ),
        (lambda a, b, s: a @ (b.bfloat16() * s), (bf16(N, N), t(N, N, dtype=torch.int8), bf16(N)), BF16_PEAK),
        (lambda a, b: a.softmax(-1) @ b.float(), (t(N, N), bf16(N, N)), BF16_PEAK),
        (lambda a, b: a.float().sin() @ b.float(), (bf16(N, N), bf16(N, N)), TF32_PEAK),
        (autocast_product, (t(N, N), t(N, N)), BF16_PEAK),
    ],
)
def test_each_contraction_has_its_own_peak(function, args, peak):
    assert report(function, *args)["bounds"]["fused"]["seconds"] == pytest.approx(2 * N**3 / peak)


@pytest.mark.parametrize(
    ("policy", "product", "convolution"),
    [("tf32", TF32_PEAK, TF32_PEAK), ("torch", FP32_PEAK, TF32_PEAK), ("ieee", FP32_PEAK, FP32_PEAK)],
)
def test_fp32_policies(policy, product, convolution):
    assert report(torch.mm, t(N, N), t(N, N), fp32=policy)["bounds"]["fused"]["seconds"] == pytest.approx(
        2 * N**3 / product
    )
    assert report(F.conv1d, t(1, N, N), t(N, N, 1), fp32=policy)["bounds"]["fused"]["seconds"] == pytest.approx(
        2 * N**3 / convolution
    )


def test_modules_are_bounded_by_what_crosses_their_edge():
    block = nn.Sequential(nn.Linear(8, 32, bias=False), nn.ReLU(), nn.Linear(32, 8, bias=False))
    modules = {each["name"]: each for each in report(nn.Sequential(block, nn.Tanh()), t(4, 8))["modules"]}
    assert modules["0"]["fused"]["bytes"] == 4 * (32 + 512 + 32)
    assert modules["0"]["unfused"]["bytes"] == 4 * (32 + 512 + 32 + 4 * 128)
    assert modules["0"]["fused"]["macs"] == 2 * modules["0.2"]["fused"]["macs"] == 2048


def test_live_memory_and_fit():
    memory = report(nn.Sequential(nn.Linear(8, 32, bias=False), nn.Tanh(), nn.Linear(32, 2, bias=False)), t(4, 8))[
        "memory"
    ]
    assert (memory["weight_bytes"], memory["resident_bytes"], memory["peak_live_bytes"]) == (
        1280,
        1280 + 160,
        1280 + 128 + 1024,
    )
    too_big = report(nn.Linear(200_000, 200_000, device="meta"), t(1, 200_000))
    assert not too_big["memory"]["fits"]
    assert "cannot fit" in too_big["warnings"][0]
    assert "fused version may fit" in report(lambda x: (x @ x.T).sum(), t(200_000, 8))["warnings"][0]
