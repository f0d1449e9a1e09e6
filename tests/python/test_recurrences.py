"""Recurrent layers: values and gradients against transformers' own, and the work against formulas."""

import json
import sys
from functools import partial

import pytest
import torch
import transformers

import solbound
from solbound.settings import Settings
from solbound.targets.zoo.hf import open_model
from solbound.targets.zoo.hf.recurrent import fused_scans
from solbound.validation.pytorch.operators import with_gradients
from test_hf import LATENT, analyze, prefill

D, HEADS, GROUPS, KEY, VALUE, WORDS = 16, 4, 2, 6, 8, 20
BASE = {"dtype": "float32", "vocab_size": WORDS, "hidden_size": D, "num_hidden_layers": 1}
BASE |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
ATTENDS = {"intermediate_size": D, "num_attention_heads": 2, "num_key_value_heads": 2}
HYBRID = ATTENDS | {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
DELTA = {"linear_num_key_heads": GROUPS, "linear_num_value_heads": HEADS}
DELTA |= {"linear_key_head_dim": KEY, "linear_value_head_dim": VALUE}
KIMI = {"linear_num_heads": HEADS, "linear_head_dim": KEY, "mlp_layer_types": ["dense"] * 2, "q_lora_rank": None}
MODELS = {
    "qwen3_5_text": HYBRID | DELTA | {"head_dim": 8},
    "kimi_linear": LATENT | HYBRID | KIMI,
    "mamba": {"state_size": KEY, "intermediate_size": 2 * D},
    "mamba2": {"state_size": KEY, "num_heads": HEADS, "head_dim": VALUE, "n_groups": GROUPS, "chunk_size": 4},
    "rwkv": {"num_hidden_layers": 2, "rescale_every": 0},
    "minimax": HYBRID | {"block_size": 4, "num_local_experts": 2},
    "xlstm": {"hidden_size": 128, "num_heads": 2, "chunk_size": 4, "max_inference_chunksize": 16},
    "recurrent_gemma": ATTENDS | {"num_hidden_layers": 3, "attention_window_size": 4},
}
DECODERS = [each for each in MODELS if each != "recurrent_gemma"]


def fields_of(kind, **fields):
    return BASE | MODELS[kind] | {"model_type": kind} | fields


@pytest.fixture
def config(write):
    return lambda kind, **fields: write("config.json", json.dumps(fields_of(kind, **fields)))


def built(kind):
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**fields_of(kind))).eval()


def check(function, *args):
    """In the capture the function runs the loops, and for real transformers' own code."""
    assert [each for each in solbound.validate(function, args, mode="whole").checks if not each.passed] == []


def call_of(kind, name, **options):
    model = built(kind)

    def call(*args):
        with fused_scans(model):
            return getattr(sys.modules[type(model).__module__], name)(*args, **options)

    return call


def delta_operands(steps, has_state, gates=(), groups=GROUPS, dtype=torch.float32):
    query, key = (torch.randn(2, steps, groups, KEY, dtype=dtype) for _ in range(2))
    value, beta = torch.randn(2, steps, HEADS, VALUE, dtype=dtype), torch.rand(2, steps, HEADS, dtype=dtype)
    initial = torch.randn(2, HEADS, KEY, VALUE, dtype=dtype) if has_state else None
    return query, key, value, -torch.rand(2, steps, HEADS, *gates), beta, initial


def mamba2_operands(steps, has_state, dtype=torch.float32):
    x, dt = torch.randn(2, steps, HEADS, VALUE, dtype=dtype), torch.randn(2, steps, HEADS, dtype=dtype)
    into, out_of = (torch.randn(2, steps, GROUPS, KEY, dtype=dtype) for _ in range(2))
    initial = torch.randn(2, HEADS, VALUE, KEY, dtype=dtype) if has_state else None
    return x, dt, -torch.rand(HEADS), into, out_of, 4, torch.randn(HEADS), torch.randn(HEADS), initial, True


def mamba_operands(steps, _has_state, dtype=torch.float32):
    x, dt, z, into, out_of = (torch.randn(2, width, steps, dtype=dtype) for width in (D, D, D, KEY, KEY))
    return x, dt, -torch.rand(D, KEY), into, out_of, torch.randn(D), z, torch.randn(D), True


def differentiable(operands):
    return [each.requires_grad_() if isinstance(each, torch.Tensor) else each for each in operands]


def delta_rule(has_last=True, kind="qwen3_5_text", name="torch_recurrent_gated_delta_rule"):
    return call_of(kind, name, output_final_state=has_last, use_qk_l2norm_in_kernel=True)


def kimi_rule(has_last):
    return delta_rule(has_last, "kimi_linear", "recurrent_kimi_delta_attention")


def mamba2_scan(has_last):
    return call_of("mamba2", "mamba2_chunk_scan", return_final_states=has_last)


def mamba_scan(has_last):
    return call_of("mamba", "mamba_selective_scan", return_last_state=has_last)


SCANS = {
    "delta": (delta_rule, delta_operands),
    "kimi": (kimi_rule, partial(delta_operands, gates=(KEY,), groups=HEADS)),
    "mamba2": (mamba2_scan, mamba2_operands),
    "mamba": (mamba_scan, mamba_operands),
}


@pytest.mark.parametrize(("steps", "has_state"), [(1, False), (1, True), (7, False), (7, True)])
@pytest.mark.parametrize("name", SCANS)
def test_a_scan_has_the_values_and_gradients_of_transformers(name, steps, has_state):
    function, operands = SCANS[name]
    check(partial(with_gradients, function(has_state)), *differentiable(operands(steps, has_state)))


def test_the_last_state_alone_has_gradients():
    rule, (query, *others) = delta_rule(), delta_operands(5, True)
    check(partial(with_gradients, lambda *args: rule(*args)[1]), query, *differentiable(others))


def test_long_decays_and_large_keys_stay_in_range():
    query, key, value, gate, beta, _ = delta_operands(100, False)
    check(delta_rule(), query, key, value, 30 * gate, beta, None)
    wkv = call_of("rwkv", "rwkv_linear_attention")
    operands = torch.randn(D), torch.randn(D), 100 * torch.randn(2, 50, D), torch.randn(2, 50, D)
    check(partial(with_gradients, wkv), *differentiable(operands))


@pytest.mark.parametrize("kind", DECODERS)
def test_a_prompt_and_a_step_give_the_logits_of_transformers(kind):
    model = built(kind)

    def generate(prompt, token):
        with torch.no_grad(), fused_scans(model):
            first = model(prompt, use_cache=True)
            name = next(each for each in ("cache", "past_key_values", "state") if each in first)
            return first.logits, model(token, use_cache=True, **{name: first[name]}).logits

    # transformers decodes only one sequence of RWKV rightly.
    check(generate, *torch.randint(WORDS, (1 if kind == "rwkv" else 2, 20)).split([19, 1], 1))


@pytest.mark.parametrize("kind", ["rwkv", "minimax", "xlstm", "recurrent_gemma"])
def test_a_model_has_the_gradients_of_transformers(kind):
    model = built(kind).train()

    def logits(tokens, *_weights):
        with fused_scans(model):
            return model(tokens, use_cache=False).logits

    check(partial(with_gradients, logits), torch.randint(WORDS, (2, 8)), *model.parameters())


STATE = 2 * HEADS * KEY * VALUE
"""The elements of a state, for the two sequences."""


@pytest.mark.parametrize(
    ("name", "forward", "backward"),
    [
        ("delta", 3 * STATE, 6 * STATE),
        ("kimi", 3 * STATE, 6 * STATE),
        ("mamba2", 2 * STATE, 4 * STATE),
        # The read with C. Its gradients for C and the states, and those for B, x, A and the time step.
        ("mamba", 2 * D * KEY, 6 * 2 * D * KEY),
    ],
)
def test_a_token_takes_the_products_of_the_recurrence_in_the_models_type(name, forward, backward):
    function, operands = SCANS[name]

    def macs(steps, wrap):
        arguments = differentiable(operands(steps, False, dtype=torch.bfloat16))
        work = solbound.analyze(wrap(function(False)), tuple(arguments), hw="h100-sxm").to_dict()["work"]
        assert work["macs_by_type"] == {"bf16": work["macs"]}
        return work["macs"]

    for wrap, each in [(lambda call: call, forward), (partial(partial, with_gradients), forward + backward)]:
        assert macs(103, wrap) - macs(3, wrap) == 100 * each


def test_an_empty_state_is_not_read():
    def macs(has_state):
        return solbound.analyze(delta_rule(), delta_operands(5, has_state), hw="h100-sxm").to_dict()["work"]["macs"]

    assert (macs(True), macs(False)) == (15 * STATE, 14 * STATE)


@pytest.mark.parametrize("train", [None, "sgd"])
def test_only_products_grow_with_the_area_of_a_state(config, train):
    def figures(key, value, prompt):
        path = config("qwen3_5_text", linear_key_head_dim=key, linear_value_head_dim=value)
        report = analyze(path, prompt=prompt, train=train)
        return torch.tensor(
            [
                report["work"]["vector_ops"],
                *(report["bounds"][each]["bytes"] for each in ("fused", "cache_aware", "unfused")),
                *(each["fused"]["bytes"] for each in report["phases"] or ()),
                (report["training"] or {}).get("saved_activation_bytes", 0),
            ]
        )

    def by_token(key, value):
        return figures(key, value, 20) - figures(key, value, 10)

    assert (by_token(16, 16) - by_token(16, 8)).tolist() == (by_token(8, 16) - by_token(8, 8)).tolist()


@pytest.mark.parametrize("train", [None, "sgd"])
@pytest.mark.parametrize("kind", ["qwen3_5_text", "mamba", "mamba2"])
def test_the_states_of_all_tokens_are_never_held(config, kind, train):
    fields = {"state_size": 256} if "mamba" in kind else {"linear_key_head_dim": 256, "linear_value_head_dim": 256}
    report = analyze(config(kind, **fields), prompt=1000, train=train)
    states = 1000 * 4 * (2 * D * 256 if "mamba" in kind else HEADS * 256 * 256)
    assert report["memory"]["peak_live_bytes"] < states


@pytest.mark.parametrize("kind", DECODERS)
def test_a_prompt_of_any_length_has_the_same_operators(config, kind):
    def operators(prompt):
        graph = json.loads(prefill(open_model(config(kind), Settings(prompt=prompt))).op_graph)
        return [graph["signatures"][node[0]]["op"] for node in graph["nodes"]]

    assert operators(7) == operators(20001)


@pytest.mark.parametrize("kind", MODELS)
def test_a_training_step_of_any_length_has_the_same_kernels(config, kind):
    short, long = (analyze(config(kind), prompt=each, train="sgd") for each in (7, 20001))
    assert short["workload"]["kernels"] == long["workload"]["kernels"]
    assert long["coverage"]["opaque"] == []


@pytest.mark.parametrize(("kind", "name"), [("mamba", "MambaModel"), ("rwkv", "RwkvModel")])
def test_a_model_that_does_not_generate_has_loops_too(config, kind, name):
    path = config(kind, architectures=[name])
    short, long = (analyze(path, prompt=each)["workload"]["kernels"] for each in (7, 700))
    assert short == long
    assert solbound.validate(path, prompt=7).passed


def test_recomputation_under_autocast_is_not_counted(config):
    plain, mixed = (analyze(config("mamba2"), prompt=9, train="sgd", **each) for each in ({}, {"autocast": "bf16"}))
    assert mixed["work"]["macs_by_type"] == {"bf16": plain["work"]["macs"]}


def test_a_step_of_mamba_2_takes_the_products_of_the_recurrence(config):
    def macs(size):
        return analyze(config("mamba2", state_size=size), prompt=1, context=5)["work"]["macs"]

    # A further element of B and of C is projected and convolved, for each group.
    assert macs(KEY + 1) - macs(KEY) == 2 * HEADS * VALUE + 2 * GROUPS * (D + 4)


def test_rwkv_does_not_rescale_its_weights_in_each_pass(config):
    plain, rescaled = (analyze(config("rwkv", rescale_every=each), prompt=5, generate=2) for each in (0, 1))
    assert plain["bounds"]["fused"]["bytes"] == rescaled["bounds"]["fused"]["bytes"]


def test_rwkv_decodes_each_sequence_with_its_own_state(config):
    one, three = (analyze(config("rwkv"), prompt=5, generate=2, batch=each)["work"]["macs"] for each in (1, 3))
    assert three == 3 * one


@pytest.mark.parametrize(("factor", "operations"), [("", 0), ("a[t, 0] *", 10), ("a[t, i] *", 10 * 8)])
def test_a_carried_sum_takes_one_operation_for_each_element_of_its_factor(write, factor, operations):
    text = f"""input a, k, v: f32[10, 8] temp s: f32[11, 8, 8] return for i < 8, j < 8: s[10, i, j]
        loop t < 10 {{
          for i < 8, j < 8: s[t + 1, i, j] += {factor} s[t, i, j]
          for i < 8, j < 8, contract c < 1: s[t + 1, i, j] += k[t, i] * v[t, j]
        }}"""
    work = analyze(write("carried.loop", text))["work"]
    assert (work["macs"], work["vector_ops"]) == (10 * 8 * 8, operations)
