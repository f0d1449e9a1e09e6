"""Holding a program against a reference: what passes, and each way to be wrong."""

import json
import runpy
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import solbound
from solbound import _core
from solbound.validation.checking import check_program, declarations, limits, signature_of
from solbound.validation.reference import Sample

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
HEADER = "size M = 4096, K = 1024\ninput x: f32[M, K]\nweight w: f32[K]\noutput y: f32[M]\n"
MATVEC = "for i < M, reduce k < K: y[i] += x[i, k] * w[k]\n"
POINTWISE = "size M = 4096, K = 1024\ninput x: f32[M, K]\noutput y: f32[M, K]\n"
ATTENTION = """size S = 2048, D = 128
input q, k, v: f32[S, D]
output o: f32[S, D]
temp s, e: f32[S, S]
temp top, total: f32[S]
for i < S, j < S, reduce d < D: s[i, j] += q[i, d] * k[j, d] / sqrt(D)
for i < S, reduce j < S where j <= i: top[i] max= s[i, j]
for i < S, j < S where j <= i: e[i, j] = exp(s[i, j] - top[i])
for i < S, reduce j < S: total[i] += e[i, j]
for i < S, d < D, reduce j < S: o[i, d] += e[i, j] / total[i] * v[j, d]
"""
NORM = """size M = 4096, K = 1024
input x: f32[M, K]
weight w: f32[K]
output y: f32[M, K]
temp mean, variance: f32[M]
temp h: f32[M, K]
for i < M, reduce k < K: mean[i] += x[i, k] / K
for i < M, reduce k < K: variance[i] += pow(x[i, k] - mean[i], 2) / K
for i < M, k < K: h[i, k] = (x[i, k] - mean[i]) * rsqrt(variance[i] + 1e-5) * w[k]
for i < M, k < K: y[i, k] = 0.5 * h[i, k] * (1 + erf(h[i, k] / sqrt(2)))
"""


def attention(q, k, v):
    scores = (q @ k.T / q.shape[1] ** 0.5).masked_fill(torch.ones(len(q), len(q)).triu(1) > 0, -torch.inf)
    return scores.softmax(-1) @ v


def norm(x, w):
    return functional.gelu(functional.layer_norm(x, w.shape, w))


class Function:
    """A reference with the signature that a text declares, which can afford sizes up to 300."""

    description = "a function"

    def __init__(self, text, function):
        self.function, self.signature = function, signature_of(_core.parse_program(text, "header"))

    def samples(self, seed, beyond=0):
        random, found = np.random.default_rng(seed), []
        settings = [(5, 9), (11, 6), *([(beyond + 3, 4), (4, beyond + 3)] if 0 < beyond < 300 else [])]
        for setting in settings:
            sizes = dict(zip(self.signature.sizes, setting, strict=True))
            for scale in (1, 4, 2**-8):
                given = {
                    each.name: torch.tensor(random.normal(0, scale, [sizes[n] for n in each.shape])).to(
                        TYPES[each.dtype]
                    )
                    for each in self.signature.operands
                    if each.role != "output"
                }
                results = {self.signature.operands[-1].name: self.function(*given.values())}
                arrays = ({name: each.double().numpy() for name, each in side.items()} for side in (given, results))
                found.append(Sample(sizes, *arrays))
        return found


@pytest.fixture
def matvec():
    return Function(HEADER, torch.mv)


@pytest.fixture
def without_dry_run(monkeypatch):
    """Spares the child processes where the programs are known to be harmless."""
    monkeypatch.setattr(limits, "dry_run", lambda *_, **__: None)


def test_a_right_program_passes_at_full_size(matvec):
    verdict = check_program(declarations(matvec.signature) + MATVEC, matvec)
    assert verdict.passed
    assert verdict.program.outline().sizes == {"M": 4096, "K": 1024}
    assert verdict.checked_on == "It agrees with a function in 6 runs: at M = 5, K = 9; at M = 11, K = 6."


def guarded(guard):
    return HEADER + MATVEC.replace(":", f" where {guard}:")


def times(factor, before=""):
    return f"{HEADER}{before}\n{MATVEC} * {factor}"


@pytest.mark.parametrize(
    ("text", "kind", "words"),
    [
        (HEADER + "for i < M y", "syntax", "program:5:11"),
        (HEADER + MATVEC.replace("w[k]", "w[k + 1]"), "structure", "leaves the range"),
        (HEADER + MATVEC.replace("k < K", "k < 1024"), "structure", "at M = 5, K = 9"),
        (HEADER + MATVEC.replace("k < K", "k < K - 1"), "value", "at M = 5, K = 9 y[0] is"),
        (times("1.0001"), "value", "the source gives"),
        (times("nan"), "value", "is nan"),
        (times("t[i]", "temp t: f16[M] for i < M: t[i] = 1 / 3") + " * 3", "value", "temp is too narrow"),
        (HEADER.replace("y: f32[M]", "y: f32[4096]") + MATVEC, "shape", "[4096], but the source's is [5]"),
        (HEADER.replace("y: f32[M]", "y: f32[M + M / 999]") + MATVEC, "shape", "[4100], but the source's is [4096]"),
        (HEADER.replace("4096", "8") + MATVEC, "shape", "size M = 4096"),
        (HEADER.replace("y: f32", "y: f64") + MATVEC, "shape", "must be 'output y: f32[M]'"),
        (HEADER.replace("weight", "input") + MATVEC, "shape", "must be 'weight w: f32[K]'"),
        (HEADER + MATVEC + "output z: f32[M] for i < M: z[i] = y[i]", "shape", "output z"),
        (HEADER + "input z: f32[M]\n" + MATVEC, "shape", "input z"),
        (HEADER + MATVEC + "update u of w for k < K: u[k] = w[k]", "shape", "only the program updates 'w'"),
        (HEADER + MATVEC + "return x", "refused", "adds a result"),
        (HEADER + f"constant kernel k {{ {MATVEC} }}", "refused", "counts as free"),
        (HEADER.replace("[K]", "[K] sparse") + MATVEC, "refused", "sparse"),
        (HEADER.replace("[K]", "[K] scales f32 per 1") + MATVEC, "refused", "scales"),
        *(
            (HEADER + MATVEC + f"temp t: f32[M] call {name}() -> (t)", "refused", name)
            for name in ("opaque", "random", "empty")
        ),
        (guarded("i < 100"), "value", "y[100] is 0"),
        (guarded("i < 1000"), "dormant", "line 5: the guard 'i <= 999'"),
        (guarded("i < 100000"), "dormant", "guard"),
        (guarded("i < 9 * K"), "dormant", "guard"),
        (HEADER + MATVEC + "for i < M, reduce k < K where M == 4096: y[i] += x[i, k]", "dormant", "line 6"),
        (HEADER + MATVEC.replace("w[k]", "w[k % 512]"), "dormant", "k % 512"),
        (times("select(i * k < 30 * 30, 1, 0)"), "dormant", "i * k < 30 * 30"),
        (times("(i != 777)"), "dormant", "777"),
        (times("(p[i] < 999)", "temp p: i32[M] for i < M: p[i] = i"), "dormant", "999"),
        (times("(p[i] + 1) / (i + 1)", "temp p: i8[M] for i < M: p[i] = i"), "dormant", "range of i8"),
        (times("t[0]", "temp t: f32[1] for reduce a < 99999, reduce b < 99999: t[0] max= 1"), "limit", "operations"),
        (times("t[0]", "temp t: f32[200000000] for: t[0] = 1"), "limit", "1,526 MiB"),
        (times("1", "temp t: f32[1] loop a < 99999999999 { for i < 0: t[0] += 1 }"), "limit", "operations"),
        (HEADER + MATVEC + " " * 70_000, "limit", "characters"),
    ],
    ids=lambda each: each[-40:].strip(),
)
@pytest.mark.usefixtures("without_dry_run")
def test_each_fault_is_named(matvec, text, kind, words):
    verdict = check_program(text, matvec)
    assert (verdict.kind, verdict.program) == (kind, None), verdict.fault
    assert words in verdict.fault


def test_an_analysis_that_runs_long_is_stopped(matvec, monkeypatch):
    monkeypatch.setattr(limits, "MOST_SECONDS", 0)
    assert check_program(HEADER + MATVEC, matvec).kind == "limit"


def test_a_window_that_the_source_has_is_reached_and_passes():
    reference = Function(HEADER, lambda x, w: x[:, :64] @ w[:64])
    assert "K = 131" in check_program(guarded("k < 64"), reference).checked_on
    assert check_program(guarded("k < 65"), reference).kind == "value"


@pytest.mark.parametrize("value", ["0", "3", "nan", "inf"])
@pytest.mark.usefixtures("without_dry_run")
def test_constant_results_check_nothing(value):
    reference = Function(HEADER, lambda x, _: torch.full([len(x)], float(value)))
    assert check_program(f"{HEADER}for i < M: y[i] = {value}", reference).kind == "reference"


@pytest.mark.parametrize(
    ("dtype", "function", "right", "wrong"),
    [
        ("f32", torch.log, "log(x[i, k])", "log(abs(x[i, k]))"),
        ("f32", lambda x: 1 / x.relu(), "1 / max(x[i, k], 0)", "min(1 / max(x[i, k], 0), 1e30)"),
        ("f32", lambda x: x + 1e-4 * x.sin(), "x[i, k] + 1e-4 * sin(x[i, k])", "x[i, k]"),
        ("bf16", torch.sin, "sin(x[i, k])", "sin(1e6 * x[i, k])"),
        (
            "bf16",
            lambda x: torch.cat([x[:1] / 4096, x[1:]]),
            "x[i, k] / select(i == 0, 4096, 1)",
            "x[i, k] / select(i == 0, 2048, 1)",
        ),
    ],
    ids=["NaN in place", "infinity in place", "a small term", "chaos is no excuse", "mixed magnitudes"],
)
@pytest.mark.usefixtures("without_dry_run")
def test_tolerances(dtype, function, right, wrong):
    start = POINTWISE.replace("f32", dtype) + "for i < M, k < K: y[i, k] = "
    reference = Function(start + right, function)
    assert [check_program(start + body, reference).kind for body in (right, wrong)] == ["passed", "value"]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.usefixtures("without_dry_run")
def test_cancellation_in_the_source_is_no_fault(dtype):
    text = POINTWISE.replace("f32", dtype) + "for i < M, k < K: y[i, k] = x[i, k] * (1 + tanh(-abs(x[i, k])))"
    reference = Function(text, lambda x: x * (1 + torch.tanh(-x.abs())))
    assert [check_program(text, reference, seed).fault for seed in range(5)] == [""] * 5


@pytest.mark.usefixtures("without_dry_run")
def test_a_change_far_along_a_narrow_sum_does_not_drown():
    start = HEADER.replace("f32", "bf16") + "for i < M, reduce k < K: y[i] += "
    reference = Function(start + "0", lambda x, _: x.abs().sum(1))
    bodies = ("abs(x[i, k])", "abs(x[i, k % 140])", "abs(x[i, k]) * (k != 140)")
    assert [check_program(start + body, reference).kind for body in bodies] == ["passed", "value", "dormant"]


def test_integers_are_exact():
    start = POINTWISE.replace("y: f32", "y: i32") + "for i < M, k < K: y[i, k] = 10000000 + "
    reference = Function(start + "0", lambda x: 10_000_000 + (x > 0).int())
    assert [check_program(f"{start}(x[i, k] > {n})", reference).kind for n in (0, 1)] == ["passed", "value"]


def test_wide_temps_and_marks_do_not_move_the_bound(write):
    reference = Function(ATTENTION.replace("f32", "bf16"), attention)
    wide = (
        ATTENTION.replace("f32[S, D]", "bf16[S, D]")
        .replace("f32", "f64")
        .replace("reduce j < S: o", "contract j < S: o")
    )
    texts = [check_program(text, reference).program.text() for text in (wide, ATTENTION.replace("f32", "bf16"))]
    assert texts[0] == texts[1]
    seconds = [solbound.analyze(write("a.loop", text), hw="h100-sxm").fused.seconds for text in (texts[0], wide)]
    assert seconds[0] < seconds[1]


def test_a_state_is_declared_with_its_update_and_compared():
    text = "size M = 64, K = 32\ninput x: f32[M, K]\nstate y: f32[K]\nupdate y_new of y\n"
    reference = Function(text, lambda x, y: y + x.sum(0))
    start = declarations(reference.signature) + "for k < K, reduce i < M: y_new[k] "
    assert [check_program(f"{start}{op} x[i, k]", reference).kind for op in ("+=", "max=")] == ["passed", "value"]
    reference.signature = replace(reference.signature, operands=reference.signature.operands[:1])
    assert check_program(start + "+= x[i, k]", reference).kind == "shape"


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.usefixtures("without_dry_run")
def test_no_mutant_is_accepted(dtype):
    outcomes = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "mutations.py"))["outcomes"]
    counts = Counter()
    for text, function in ((HEADER + MATVEC, torch.mv), (NORM, norm), (ATTENTION.replace("2048", "300"), attention)):
        right = text.replace("f32", dtype)
        reference = Function(right, function)
        assert [check_program(right, reference, seed).fault for seed in range(3)] == [""] * 3
        for _, outcome, mutant in outcomes(right, reference, 0, 3):
            assert outcome != "ACCEPTED", mutant
            counts[outcome.partition(":")[0]] += 1
    assert counts["rejected"] >= 70


SOURCE = """
    import numpy as np

    ROWS, COLS = 512, 256

    def workload():
        return (lambda x, w: x @ w), (np.ones((ROWS, COLS), np.float32), np.ones(COLS, np.float32))
"""
OWN_NAMES = """size COLS = 512, ROWS = 256
input a: f32[COLS, ROWS]
weight b: i8[ROWS] scales f16 per 64
temp c: f32[COLS]
return c
for i < COLS, reduce k < ROWS: c[i] += a[i, k] * b[k]
"""


def test_a_persons_file_may_have_its_own_names_and_quantisation(write, run):
    source = write("source.py", SOURCE) + ":workload"
    shown = run("validate", write("own.loop", OWN_NAMES), "--reference", source)
    assert shown.returncode == 0, shown.stdout
    assert "The quantisation of b is taken as stated." in shown.stdout
    wrong = write("wrong.loop", OWN_NAMES.replace("* b", "+ b"))
    failed = run("validate", wrong, "--reference", source, "--json")
    assert failed.returncode == 1
    assert json.loads(failed.stdout) == solbound.validate(wrong, reference=source).to_dict()
    assert " c[0] is " in json.loads(failed.stdout)["checks"][0]["detail"]


def test_bad_input_is_no_failed_check(write, run):
    source, program = write("source.py", SOURCE) + ":workload", write("own.loop", OWN_NAMES)
    for arguments, words in [
        ([program], "--reference"),
        ([program, "--reference", "missing.c"], "no such file"),
        ([program, "--reference", source, "--mode", "operators"], "as a whole"),
        ([write("bad.loop", "for for"), "--reference", source], "bad.loop:1:"),
        ([source, "--reference", source], "checks a .loop file"),
    ]:
        refused = run("validate", *arguments)
        assert refused.returncode == 2
        assert words in " ".join(refused.stderr.split())
