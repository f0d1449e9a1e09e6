"""Translation, against a server with scripted replies."""

import json
import logging
import re

import llguidance
import pytest

import solbound
from scripted_server import SILENCE, completion, failure
from solbound.translation import client, prompt
from solbound.translation.grammar import grammar
from solbound.translation.translate import translate_source
from solbound.validation.checking import check_program, declarations
from solbound.validation.reference import Operand, Signature
from solbound.validation.sources import open_source

SOURCE = """
    import numpy as np

    def layer(x, w):
        return x @ w

    def workload(M=512, K=256, N=128):
        return layer, (np.ones((M, K), np.float32), np.ones((K, N), np.float32))
"""
HEADER = "size M = 512, K = 256, N = 128\ninput x: f32[M, K]\ninput w: f32[K, N]\noutput out: f32[M, N]\n"
RIGHT = "for i < M, j < N, reduce k < K: out[i, j] += x[i, k] * w[k, j]"
WRONG = RIGHT.replace("x[i, k]", "abs(x[i, k])")
MACS = 512 * 256 * 128
KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def source(write):
    return write("layer.py", SOURCE) + ":workload"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.loop"


@pytest.fixture
def translate(run, source, out):
    return lambda served, *options: run("translate", source, "-o", out, "--endpoint", served.url, *options)


def bounds(path):
    return solbound.analyze(path, hw="h100-sxm").to_dict()["bounds"]


def test_right_at_once(server, translate, out):
    served = server(f"Here it is.\n```loop\n{RIGHT}\n```\nIt is a product.")
    done = translate(served, "--candidates", 1)
    assert (done.returncode, done.stdout, len(served.requests)) == (0, "", 1)
    assert re.match(r"# Translated from .*layer.py:workload by scripted, in attempt 1.\n# Checked: \S", out.read_text())
    assert bounds(out)["fused"]["macs"] == MACS
    (request,) = served.requests
    assert "return x @ w" in request["messages"][-1]["content"]
    assert request["grammar"] == request["structured_outputs"]["grammar"]


@pytest.mark.parametrize(
    ("reply", "kind", "told"),
    [
        (RIGHT.replace("+=", "+= +"), "syntax", r":7:46: expected a value"),
        (RIGHT.replace("w[k, j]", "w[j, k]"), "structure", r"w\[j, k\]"),
        (WRONG, "value", r"out\[\d+, \d+\]"),
        ("", "", "out"),
        ("__import__('pathlib').Path('ran').touch()", "syntax", "__import__"),
    ],
)
def test_a_fault_is_fed_back_and_repaired(server, source, reply, kind, told, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    served, attempts = server(reply, RIGHT), []
    translation = solbound.translate(source, endpoint=served.url, progress=attempts.append)
    assert translation.attempts == 2
    assert kind in attempts[0].kind
    *_, said, feedback = served.requests[1]["messages"]
    assert reply in said["content"]
    assert re.search(told, feedback["content"])
    assert not (tmp_path / "ran").exists()


def test_never_right(server, translate, out, tmp_path):
    served = server(WRONG)
    done = translate(served, "--attempts", 3)
    assert (done.returncode, done.stdout, len(served.requests)) == (1, "", 3)
    assert "in 3 attempts" in done.stderr
    assert not out.exists()
    assert not (tmp_path / ".cache").exists()
    # A reply that repeats itself starts the conversation anew.
    assert served.requests[2]["messages"] == served.requests[0]["messages"]


def test_right_at_only_one_size(server, source):
    opened = open_source(source, None, {})
    for size in {256, *(each.sizes["K"] for each in opened.reference.samples(0))}:
        served = server(RIGHT.replace("k < K", f"k < K where k < {size}") + f" * K / {size}")
        with pytest.raises(solbound.TranslationFailed):
            translate_source(opened, endpoint=served.url, attempts=1)


def test_right_but_wasteful(server, write):
    source = open_source(write("layer.py", SOURCE.replace("x @ w", "np.tanh(x) @ w")) + ":workload", None, {})

    def translated(reply):
        translation = translate_source(source, endpoint=server(reply).url, candidates=1, cache=False)
        return bounds(write("out.loop", translation.text))

    tidy = f"temp t: f32[M, K]\nfor i < M, k < K: t[i, k] = tanh(x[i, k])\n{RIGHT.replace('x[', 't[')}"
    expected = translated(HEADER + tidy)
    assert (expected["fused"]["macs"], expected["fused"]["vector_ops"]) == (MACS, 512 * 256)
    for wasteful in (
        RIGHT.replace("x[i, k]", "tanh(x[i, k])"),
        f"temp u: f32[M, N]\n{tidy.replace('out', 'u')}\nfor i < M, j < N: out[i, j] = u[i, j]",
        f"temp unused: f32[M, N]\n{WRONG.replace('out', 'unused')}\n{tidy}",
        tidy.replace("f32", "f64"),
    ):
        assert translated(wasteful) == expected, wasteful


COSTLY = """
    temp a, b: f32[M, N]
    for i < M, j < N, reduce k < K: a[i, j] += max(x[i, k], 0) * w[k, j]
    for i < M, j < N, reduce k < K: b[i, j] += min(x[i, k], 0) * w[k, j]
    for i < M, j < N: out[i, j] = a[i, j] + b[i, j]
"""


@pytest.mark.parametrize("replies", [(COSTLY, RIGHT, WRONG), (RIGHT, COSTLY, failure(500, "down"))])
def test_the_cheapest_candidate_is_kept(server, translate, out, replies):
    assert translate(server(*replies), "--candidates", 3).returncode == 0
    assert bounds(out)["fused"]["macs"] == MACS


@pytest.mark.parametrize(("reply", "flagged"), [(COSTLY, True), (RIGHT, False)])
def test_counting_more_than_capture_is_flagged(server, write, reply, flagged):
    source = write(
        "layer.py", SOURCE.replace(", np.float32", "").replace("numpy as np", "torch").replace("np.", "torch.")
    )
    translation = solbound.translate(f"{source}:workload", endpoint=server(reply).url)
    assert (f"{2 * MACS:,} MACs against {MACS:,}" in translation.text) == bool(translation.warnings) == flagged


@pytest.mark.parametrize(
    "reply",
    [
        HEADER.replace("512", "8") + RIGHT,
        HEADER.replace("x: f32", "x: f64") + RIGHT,
        HEADER.replace("input w", "weight w") + RIGHT,
        HEADER.replace("[K, N]", "[K, N] sparse") + RIGHT,
        HEADER.replace("[K, N]", "[K, N] scales f32 per 1") + RIGHT,
        f"size M = 8\n{RIGHT}",
        f"constant kernel free {{ {RIGHT} }}",
        f"{RIGHT}\noutput more: f32[M]\nfor i < M: more[i] = 1",
        f"{RIGHT}\ntemp t: f32[M, K]\nfor i < M, k < K: t[i, k] = exp(x[i, k])\nreturn t",
        f"{RIGHT}\ntemp t: f32[M]\ncall opaque(x) -> (t)",
    ],
)
def test_a_reply_cannot_move_the_bound(server, translate, out, reply):
    assert translate(server(reply), "--attempts", 1).returncode == 1
    assert not out.exists()


def test_the_cache(server, run, source, write, tmp_path):
    served = server(RIGHT)
    first = run("translate", source, "--endpoint", served.url, "--json")
    again = run("translate", source, "--json")
    assert json.loads(again.stdout) == json.loads(first.stdout) | {"cached": True}
    assert run("translate", source, "--no-cache").returncode == 2
    assert run("translate", source, "--size", "M=64").returncode == 2
    (entry,) = (tmp_path / ".cache").rglob("*.json")
    stored = entry.read_text()
    for damaged in (stored.replace(RIGHT, WRONG), stored.replace('"version": 1', '"version": 2'), stored[:20], "[]"):
        entry.write_text(damaged)
        assert "name one" in run("translate", source).stderr


def test_a_cached_translation_is_held_to_the_reference_as_it_is_now(server, source, write):
    reference = write("reference.py", SOURCE) + ":workload"
    url = server(RIGHT, RIGHT, WRONG).url
    solbound.translate(source, reference=reference, endpoint=url)
    write("reference.py", SOURCE.replace("x @ w", "np.abs(x) @ w"))
    translation = solbound.translate(source, reference=reference, endpoint=url)
    assert not translation.cached
    assert "abs" in translation.program.text()


def test_a_cache_that_cannot_be_written_loses_nothing(server, translate, out, write):
    write(".cache", "a file")
    assert "could not be cached" in translate(server(RIGHT)).stderr
    assert bounds(out)["fused"]["macs"] == MACS


def test_source_goes_nowhere_unless_a_place_is_named(run, source, monkeypatch, server):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(client, "Server", None)
    done = run("translate", source, "--model", "some-model")
    assert done.returncode == 2
    assert all(way in done.stderr for way in ("--model local", "--endpoint", "OPENAI_BASE_URL"))


def test_the_usual_variables(run, source, monkeypatch, server):
    served = server(RIGHT)
    for name, value in {"OPENAI_BASE_URL": served.url, "OPENAI_API_KEY": f"{KEY}\n", "SOLBOUND_MODEL": "big"}.items():
        monkeypatch.setenv(name, value)
    assert "by big," in run("translate", source).stdout
    assert (served.requests[0]["model"], served.requests[0]["authorization"]) == ("big", f"Bearer {KEY}")


@pytest.mark.parametrize(
    ("reply", "status", "message"),
    [
        (failure(401, f"Incorrect key {KEY}"), 2, "rejected the key"),
        (failure(403, f"{KEY[:7]}*****{KEY[-4:]} is not allowed"), 2, "denied access"),
        (failure(404, f"no such model for {KEY}"), 2, "has no model 'scripted'"),
        ((404, "Not Found"), 2, "usually ends in /v1"),
        (failure(429, f"slow down, {KEY}"), 2, "rate limit"),
        (failure(400, f"too long for {KEY}"), 2, "rejected the request with status 400: too long"),
        (failure(503, f"\x1b[2J{KEY}"), 2, "failed with status 503"),
        ((307, ""), 2, "redirects"),
        ((200, f"<html>{KEY}</html>"), 2, "does not answer as an OpenAI-compatible server"),
        ((200, {"choices": []}), 2, "does not answer as an OpenAI-compatible server"),
        (completion(None, refusal=f"Not with {KEY}"), 1, "refused: Not with"),
        (completion(RIGHT, "content_filter"), 1, "refused"),
        (completion(RIGHT, "length"), 1, "cut off"),
        (f"for {KEY}", 1, "The last fault"),
        (f"{RIGHT} # {KEY}", 0, "checked"),
    ],
)
def test_each_failure_has_its_message_and_keeps_the_key(
    server, translate, out, monkeypatch, caplog, tmp_path, reply, status, message
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    served = server(reply)
    served.url = served.url.replace("//", "//me:secret-word@") + "?key=secret-query"
    done = translate(served, "--attempts", 1)
    assert (done.returncode, out.exists()) == (status, status == 0)
    assert message in done.stderr
    assert {each["path"] for each in served.requests} == {"/v1/chat/completions?key=secret-query"}
    files = "".join(each.read_text() for each in [*tmp_path.rglob("*.json"), *tmp_path.glob("*.loop")])
    assert not re.search("sk-test|cdef\\b|secret-|\x1b", done.stdout + done.stderr + files + caplog.text)


def test_a_server_that_is_silent_or_gone(server, translate, monkeypatch):
    monkeypatch.setattr(client, "_RETRIES", 0)
    served = server(SILENCE)
    assert "did not answer within 0.05 s" in translate(served, "--model", "m", "--timeout", 0.05).stderr
    served.close()
    assert "cannot connect" in translate(served).stderr


def test_what_a_server_rejects_is_dropped(server, translate):
    served = server(failure(400, "unknown: grammar"), failure(400, "unknown: temperature"), failure(429, ""), RIGHT)
    assert translate(served).returncode == 0
    sent = [("grammar" in each, "temperature" in each) for each in served.requests]
    assert sent == [(True, True), (False, True), *[(False, False)] * 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "has: one, two"),
        (("--endpoint", "127.0.0.1"), "must be a URL"),
        (("--model", "local"), "does not go with --endpoint"),
        (("--attempts", 0), "--attempts must be above 0"),
        (("--timeout", "nan"), "--timeout must be above 0"),
        (("-o", "no/such/folder.loop"), "cannot write"),
        (("-o", "layer.py"), "name a .loop file"),
    ],
)
def test_bad_options(server, translate, options, message):
    served = server(RIGHT)
    served.models = ["one", "two"]
    done = translate(served, *options)
    assert (done.returncode, served.requests) == (2, [])
    assert message in done.stderr


def accepts(signature, answer):
    matcher = llguidance.LLMatcher(
        llguidance.LLTokenizer("byte"), llguidance.grammar_from("gbnf", grammar(signature)), log_level=0
    )
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(list(f"```loop\n{answer.strip()}\n```".encode())) and matcher.is_accepting()


IMPORTS = {
    "NumPy": "import numpy as np",
    "PyTorch": "import torch",
    "JAX": "import jax\nimport jax.numpy as jnp",
    "Triton": "import torch\nimport triton\nimport triton.language as tl",
}


@pytest.mark.parametrize("example", prompt.examples(), ids=lambda each: each.task.language)
def test_the_worked_examples_are_right_and_in_the_grammar(example, write):
    language, text, header = example.task
    if language == "Triton":
        pytest.importorskip("triton")
    if language == "C":
        sizes = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+)", header)}
        source = open_source(write("example.c", f"#include <math.h>\n{text}"), None, sizes)
    elif language == "CUDA":
        reference = write("example.py", f"{IMPORTS['NumPy']}\n{example.harness}")
        source = open_source(write("example.cu", text), f"{reference}:workload", {})
    else:
        source = open_source(
            write("example.py", f"{IMPORTS[language]}\n{text}{example.harness}") + ":workload", None, {}
        )
    assert (source.language, declarations(source.reference.signature)) == (language, header)
    verdict = check_program(header + example.answer, source.reference)
    assert verdict.passed, verdict.fault
    assert accepts(source.reference.signature, example.answer)


@pytest.mark.parametrize(
    ("answer", "accepted"),
    [
        ("for i < N where 0 <= i - 1 < N and i % 2 == 0: y[i] = -k[i - 1, (i + 1) / 2] * 1e-5", True),
        ("for i < N, reduce j < N: y[i] max= select(k[i, j] > 0.5 or i == j, -inf, index(j / 2))", True),
        ("for reduce i < N: y[ids[i]] += pow(k[i, 0], 2)", True),
        ("temp t1: i64[N]\ncall argsort(ids) -> (t1)\nfor i < N: y[i] = k[t1[i], 0]", True),
        ("for i < N: y[i] = k[i, j]", False),
        ("for i < N: y[i] = k[i]", False),
        ("for i < N, reduce j < N: y[i] = k[i, j]", False),
        ("temp t1: f32[]\nfor reduce i < N: t1[] += k[i, i]\nfor i < N: y[i] = t1[]", True),
        ("for i < N: ids[i] = 1", False),
        ("temp t1: f32[N]\nfor i < N: t1[i] = 1", False),
    ],
)
def test_the_grammar(answer, accepted):
    operands = [("k", "input", "f32", ("N", "N")), ("ids", "input", "i32", ("N",)), ("y", "output", "f32", ("N",))]
    assert accepts(Signature({"N": 64}, tuple(Operand(*each) for each in operands)), answer) == accepted


@pytest.mark.parametrize(
    ("answer", "accepted"),
    [
        (RIGHT, True),
        ("for scan i < M, j < N: out[i, j] += x[i, 0]", True),
        (RIGHT.replace("reduce ", "").replace("+=", "="), False),
        (RIGHT.replace("j < N", "j < K"), False),
        (RIGHT.replace("out[i, j]", "out[j, i]"), False),
        (f"temp t1: f32[M]\nfor i < M, j < K: t1[i] = x[i, j]\n{RIGHT}", False),
    ],
)
def test_the_grammar_fixes_the_axes_of_a_target(source, answer, accepted):
    assert accepts(open_source(source, None, {}).reference.signature, answer) == accepted


@pytest.fixture
def tiny_model(tmp_path):
    """Random weights, and a token for each byte."""
    import tokenizers
    import torch
    import transformers

    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({each: at for at, each in enumerate(letters)}, []))
    inner.pre_tokenizer, inner.decoder = tokenizers.pre_tokenizers.ByteLevel(False), tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>")
    tokenizer.chat_template = "{% for each in messages %}{{ each.content }}<end>{% endfor %}"
    tokenizer.save_pretrained(tmp_path / "tiny")
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=264,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        max_position_embeddings=8192,
        initializer_range=1.0,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "tiny")
    return str(tmp_path / "tiny")


@pytest.mark.parametrize("kind", ["mamba", "rwkv"])
def test_a_local_model_with_recurrent_layers_is_refused(tiny_model, run, source, kind):
    import transformers

    config = transformers.AutoConfig.for_model(kind, vocab_size=264, hidden_size=16, num_hidden_layers=2)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tiny_model)
    done = run("translate", source, "--model", f"local:{tiny_model}", "--attempts", 1, "--max-tokens", 5)
    assert (done.returncode, "has recurrent layers" in done.stderr) == (2, True)


def test_a_local_model(tiny_model, run, source, tmp_path):
    from solbound.translation.chat import Message
    from solbound.translation.models import open_language_model

    def ask(writer, text):
        return writer.write([Message("user", text)], 'root ::= "<" [a-z]{12} ">"', 0, seed=0).text

    used, fresh = (open_language_model(None, f"local:{tiny_model}", 600, None) for _ in range(2))
    first = ask(used, "the same start, then one end")
    assert re.fullmatch("<[a-z]{12}>", first)
    assert ask(used, "the same start, then another") == ask(fresh, "the same start, then another") != first
    done = run("translate", source, "--model", f"local:{tiny_model}", "--attempts", 1, "--max-tokens", 20)
    assert done.returncode == 1
    assert "cut off" in done.stderr
    assert "cannot load the model" in run("translate", source, "--model", f"local:{tmp_path}").stderr
