import json

import numpy as np
import pytest
import torch

import solbound
from solbound.errors import InputError, TranslationFailed


def rms(x, weight, eps):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * weight


@torch.library.custom_op("defined::norm", mutates_args=())
def norm(x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    return rms(x, weight, eps)


norm.register_fake(lambda x, weight, eps: x.new_empty(x.shape))

NORM = """
    size M = 4, N = 8
    input x: f32[M, N]
    input weight: f32[N]
    input eps: f32
    output y: f32[M, N]
    temp squares: f32[M]
    for i < M, reduce j < N: squares[i] += x[i, j] * x[i, j]
    for i < M, j < N: y[i, j] = x[i, j] * rsqrt(squares[i] / N + eps[]) * weight[j]
"""


@torch.library.custom_op("defined::project", mutates_args=())
def project(a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    product = a @ b
    return product, product.amax(1)


project.register_fake(lambda a, b: (a.new_empty(len(a), b.shape[1]), a.new_empty(len(a))))

PROJECT = """
    size M = 2, K = 3, N = 4
    input left: f32[M, K]
    input right: f32[K, N]
    output c: f32[M, N]
    output top: f32[M]
    for i < M, j < N, reduce k < K: c[i, j] += left[i, k] * right[k, j]
    for i < M, reduce j < N: top[i] max= c[i, j]
"""


@torch.library.custom_op("defined::append", mutates_args=("keys", "values"))
def append(keys: torch.Tensor, values: torch.Tensor, fresh: torch.Tensor, last: int) -> None:
    keys[-last:] = fresh
    values[-last:] = -fresh


APPEND = """
    size S = 9, D = 4, last = 2
    state keys, values: f32[S, D]
    input fresh: f32[D]
    update k of keys
    update v of values
    for s < last, d < D: k[S - last + s, d] = fresh[d]
    for s < last, d < D: v[S - last + s, d] = -fresh[d]
"""


@torch.library.custom_op("defined::gate", mutates_args=("out",))
def gate(out: torch.Tensor, x: torch.Tensor) -> None:
    half = x.shape[1] // 2
    out.copy_(x[:, :half].sigmoid() * x[:, half:])


@torch.library.custom_op("defined::fold", mutates_args=())
def fold(x: torch.Tensor) -> torch.Tensor:
    return x.reshape(2, -1).prod(0).sum()


fold.register_fake(lambda x: x.new_empty(()))


@torch.library.custom_op("defined::lookup", mutates_args=())
def lookup(table: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return table[ids] * 2


lookup.register_fake(lambda table, ids: table.new_empty(len(ids), table.shape[1]))


@torch.library.custom_op("defined::on_gpu", mutates_args=(), device_types="cuda")
def on_gpu(x: torch.Tensor) -> torch.Tensor:
    return x * x


on_gpu.register_fake(torch.empty_like)

SQUARE = "size N = 8  input x: f32[N]  output y: f32[N]  for i < N: y[i] = x[i] * x[i]"
SQUARE_REFERENCE = """
    import numpy as np
    N = 100
    def square():
        return (lambda x: x * x), (np.random.rand(N).astype(np.float32),)
"""


def tensors(*shapes):
    return tuple(torch.empty(shape, device="meta") for shape in shapes)


@pytest.fixture
def defined(write):
    def analyze(model, args, op, text, **settings):
        return solbound.analyze(model, args, hw="h100-sxm", define={op: write("op.loop", text)}, **settings)

    return analyze


def assert_counts_as(report, plain, args):
    expected = solbound.analyze(plain, args, hw="h100-sxm")
    assert report.to_dict()["coverage"]["opaque"] == []
    assert (report.fused, report.cache_aware) == (expected.fused, expected.cache_aware)
    assert report.hard_floor == expected.hard_floor


def test_calls_of_other_shapes_on_strided_views_count_as_plain_operators(defined):
    def model(op):
        return lambda x, w, v: (op(x[::2, :512], w, 1e-5), op(x.T[1000:], v, 1e-3))

    args = tensors((2048, 1024), (512,), (2048,))
    report = defined(model(norm), args, "defined::norm", NORM)
    assert_counts_as(report, model(rms), args)
    fields = report.to_dict()
    assert [kernel["name"] for kernel in fields["kernels"]] == ["defined::norm"] * 2
    assert "test_define.py:" in fields["kernels"][0]["source"]
    assert fields["kernels"][0]["unfused"]["bytes"] == 4 * (2 * 1024 * 512 + 512)
    (translation,) = fields["translations"]
    assert (translation["source"], translation["model"]) == ("defined::norm", None)
    assert translation["file"].endswith("op.loop")
    assert "defined::norm, run on the CPU" in translation["checked_on"][0]
    assert translation["checked_on"][0].count("M = ") >= 2
    assert "defined::norm is defined in" in str(report)


def test_several_outputs_pair_by_order_and_demand_reaches_inside(defined):
    class Model(torch.nn.Module):
        def __init__(self, op):
            super().__init__()
            self.op = op

        def forward(self, a, b):
            product, top = self.op(a, b)
            return product[:7], top[:9]

    args = tensors((512, 256), (256, 128))
    report = defined(Model(project), args, "defined::project", PROJECT)
    assert report.fused.macs == 9 * 256 * 128
    assert_counts_as(report, Model(lambda a, b: (a @ b, (a @ b).amax(1))), args)


def test_updates_of_two_views_of_one_cache_write_only_their_rows(defined):
    def model(op):
        return lambda cache, fresh: op(cache[0], cache[1], fresh, 16)

    args = tensors((2, 4096, 64), (64,))
    report = defined(model(append), args, "defined::append", APPEND)
    assert (report.fused.read_bytes, report.fused.written_bytes) == (4 * 64, 4 * 2 * 16 * 64)
    assert_counts_as(report, model(append._init_fn), args)


def test_an_argument_that_is_overwritten_is_an_output(defined):
    text = """
        size M = 2, D = 4
        input x: f32[M, 2 * D]
        output out: f32[M, D]
        for i < M, j < D: out[i, j] = sigmoid(x[i, j]) * x[i, D + j]
    """
    args = tensors((300, 100), (300, 200))
    assert_counts_as(defined(gate, args, "defined::gate", text), gate._init_fn, args)


def test_a_size_is_solved_from_an_expression(defined):
    text = "size H = 3  input x: f32[2 * H]  output y: f32  for reduce i < H: y[] += x[i] * x[H + i]"
    assert defined(fold, tensors((5000,)), "defined::fold", text).fused.vector_ops == 5000
    with pytest.raises(InputError, match=r"'x' is f32\[2 \* H\], which is \[5002\] here"):
        defined(fold, tensors((5001,)), "defined::fold", text)


def test_a_gather_from_a_view_reads_only_its_rows(defined):
    text = """
        size V = 9, D = 4, T = 3
        input table: f32[V, D]
        input ids: i64[T]
        output y: f32[T, D]
        for t < T, d < D: y[t, d] = table[ids[t], d] * 2
    """
    args = (*tensors((50000, 128)), torch.zeros(20, dtype=torch.int64))
    report = defined(lambda table, ids: lookup(table[10:, :64], ids), args, "defined::lookup", text)
    assert report.fused.read_bytes == 20 * (4 * 64 + 8)


@torch.library.custom_op("defined::recur", mutates_args=())
def recur(h: torch.Tensor, w: torch.Tensor, steps: int) -> torch.Tensor:
    for _ in range(steps):
        h = torch.sin(w @ h / 8)
    return h


recur.register_fake(lambda h, w, steps: torch.empty_like(h))


def test_a_recurrence_stays_a_loop(defined):
    text = """
        size D = 4, steps = 2
        input h: f32[D]
        input w: f32[D, D]
        temp all: f32[steps + 1, D]
        temp sums: f32[steps, D]
        output y: f32[D]
        for i < D: all[0, i] = h[i]
        loop t < steps {
          for i < D, reduce k < D: sums[t, i] += w[i, k] * all[t, k]
          for i < D: all[t + 1, i] = sin(sums[t, i] / 8)
        }
        for i < D: y[i] = all[steps, i]
    """
    report = defined(recur, (*tensors((64,), (64, 64)), 10**6), "defined::recur", text)
    assert (report.fused.macs, report.fused.bytes) == (10**6 * 64 * 64, 4 * (64 + 64 * 64 + 64))


def test_the_spliced_program_computes_what_the_model_does(write):
    def model(cache, x, weight):
        row = norm(x.T[1:], weight, 0.5)[0]
        append(cache[1, :, ::2], cache[0, :, 1::2], row, 4)

    args = (torch.randn(2, 7, 10), torch.randn(5, 3), torch.randn(5))
    define = {"defined::norm": write("norm.loop", NORM), "defined::append": write("append.loop", APPEND)}
    program = solbound._core.parse_program(solbound.load(model, args, define=define).loop_ir(), "spliced")
    _, states = program.execute({position: each.double().numpy() for position, each in enumerate(args)})
    model(*args)
    np.testing.assert_allclose(states[0], args[0].flatten(), rtol=1e-5)


def test_a_wasteful_definition_counts_as_the_tidy_one(defined):
    wasteful = NORM.replace("squares: f32[M]", "squares: f32[M, N]").replace("squares[i] /", "squares[i, j] /")
    wasteful = wasteful.replace("reduce j < N: squares[i]", "r < N, reduce j < N: squares[i, r]")
    args = (*tensors((64, 4096), (4096,)), 1e-6)
    tidy, found = (defined(norm, args, "defined::norm", text).to_dict() for text in (NORM, wasteful))
    assert found["bounds"] == tidy["bounds"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("weight[j]", "weight[0]"), ("/ N", "/ 4096"), ("eps[]", "0.00001"), ("reduce j < N", "reduce j < 4")],
)
def test_a_wrong_definition_gives_no_bound(defined, old, new):
    with pytest.raises(TranslationFailed, match=r"op\.loop does not agree with defined::norm"):
        defined(norm, (*tensors((64, 4096), (4096,)), 0.01), "defined::norm", NORM.replace(old, new))


def test_a_number_written_into_a_definition_must_hold_for_every_call(defined):
    text = NORM.replace("input eps: f32", "").replace("eps[]", "0.01")
    args = tensors((64, 32), (32,))
    assert defined(lambda x, w: norm(x, w, 0.01), args, "defined::norm", text).fused.vector_ops > 0
    with pytest.raises(TranslationFailed):
        defined(lambda x, w: norm(norm(x, w, 0.01), w, 0.5), args, "defined::norm", text)


@pytest.mark.parametrize(
    ("op", "text", "message"),
    [
        ("defined::nrom", NORM, "Did you mean 'defined::norm'"),
        ("mm", NORM, "Its opaque operators: defined::norm"),
        ("defined::norm", SQUARE, "does not fit the call defined::norm.x: f32.64, 32."),
        ("defined::norm", NORM.replace("x: f32", "x: bf16"), "but the call's is f32"),
        ("defined::norm", NORM + "for", r"op\.loop:\d+:\d+"),
    ],
)
def test_a_definition_that_does_not_apply_is_bad_input(defined, op, text, message):
    with pytest.raises(InputError, match=message):
        defined(norm, (*tensors((64, 32), (32,)), 0.1), op, text)


def test_an_operator_without_a_cpu_kernel_needs_a_reference(defined, write):
    with pytest.raises(InputError, match=r"(?s)cannot be checked.*--reference"):
        defined(on_gpu, tensors((1000,)), "defined::on_gpu", SQUARE)
    reference = write("square.py", SQUARE_REFERENCE) + ":square"
    report = defined(on_gpu, tensors((1000,)), "defined::on_gpu", SQUARE, reference=reference)
    assert (report.fused.vector_ops, report.fused.bytes) == (1000, 8000)
    assert "square.py" in report.to_dict()["translations"][0]["checked_on"][0]


def test_jax_takes_a_definition_with_a_reference(defined, write):
    import jax

    def model(x):
        return jax.pure_callback(np.square, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    args = (jax.numpy.ones(1000),)
    with pytest.raises(InputError, match="--reference"):
        defined(model, args, "jax::pure_callback", SQUARE)
    reference = write("square.py", SQUARE_REFERENCE) + ":square"
    assert defined(model, args, "jax::pure_callback", SQUARE, reference=reference).fused.vector_ops == 1000


CUBE = "for i < M, j < N: out[i, j] = pow(x[i, j] + 2.5, 3)"
TARGET = """
    import torch
    SHIFT = 2.5
    def shifted(x):
        return x + SHIFT
    @torch.library.custom_op("defined::cube", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return shifted(x) ** 3
    cube.register_fake(torch.empty_like)
    def build():
        return (lambda a, b: (cube(a), cube(b))), (torch.randn(1000, 50), torch.randn(70, 900))
"""


def test_the_command_line_names_the_way_out_and_fails_on_a_mismatch(run, write):
    command = ("analyze", write("model.py", TARGET) + ":build", "--hw", "h100-sxm")
    assert "--define can fill it in" in " ".join(run(*command).stderr.split())
    text = (
        "size M = 2, N = 3  input x: f32[M, N]  output y: f32[M, N]  for i < M, j < N: y[i, j] = pow(x[i, j] + 2.5, 3)"
    )
    right = run(*command, "--define", f"defined::cube={write('right.loop', text)}")
    assert (right.returncode, right.stderr) == (0, "")
    wrong = run(*command, "--define", f"defined::cube={write('wrong.loop', text.replace('2.5', '2'))}")
    assert (wrong.returncode, wrong.stdout) == (1, "")
    assert "but the source gives" in " ".join(wrong.stderr.split())


def test_a_model_translates_an_operator_once_for_all_its_calls(run, write, server):
    url = server(*[CUBE] * 2).url
    target = write("model.py", TARGET) + ":build"
    done = run(
        "analyze", target, "--hw=h100-sxm", "--json", "--define=defined::cube=llm", "--endpoint", url, "--model=m"
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["work"]["vector_ops"] == 2 * (1000 * 50 + 70 * 900)
    assert [(each["source"], each["attempts"], each["file"]) for each in report["translations"]] == [
        ("defined::cube", 1, None)
    ]


def test_the_text_of_an_operator_has_what_it_calls():
    from solbound.translation.operators.calls import Call
    from solbound.translation.operators.pytorch import operator_text

    text = operator_text(Call("defined::norm", {"eps": 0.5}, []))
    assert text.index("def rms(") < text.index("def norm(") < text.index("eps=0.5")


def test_the_report_of_a_whole_translation_names_its_model(run, write, server):
    url = server(*["for i < N: out[i] = x[i] * x[i]"] * 2).url
    target = write("square.py", SQUARE_REFERENCE) + ":square"
    command = (
        "analyze",
        target,
        "--hw=h100-sxm",
        "--frontend=llm",
        "--endpoint",
        url,
        "--model=coder",
        "--size=N=4096",
    )
    report = json.loads(run(*command, "--json", "--dtype=bf16").stdout)
    assert report["bounds"]["fused"]["bytes"] == 2 * 2 * 4096
    assert "coder" in report["translations"][0]["model"]
    assert "It agrees with square.py" in report["translations"][0]["checked_on"][0]
    assert "is translated by coder" in " ".join(run(*command).stdout.split())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reference": "a.npz"}, "--reference needs"),
        ({"define": {"a::b": "b.loop"}}, "--define does not apply to a .loop file"),
        ({"define": {"a::b": "b.loop"}, "frontend": "llm"}, "give one of the two"),
        ({"frontend": "llm", "batch": 2}, "--batch does not apply"),
    ],
)
def test_options_that_would_have_no_effect_are_refused(write, settings, message):
    with pytest.raises(InputError, match=message):
        solbound.load(write("square.loop", SQUARE), **settings)


TRITON = """
    import torch, triton, triton.language as tl
    @triton.jit
    def kernel(x, y, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        value = tl.load(x + at, mask=at < n)
        tl.store(y + at, value * value, mask=at < n)
    def launch(x: torch.Tensor) -> torch.Tensor:
        y = torch.empty_like(x)
        kernel[(triton.cdiv(len(x), 16),)](x, y, len(x), 16)
        return y
    square = torch.library.triton_op("defined::square", launch, mutates_args=())
    def wrapped():
        return square, (torch.randn(1000),)
    def bare():
        return launch, (torch.randn(1000),)
"""


def test_a_triton_operator_is_checked_through_the_interpreter(defined, write, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    pytest.importorskip("triton")
    target = write("squares.py", TRITON)
    assert defined(f"{target}:wrapped", (), "defined::square", SQUARE).fused.vector_ops == 1000
    with pytest.raises(InputError, match="cannot see what the Triton kernel"):
        solbound.load(f"{target}:bare")
