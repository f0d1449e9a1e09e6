"""Sources in each language give the right signature, and samples that show what they compute."""

import tomllib
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from solbound.errors import InputError
from solbound.validation.checking import check_program
from solbound.validation.reference import Operand, Signature
from solbound.validation.sources import c_program, open_reference, open_source, small_settings
from solbound.validation.sources.extents import evaluate

ROOT = Path(__file__).parents[2]
BENCH = tomllib.loads((ROOT / "bench/sources/manifest.toml").read_text())["source"]
SLOW = ("jax_mse", "jax_scores", "jax_cumsum", "c_stencil")
TRITON = "import torch, triton\nimport triton.language as tl\n"


def needs(package):
    return pytest.mark.skipif(find_spec(package) is None, reason=f"{package} is not installed")


def operands(reference):
    return [f"{each.role} {each.name}: {each.dtype}[{', '.join(each.shape)}]" for each in reference.signature.operands]


@pytest.fixture
def python(write):
    """The reference of a function `f` and the arguments that are written as an expression of the sizes."""

    def make(body, sizes, args, head="import numpy as np\n", **wanted):
        return open_reference(write("s.py", f"{head}{body}\ndef w({sizes}): return f, [{args}]\n") + ":w", wanted)

    return make


def bench_case(row):
    package = {"triton": "triton", "tf": "tensorflow"}.get(row["source"].partition("_")[0], "numpy")
    return pytest.param(row, id=row["source"], marks=needs(package))


@pytest.mark.parametrize("row", [bench_case(row) for row in BENCH if not row["source"].startswith(SLOW)])
def test_benchmark_sources_validate_their_translations(row, monkeypatch):
    monkeypatch.chdir(ROOT / "bench/sources")
    source = open_source(row["source"], row.get("reference"), row.get("sizes", {}))
    stem = row["source"].partition(".")[0]
    names = {"torch": "pytorch", "tf": "tensorflow"}
    assert source.language.lower() == names.get(stem.partition("_")[0], stem.partition("_")[0])
    assert "import " not in source.text
    verdict = check_program((ROOT / f"bench/translations/{stem}.loop").read_text(), source.reference)
    assert verdict.passed, verdict.fault


def test_small_settings_are_unequal_and_keep_the_order():
    settings = list(islice(small_settings({"L": 4096, "K": 7, "B": 64, "dim": 1}, fixed=["dim"]), 8))
    assert len({tuple(each.values()) for each in settings}) == 8
    assert all(1 == each["dim"] < each["K"] < each["B"] < each["L"] < 20 for each in settings)


def test_small_settings_meet_a_divisibility_and_no_more():
    settings = list(islice(small_settings({"D": 512, "H": 8, "S": 1024}, lambda s: s["D"] % s["H"] == 0), 6))
    assert len(settings) == 6
    assert all(each["D"] % each["H"] == 0 for each in settings)
    assert any(each["S"] % each["H"] for each in settings)
    assert list(small_settings({"N": 8}, lambda _: False)) == []


@pytest.mark.parametrize(
    ("result", "extent"),
    [
        ("np.kron(x, y)", 1001 * 77),
        ("np.concatenate([x, y, y])", 1001 + 2 * 77),
        ("np.convolve(x, y, 'valid')[::3] * 2", (1001 - 77) // 3 + 1),
        ("x[::len(y)] * 2", 13),
        ("np.add.reduceat(x, np.arange(0, len(x), 128))", 8),
    ],
)
def test_shapes_hold_at_full_size(python, result, extent):
    reference = python(f"def f(x, y): return {result}", "n=1001, k=77", "np.ones(n), np.ones(k)")
    assert evaluate(reference.signature.operands[-1].shape[0], reference.signature.sizes) == extent


def test_samples_are_signed_and_cross_clamps_though_the_source_makes_zeros(python):
    reference = python("def f(x): return np.clip(x, -300, 300)", "m=10**9, n=10**8", "np.zeros((m, n))", n=500)
    assert reference.signature.sizes == {"m": 10**9, "n": 500}
    samples = reference.samples(0, beyond=40)
    results = np.concatenate([each.results["out"].ravel() for each in samples])
    assert (results.min(), results.max()) == (-300, 300)
    assert all(1 < each.sizes["m"] != each.sizes["n"] > 1 for each in samples)
    assert all(any(each.sizes[name] > 40 for each in samples) for name in "mn")
    assert reference.samples(0)[0] is samples[0]
    assert not np.array_equal(reference.samples(1)[0].given["x"], samples[0].given["x"])


def test_sizes_pass_a_window_that_a_translation_could_leave_out(python):
    reference = python("def f(x): return x[:100].sum()", "n=4096", "np.ones(n)")
    assert max(each.sizes["n"] for each in reference.samples(0)) > 100


def test_only_the_operand_that_needs_it_stays_positive_and_indices_stay_in_range(python):
    args = "np.ones(n), np.ones(v), np.random.default_rng().integers(0, v, n)"
    samples = python("def f(x, var, ids): return x / np.sqrt(var[ids])", "n=64, v=99", args).samples(0)
    assert min(each.given["x"].min() for each in samples) < 0 < min(each.given["var"].min() for each in samples)
    assert all(0 <= each.given["ids"].min() <= each.given["ids"].max() < each.sizes["v"] for each in samples)
    assert len({float(value) for each in samples for value in each.given["var"]}) > 20


def test_roles_follow_from_what_a_run_does(python):
    body = "def f(x, total, cache, y):\n total += x; cache[0] = x[0]; y[:] = x * gain; return total"
    reference = python(f"n = 64\ngain = np.ones(n)\n{body}", "", "*np.ones((4, n))")
    assert operands(reference) == [
        "input x: f64[n]",
        "state total: f64[n]",
        "state cache: f64[n]",
        "weight gain: f64[n]",
        "output y: f64[n]",
    ]
    sample = reference.samples(0)[0]
    assert set(sample.results) == {"total", "cache", "y"}
    assert np.array_equal(sample.results["total"], sample.given["total"] + sample.given["x"])


def test_a_size_that_cannot_vary_stays_and_is_named(python):
    reference = python("def f(x): return x @ np.arange(48.0)", "m=4096, k=48", "np.ones((m, k))")
    assert reference.description == "s.py:w, run with NumPy, always at k = 48"
    assert {each.sizes["k"] for each in reference.samples(0)} == {48}


@pytest.mark.parametrize(
    ("body", "args", "message"),
    [
        ("def f(x): return x * np.random.rand(len(x))", "np.ones(n)", "'out' differs between two runs"),
        ("def f(x): return x * np.nan", "np.ones(n)", "gives NaN on all inputs"),
        ("def f(x): pass", "np.ones(n)", "returns no tensor and changes none"),
        ("def f(x): return y", "np.ones(n)", r"s.py:2: the source raised NameError"),
        ("def f(x, y): return x + y", "a := np.ones(n), a[::-1]", "'x' and 'y' overlap in memory"),
        ("def f(x): return x + 1", "np.empty((5000, 5000), np.int8)", r"\[5000, 5000\], which is too large"),
        ("def f(x): return x[x > 0]", "np.ones(n)", "depends on the values"),
    ],
)
def test_a_source_that_cannot_be_checked_is_refused(python, body, args, message):
    with pytest.raises(InputError, match=message):
        python(body, "n=64", args).samples(0)


def test_pytorch_modules_with_heads_a_mask_and_running_statistics(write):
    text = """
    import torch
    from torch import nn
    batch, heads = 100_000, 16
    length = width = 1024
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(length, affine=False)
            self.gain = nn.Parameter(torch.ones(width // heads))
            self.register_buffer("mask", torch.ones(length, length).tril())
        def forward(self, input):
            return (self.mask @ self.norm(input)).view(batch, length, heads, -1) * self.gain
    def get_inputs(): return [torch.rand(batch, length, width).cuda()]
    """
    source = open_source(write("m.py", text), None, {})
    assert "get_inputs" not in source.text
    assert operands(source.reference)[1:] == [
        "weight gain: f32[width / heads]",
        "state norm.running_mean: f32[length]",
        "state norm.running_var: f32[length]",
        "state norm.num_batches_tracked: i64[]",
        "output out: f32[batch, length, heads, width / heads]",
    ]
    assert min(each.given["gain"].min() for each in source.reference.samples(0)) < 0


@pytest.mark.parametrize(
    ("head", "result", "args"),
    [
        ("import torch\n", "torch.dropout(x, 0.5, True)", "torch.ones(n, n)"),
        ("import jax\n", "x * jax.random.normal(jax.random.key(0), x.shape)", "jax.numpy.ones(n)"),
    ],
)
def test_random_sources_are_refused(python, head, result, args):
    with pytest.raises(InputError, match="dropout off"):
        python(f"def f(x): return {result}", "n=64", args, head)


def test_jax_weights_that_are_closed_over_are_refilled(python):
    body = "n = 4096\nw0 = jnp.ones(n, jnp.bfloat16)\ndef f(x): return x * w0"
    reference = python(body, "", "jnp.ones(n)", "import jax.numpy as jnp\n")
    assert operands(reference) == ["input x: f32[n]", "weight w0: bf16[n]", "output out: f32[n]"]
    _, given, results = reference.samples(0)[0]
    assert np.ptp(given["w0"]) > 0
    np.testing.assert_allclose(results["out"], given["x"] * given["w0"], rtol=1e-6)


@needs("triton")
@pytest.mark.parametrize("grid", ["triton.cdiv(len(x), 32)", "len(x) // 32"])
def test_a_triton_kernel_without_masks_runs_only_on_whole_blocks(python, grid):
    body = f"""
@triton.autotune([triton.Config({{}}, num_warps=each) for each in (2, 4)], key=[])
@triton.jit
def kernel(x, y):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(y + at, tl.load(x + at) * 2)
def f(x):
    assert x.is_cuda
    kernel[({grid},)](x, y := torch.empty_like(x))
    return y"""
    samples = python(body, "n=4096", "torch.ones(n)", TRITON).samples(0)
    assert all(each.sizes["n"] % 32 == 0 for each in samples)
    assert all(np.array_equal(each.results["out"], 2 * each.given["x"]) for each in samples)


@needs("tensorflow")
def test_keras_layers_give_their_weights(python):
    reference = python(
        "k = 64\nf = tf.keras.layers.Dense(k)", "m=99, n=80", "tf.ones((m, n))", "import tensorflow as tf\n"
    )
    assert operands(reference)[1:3] == ["weight kernel0: f32[n, k]", "weight bias1: f32[k]"]
    _, given, results = reference.samples(0)[0]
    np.testing.assert_allclose(results["out"], given["inputs"] @ given["kernel0"] + given["bias1"], atol=1e-5)


def test_c_with_macros_types_and_helpers(write):
    text = """\ufeff#include <math.h>\r
    #define N (1 << 10) /* samples */\r
    #define HALF (N / 2)\r
    typedef unsigned char byte;\r
    static float root(float v) { return sqrtf(v); }\r
    void f(const byte pixels[N], float *restrict table, float roots[HALF])\r
    {\r
      for (int i = 0; i < HALF; i++) roots[i] = root(table[i]) - pixels[2 * i];\r
    }\r
    int main(void) { return 1; }\r
    """
    declared = Signature({"N": 8}, (Operand("table", "input", "f32", ("N",)),))
    reference = open_reference(write("f.c", text), {}, declared)
    assert reference.signature.sizes == {"N": 1024}
    assert operands(reference) == ["input pixels: u8[N]", "input table: f32[N]", "output roots: f32[(N / 2)]"]
    sizes, given, results = reference.samples(0)[0]
    half = sizes["N"] // 2
    np.testing.assert_allclose(results["roots"], given["table"][:half] ** 0.5 - given["pixels"][::2][:half], atol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("void f(int n, float y[n]) { y[n] = 1; }", "outside its arrays"),
        ("void f(int n, float y[n]) { y[-1] = 1; }", "outside its arrays"),
        ("void f(int n, float y[n]) { for (;;) {} }", "did not end within"),
        ("void f(int n, float y[n]) {\n y[0] = z; }", r"does not compile: .*f.c:2"),
        ("void f(int n, float *y) {}", r"`// solbound: y\[M\]\[N\]`"),
        ("void f(int n, float **y) {}", "is no number, array or pointer"),
        ("void f(int n, int m, float y[n]) {}", "--size m=N"),
        ("void f(int n, float y[q]) {}", "'q' is not arithmetic on the sizes"),
        ("void f(int n) {}\nvoid g(int n) {}", "FILE.c:NAME. It defines: f, g"),
    ],
)
def test_faults_of_c_are_messages(write, monkeypatch, text, message):
    monkeypatch.setattr(c_program, "SECONDS", 0.2 if ";;" in text else 60)
    with pytest.raises(InputError, match=message):
        open_reference(write("f.c", text), {"n": 100})


def test_cuda_needs_a_reference():
    kernel, reference = (str(ROOT / "examples/sources" / each) for each in ("momentum.cu", "momentum.py:workload"))
    with pytest.raises(InputError, match=r"--reference FILE\.py:NAME.*\.npz"):
        open_source(kernel, None, {})
    source = open_source(kernel, reference, {})
    assert "__global__" in source.text
    assert [each.role for each in source.reference.signature.operands] == ["state", "state", "input"]
    with pytest.raises(InputError, match="no size 'm'"):
        open_source(kernel, reference, {"m": 5})


def record(path, *settings, prefix="run{}_"):
    arrays = {}
    for number, (m, n) in enumerate(settings):
        x = np.random.default_rng(number).normal(size=(m, n)).astype(np.float32)
        run = {"in_x": x, "out_y": x[:, 1:].T, "size_M": m, "size_N": n}
        arrays |= {prefix.format(number) + key: value for key, value in run.items()}
    np.savez(path, **arrays)
    return str(path)


def test_recorded_runs_in_one_file_or_several(tmp_path):
    settings = [(3, 5), (7, 4), (6, 9)]
    several = ",".join(record(tmp_path / f"{m}.npz", (m, n), prefix="") for m, n in settings)
    for files in (record(tmp_path / "all.npz", *settings), several):
        reference = open_reference(files, {"M": 4096})
        assert reference.signature.sizes == {"M": 4096, "N": 9}
        assert operands(reference) == ["input x: f32[M, N]", "output y: f32[N - 1, M]"]
        assert [tuple(each.sizes.values()) for each in reference.samples(0)] == settings


def test_a_recording_holds_only_where_its_sizes_show_it(tmp_path):
    single = record(tmp_path / "one.npz", (3, 5))
    assert open_reference(single, {}).description == "one.npz, 1 recorded run, always at M = 3, N = 5"
    with pytest.raises(InputError, match="holds runs at M = 3 only"):
        open_reference(single, {"M": 4096})
    with pytest.raises(InputError, match="does not show how axis 0 of 'y'"):
        open_reference(record(tmp_path / "two.npz", (3, 5), (7, 4)), {"M": 4096})


def test_a_recording_takes_roles_and_sizes_from_the_program(tmp_path):
    np.savez(tmp_path / "a.npz", run0_x=np.ones(4), run0_y=np.ones(8), run1_x=np.ones(5), run1_y=np.ones(10))
    declared = Signature({"N": 99}, (Operand("x", "input", "f64", ("N",)), Operand("y", "output", "f64", ("2 * N",))))
    reference = open_reference(str(tmp_path / "a.npz"), {}, declared)
    assert reference.signature == declared
    assert [each.sizes for each in reference.samples(0)] == [{"N": 4}, {"N": 5}]
    with pytest.raises(InputError, match="could be an input or a result"):
        open_reference(str(tmp_path / "a.npz"), {})


def test_a_recording_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", in_x=np.array([{}]), out_y=np.ones(2))
    with pytest.raises(InputError, match="cannot be read as arrays of numbers"):
        open_reference(str(tmp_path / "a.npz"), {})
