"""Masks whose values are known, from each source and in each front end, against a count of what they leave visible."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from torch.nn.utils import prune

import solbound
from onnx_models import save

N, D = 96, 8
RANDOM = np.random.default_rng(0)
ROW, COLUMN = np.indices((N, N))
DOCUMENT = np.repeat(np.arange(5), [7, 30, 1, 40, 18])
REGULAR = {
    "documents": (DOCUMENT[ROW] == DOCUMENT[COLUMN]) & (COLUMN <= ROW),
    "window and sinks": (COLUMN <= ROW) & ((ROW - COLUMN < 9) | (COLUMN < 4)),
    "prefix": (COLUMN <= ROW) | (COLUMN < 20),
    "random blocks": np.kron((RANDOM.random((12, 12)) < 0.3) | np.eye(12, dtype=bool), np.ones((8, 8), bool)),
    "padded keys": COLUMN < 50,
    "dilated": (COLUMN <= ROW) & ((ROW - COLUMN) % 4 == 0),
}
SCATTERED = RANDOM.random((N, N)) < 0.5


def report(target, *args, **options):
    found = solbound.analyze(target, args or None, hw="h100-sxm", **options).to_dict()
    assert found["coverage"]["opaque"] == []
    return found


def pairs(target, *args, width=D):
    """The pairs of a query and a key that are multiplied."""
    return report(target, *args)["work"]["macs"] / (2 * width)


def errs(found, way):
    return any(each["errs"] == way for each in found["assumptions"])


def qkv(*shape):
    return [torch.empty(shape or (N, D), device="meta") for _ in range(3)]


class Buffered(nn.Module):
    def __init__(self, mask, hide):
        super().__init__()
        self.register_buffer("mask", mask)
        self.hide = hide

    def forward(self, q, k, v):
        return self.hide(q @ k.mT, self.mask).softmax(-1) @ v


def filled(scores, mask):
    return scores.masked_fill(mask == 0, -math.inf)


def in_pytorch(mask, _folder):
    return pairs(Buffered(torch.tensor(mask).float(), filled), *qkv())


def added_in_pytorch(mask, _folder):
    return pairs(Buffered(torch.tensor(np.where(mask, 0, -1e9)).bfloat16(), torch.add), *qkv())


def with_a_bias(mask, _folder):
    return pairs(Buffered(torch.tensor(np.where(mask, ROW - COLUMN, -np.inf)).float(), torch.add), *qkv())


def in_jax(mask, _folder):
    held = jnp.asarray(mask)
    spec = jax.ShapeDtypeStruct((N, D), "float32")
    return pairs(lambda q, k, v: jax.nn.softmax(jnp.where(held, q @ k.T, -jnp.inf)) @ v, spec, spec, spec)


def in_onnx(mask, folder):
    inputs = f"float[{N},{D}] q, float[{D},{N}] k, float[{N},{D}] v"
    body = "s = MatMul(q, k) t = Add(s, m) p = Softmax(t) y = MatMul(p, v)"
    return pairs(save(folder, inputs, body, m=np.where(mask, 0, -1e4).astype(np.float32)))


SOURCES = [in_pytorch, added_in_pytorch, with_a_bias, in_jax, in_onnx]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", REGULAR)
def test_a_regular_mask_is_exact(source, name, tmp_path):
    assert source(REGULAR[name], tmp_path) == REGULAR[name].sum()


@pytest.mark.parametrize("source", SOURCES)
def test_a_scattered_mask_keeps_its_count(source, tmp_path):
    assert source(SCATTERED, tmp_path) == SCATTERED.sum()


@pytest.mark.parametrize(
    ("hide", "left"),
    [
        (lambda s, m: filled(s, m.tril()), np.tril(SCATTERED)),
        (lambda s, m: filled(filled(s, m), torch.ones(N, N).tril()), np.tril(SCATTERED)),
        (lambda s, m: filled(filled(s, torch.ones(N, N).triu()), m), np.triu(SCATTERED)),
        (lambda s, m: filled(filled(s, m), m.T), SCATTERED & SCATTERED.T),
        (lambda s, m: s.masked_fill(m == 1, -math.inf), ~SCATTERED),
        (lambda s, m: filled(s, m)[-1:], SCATTERED[-1]),
    ],
)
def test_a_scattered_mask_however_it_is_cut(hide, left):
    found = report(Buffered(torch.tensor(SCATTERED), hide), *qkv())
    true = 2 * D * left.sum()
    assert found["bounds"]["hard_floor"]["macs"] <= true
    assert true <= found["work"]["macs"] <= (2.1 * true if errs(found, "upward") else true)


def random_mask(random, rows, columns):
    row, column = np.indices((rows, columns))
    size, offset = random.integers(1, 9), random.integers(-20, 20)
    blocks = random.random((rows, columns)) < random.uniform(0.1, 0.9)
    return [
        blocks[row // size, column // size],
        blocks[row // (4 * size), column // (4 * size)],
        blocks[0, column],
        abs(row - column - offset) < 2 * size,
        (row - column) % (size + 1) == 0,
        column * size <= 4 * row + offset,
    ][random.integers(6)]


@pytest.mark.parametrize("seed", range(40))
def test_random_masks_against_enumeration(seed):
    random = np.random.default_rng(seed)
    rows, columns = random.integers(2, 64, 2)
    a, b = (random_mask(random, rows, columns) for _ in range(2))
    masks = torch.tensor(a), torch.tensor(b)
    visible, hide = [
        (a & b, lambda s: s * (masks[0] & masks[1])),
        (a | b, lambda s: s.where(masks[0] | masks[1], 0)),
        (a & ~b, lambda s: s.where(masks[0], 0).masked_fill(masks[1], 0)),
        (np.tril(a), lambda s: (s * masks[0]).tril()),
    ][seed % 4]
    taken = slice(random.integers(rows), None, random.integers(1, 3)) if seed % 3 == 0 else slice(None)
    q, k, v = torch.empty(rows, 4), torch.empty(columns, 4), torch.empty(columns, 2)
    found = report(lambda q, k, v: (hide((q @ k.T).relu()) @ v)[taken], q, k, v)
    left = visible[taken]
    read = 4 * (4 * left.any(1).sum() + 6 * left.any(0).sum())
    assert found["bounds"]["hard_floor"]["macs"] <= 6 * left.sum()
    if errs(found, "upward"):
        assert 0.7 * 6 * left.sum() <= found["work"]["macs"] <= 6 * left.size
    elif errs(found, "downward"):
        assert found["work"]["macs"] == 6 * left.sum() and 0.9 * read <= found["bounds"]["fused"]["read_bytes"] <= read
    else:
        assert (found["work"]["macs"], found["bounds"]["fused"]["read_bytes"]) == (6 * left.sum(), read)


@pytest.mark.parametrize(
    "hide",
    [
        lambda s, m: torch.where(m.bool(), s, torch.finfo(s.dtype).min),
        lambda s, m: s * m - 1e4 * (1 - m),
        lambda s, m: s + m.log(),
    ],
)
def test_other_ways_to_apply_a_mask(hide):
    found = report(Buffered(torch.ones(N, N).tril(), hide), *qkv())
    assert (found["work"]["macs"], found["bounds"]["fused"]["read_bytes"]) == (D * N * (N + 1), 3 * N * D * 4)


def test_a_mask_in_external_data(tmp_path):
    mask = REGULAR["documents"]
    in_onnx(mask, tmp_path)
    onnx.save(onnx.load(path := tmp_path / "model.onnx"), path, save_as_external_data=True)
    assert pairs(path) == mask.sum()


def test_a_slice_of_a_mask_has_its_own_pattern():
    assert pairs(Buffered(torch.tensor(SCATTERED), lambda s, m: s.where(m[:12, :12], -math.inf)), *qkv(12, D)) == (
        SCATTERED[:12, :12].sum()
    )


def test_pruned_layers_keep_most_of_what_their_masks_leave():
    layers = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1))
    left = 0
    for layer in layers[::2]:
        prune.custom_from_mask(layer, "weight", torch.tensor(RANDOM.random((64, 64, 3, 3)) < 0.2))
        left += F.conv2d(torch.ones(1, 64, 8, 8), layer.weight_mask, padding=1).sum().item()
    assert 0.85 * left < report(layers, torch.empty(1, 64, 8, 8))["work"]["macs"] <= left


@pytest.mark.parametrize("shape", [(), (1,), (N,)])
def test_stored_lengths_that_are_all_equal(shape):
    lengths = np.full(shape, 50, np.int32)

    def hide(scores, stored):
        return scores.where(torch.arange(N) < stored[..., None], -math.inf)

    assert pairs(Buffered(torch.tensor(lengths), hide), *qkv()) == N * 50
    held, spec = jnp.asarray(lengths), jax.ShapeDtypeStruct((N, D), "float32")
    assert pairs(lambda q, k, v: jnp.where(jnp.arange(N) < held[..., None], q @ k.T, 0) @ v, spec, spec, spec) == N * 50


@pytest.mark.parametrize(("dtype", "hide"), [(torch.bool, filled), (torch.float32, filled), (torch.float32, torch.add)])
def test_a_mask_without_values_is_at_its_best_in_the_hard_floor(dtype, hide):
    found = report(Buffered(torch.empty(N, N, dtype=dtype, device="meta"), hide), *qkv())
    assert found["work"]["macs"] == 2 * D * N * N
    assert found["bounds"]["hard_floor"]["macs"] <= 2 * D * N


def test_buffers_that_are_no_masks_stay_data():
    model = nn.Linear(8, 8, bias=False)
    model.register_buffer("cache", torch.zeros(8, 8))
    model.weight.data = torch.eye(8)
    assert report(lambda x: model(x) @ model.cache, torch.empty(4, 8))["work"]["macs"] == 2 * 4 * 64


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        ("torch.block_diag(torch.ones(30, 30), torch.ones(66, 66))", 30**2 + 66**2),
        ("torch.zeros(96, 96).index_fill(1, torch.tensor([3, 50, 51]), 1)", 3 * N),
        ("torch.from_numpy(np.tri(96))", N * (N + 1) // 2),
        ("(torch.arange(96) % 48 == 0).cumsum(0)[:, None] == (torch.arange(96) % 48 == 0).cumsum(0)", 2 * 48**2),
        ("torch.arange(96)[:, None] * torch.arange(96) < 8", (ROW * COLUMN < 8).sum()),
    ],
)
def test_masks_that_a_file_builds(write, made, expected):
    source = f"""
        import numpy as np, torch
        def attention():
            mask = {made}
            def attend(q, k, v):
                return (q @ k.mT).masked_fill(mask == 0, -torch.inf).softmax(-1) @ v
            return attend, [torch.empty(96, 8) for _ in range(3)]
    """
    assert pairs(write("model.py", source) + ":attention") == expected


def test_document_ids_that_a_jax_file_builds(write):
    source = """
        import jax, jax.numpy as jnp
        def attention():
            ids = jnp.repeat(jnp.arange(2), jnp.array([30, 66]), total_repeat_length=96)
            def attend(q, k, v):
                return jax.nn.softmax(jnp.where(ids[:, None] == ids, q @ k.T, -1e9)) @ v
            return attend, [jnp.zeros((96, 8)) for _ in range(3)]
    """
    assert pairs(write("model.py", source) + ":attention") == 30**2 + 66**2


def test_a_local_window_in_jax():
    spec = jax.ShapeDtypeStruct((1, 300, 1, D), "float32")
    found = pairs(lambda *x: jax.nn.dot_product_attention(*x, local_window_size=(9, 0)), spec, spec, spec)
    assert found == 300 * 10 - 45


def test_documents_in_a_sequence_too_long_to_compute_the_mask():
    lengths = RANDOM.integers(500, 2000, 24)
    ids = torch.tensor(np.repeat(np.arange(24), lengths))

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, attn_mask=ids[:, None] == ids)

    assert pairs(attend, *qkv(1, len(ids), D)) == (lengths**2).sum()


def test_a_mask_that_can_be_neither_followed_nor_computed_is_data(write):
    source = """
        input q, k: f32[32768, 8]
        temp s: f32[32768, 32768]
        temp m: bool[32768, 32768]
        output y, z: f32[32768, 32768]
        for i < 32768, j < 32768: m[i, j] = sqrt(i + j) < 2
        for i < 32768, j < 32768, reduce d < 8: s[i, j] += q[i, d] * k[j, d]
        for i < 32768, j < 32768: y[i, j] = select(m[i, j], s[i, j], 0)
        for i < 32768, j < 32768: z[i, j] = select(sqrt(i + j) < 2, s[i, j], -inf)
    """
    found = report(write("masked.loop", source))
    assert found["work"]["macs"] == 32768**2 * 8 and errs(found, "upward")
    assert found["bounds"]["hard_floor"]["macs"] <= 10 * 8


def flex(mask):
    return lambda q, k, v: flex_attention(q, k, v, block_mask=mask)


def test_flex_attention_with_document_ids(write):
    source = """
        import torch
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention
        def attention():
            ids = torch.repeat_interleave(torch.arange(2), torch.tensor([100, 284]))
            mask = create_block_mask(lambda b, h, i, j: ids[i] == ids[j], None, None, 384, 384, device="cpu")
            return (lambda *x: flex_attention(*x, block_mask=mask)), [torch.empty(1, 1, 384, 16) for _ in range(3)]
    """
    found = report(write("model.py", source) + ":attention")
    assert found["work"]["macs"] == 2 * 16 * (100**2 + 284**2)


def test_flex_attention_with_block_lists():
    counts, order = torch.tensor([[[1, 2, 1]]]).int(), torch.tensor([[[[0, 1, 2], [1, 0, 2], [2, 0, 1]]]]).int()
    mask = BlockMask.from_kv_blocks(counts, order, BLOCK_SIZE=32, mask_mod=lambda b, h, i, j: j <= i)
    operands = [torch.empty(1, 1, N, 16) for _ in range(3)]
    visible = 3 * (32 * 33 // 2) + 32**2
    assert pairs(flex(mask), *operands, width=16) == visible
    assert pairs(lambda q, k, v, given: flex(given)(q, k, v), *operands, mask, width=16) == visible


def test_flex_attention_has_a_backward_pass():
    attend = flex(create_block_mask(lambda b, h, i, j: j <= i, None, None, N, N, device="cpu"))
    operands = [torch.empty(1, 1, N, 16, requires_grad=True) for _ in range(3)]
    assert pairs(lambda *x: attend(*x).square().sum().backward(), *operands, width=16) == 3 * N * (N + 1) // 2


def test_flex_attention_with_a_mask_from_data():
    def attend(q, k, v, ids):
        mask = create_block_mask(lambda b, h, i, j: (ids[i] == ids[j]) & (j <= i), None, None, 256, 256, device="cpu")
        return flex(mask)(q, k, v)

    operands = [torch.empty(1, 1, 256, 16) for _ in range(3)]
    assert pairs(attend, *operands, torch.zeros(256, dtype=torch.int64), width=16) == 256 * 257 // 2


def padded_graphs():
    is_node = np.arange(N) < np.array([N, 16, 16, 16])[:, None]
    return (RANDOM.random((4, N, N)) < 0.4) & is_node[:, None] & is_node[:, :, None]


@pytest.mark.parametrize(
    ("edges", "layer"),
    [
        (padded_graphs(), lambda edges, h: edges @ h),
        (SCATTERED & (ROW >= 40) & (COLUMN >= 40), lambda edges, h: (h @ h.relu().T) * edges),
        (SCATTERED & (COLUMN >= 40), lambda edges, h: (edges @ h, h[40:] + 1)),
    ],
)
def test_the_floor_holds_where_a_stand_in_reaches_other_nodes(edges, layer):
    weights, mask = torch.empty(512, D), torch.tensor(edges).float()
    found = report(lambda x: layer(mask, (x @ weights).tanh()), torch.empty(*edges.shape[:-1], 512))
    assert found["bounds"]["hard_floor"]["macs"] <= edges.any(-2).sum() * 512 * D + edges.sum() * D
    assert errs(found, "upward")


def test_a_constant_gather_may_be_out_of_range_where_it_is_discarded(tmp_path):
    (tmp_path / "guarded.loop").write_text("""
        input q, k: f32[64, 8]
        temp t: f32[64]
        temp p: i32[64]
        temp m: bool[64, 64]
        temp s: f32[64, 64]
        output y: f32[64, 64]
        for i < 64: t[i] = sqrt(i)
        for i < 64: p[i] = floor(sqrt(i * 100))
        for i < 64, j < 64: m[i, j] = select(p[i] < 64, t[p[i]] < t[j], 0)
        for i < 64, j < 64, reduce d < 8: s[i, j] += q[i, d] * k[j, d]
        for i < 64, j < 64: y[i, j] = select(m[i, j], s[i, j], 0)
    """)
    visible = sum(63 - int(math.sqrt(i * 100)) for i in range(41))
    found = report(tmp_path / "guarded.loop")
    assert found["bounds"]["hard_floor"]["macs"] <= visible * 8 <= found["work"]["macs"]
