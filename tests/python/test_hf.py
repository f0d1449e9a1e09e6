"""Models from transformers' configurations. Counts are checked against formulas, and stand-ins against transformers."""

import json
import sys
from pathlib import Path
from unittest.mock import Mock, call

import pytest
import torch
import transformers
from huggingface_hub import errors

import solbound
from solbound import _core
from solbound.settings import Settings
from solbound.targets.captured import Captured
from solbound.targets.front_ends import capture_pytorch
from solbound.targets.sizing import Sizes
from solbound.targets.zoo.hf import attention, depth, open_model

D, INNER, HEADS, GROUPS, HEAD, WORDS = 32, 48, 4, 2, 8, 100
LLAMA = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": WORDS,
    "hidden_size": D,
    "intermediate_size": INNER,
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": GROUPS,
    "head_dim": HEAD,
    "pad_token_id": 0,
}
WINDOWED = {"model_type": "mistral", "sliding_window": 8}
MIXTRAL = {"model_type": "mixtral", "num_local_experts": 6, "num_experts_per_tok": 2}
GPT_OSS = MIXTRAL | {"model_type": "gpt_oss", "sliding_window": 8}
LLAMA4 = MIXTRAL | {"model_type": "llama4_text", "intermediate_size_mlp": INNER, "attention_chunk_size": 8}
LATENT = {"model_type": "minicpm3", "kv_lora_rank": 12, "q_lora_rank": 16, "qk_rope_head_dim": 8}
LATENT |= {"qk_nope_head_dim": 6, "v_head_dim": 10, "num_key_value_heads": HEADS}
GPT2 = {"model_type": "gpt2", "n_embd": D, "n_head": HEADS, "n_layer": 2, "n_positions": 64, "vocab_size": WORDS}
PROJECTIONS, MLP = 2 * D * (HEADS + GROUPS) * HEAD, 3 * D * INNER
PAIR = 2 * HEADS * HEAD
"""MACs for one query and one key."""
POSITION = 2 * 2 * GROUPS * HEAD
"""Bytes of one layer's cache for one token."""


@pytest.fixture
def config(write):
    return lambda fields=None, base=LLAMA: write("model/config.json", json.dumps(base | (fields or {})))


def analyze(path, **settings):
    return solbound.analyze(path, hw="h100-sxm", **settings).to_dict()


def prefill(model):
    return model.trace(model.sizing.first_pass(model.settings))


def decode(model, cached):
    return model.trace(model.sizing.step(model.sizing.first_pass(model.settings), cached))


def report_of(captured):
    lifted = captured.lift(Settings().type_changes(), {})
    return solbound.Workload(_core.Workload(lifted)).analyze("h100-sxm").to_dict()


def priced(traced):
    report = report_of(Captured(traced.op_graph, traced.assumptions, (), traced.formats))
    assert report["coverage"]["opaque"] == []
    return report


def cost(traced):
    report = priced(traced)
    return report["work"]["macs"], report["bounds"]["fused"]["read_bytes"], report["bounds"]["fused"]["written_bytes"]


def test_a_step_reads_the_cache_and_writes_one_position(config):
    model = open_model(config(), Settings(batch=3))
    weights = 2 * (PROJECTIONS + MLP + 2 * D) + D + D * WORDS
    frequencies, tokens = 4 * HEAD // 2, 3 * (8 + 2 * D)
    assert cost(decode(model, 20)) == (
        3 * (2 * (PROJECTIONS + MLP + 21 * PAIR) + D * WORDS),
        2 * weights + frequencies + tokens + 3 * 2 * 20 * POSITION,
        3 * (2 * POSITION + 2 * WORDS),
    )


@pytest.mark.parametrize(
    ("fields", "context", "seen", "kept"),
    [
        ({}, 0, lambda at: at + 1, 20),
        ({}, 11, lambda at: at + 1, 20),
        (WINDOWED, 0, lambda at: min(at + 1, 8), 7),
        (WINDOWED, 11, lambda at: min(at + 1, 8), 7),
    ],
)
def test_prefill_costs_its_triangle_or_band(config, fields, context, seen, kept):
    macs, _, written = cost(prefill(open_model(config(fields), Settings(prompt=20, context=context))))
    expected, queries = D * WORDS, 1
    # From the last layer back: whole positions that the layer above needs, and keys and values that those see.
    for _ in range(2):
        positions = range(context + 20 - queries, context + 20)
        keys = min(queries - 1 + seen(positions[0]), 20)
        expected += queries * (PROJECTIONS + MLP) + PAIR * sum(map(seen, positions))
        expected, queries = expected + (keys - queries) * 2 * D * GROUPS * HEAD, keys
    assert macs == expected
    assert written == 2 * kept * POSITION + 2 * WORDS


def test_a_plain_pass_costs_its_triangle(config):
    model = open_model(config(), Settings(prompt=20))
    macs = report_of(capture_pytorch(lambda: model.build(Sizes(prompt=20)), Settings()))["work"]["macs"]
    assert macs == 2 * (20 * (PROJECTIONS + MLP) + 210 * PAIR) + 20 * D * WORDS


@pytest.mark.parametrize(
    ("fields", "limits", "seen"),
    [(WINDOWED, [7], {3: 8, 7: 16, 30: 16}), (LLAMA4, [7, 8, 16], {3: 8, 7: 16, 8: 2, 19: 8})],
)
def test_windows_and_chunks_limit_a_step(config, fields, limits, seen):
    model = open_model(config(fields), Settings(prompt=2, generate=20))
    assert model.sizing.limits(model.sizing.decoded(model.settings)) == limits
    base = cost(decode(model, 1))
    for cached, pairs in seen.items():
        grown = [now - then for now, then in zip(cost(decode(model, cached)), base, strict=True)]
        assert grown == [(pairs - 4) * PAIR, (pairs - 4) * POSITION, 0]


def test_generation_sums_every_step(config):
    model = open_model(config(WINDOWED), Settings(prompt=4))
    passes = [prefill(model), *(decode(model, cached) for cached in range(4, 12))]
    assert analyze(config(WINDOWED), prompt=4, generate=8)["work"]["macs"] == sum(cost(each)[0] for each in passes)


def test_a_recurrent_state_does_not_grow(config):
    model = open_model(config({"model_type": "mamba", "state_size": 4, "intermediate_size": 2 * D}), Settings(prompt=4))
    assert cost(decode(model, 4)) == cost(decode(model, 4000))
    assert cost(decode(model, 4))[2] >= 2 * (2 * D * 4 * 2) + 2 * WORDS
    kernels = priced(prefill(model))["workload"]["kernels"]
    assert priced(model.trace(Sizes(prompt=4000)))["workload"]["kernels"] == kernels


def test_a_hybrid_grows_by_its_attention_layers(config):
    model = open_model(config({"model_type": "lfm2", "layer_types": ["conv", "full_attention"]}), Settings(prompt=4))
    grown = [now - then for now, then in zip(cost(decode(model, 50)), cost(decode(model, 10)), strict=True)]
    assert grown == [40 * PAIR, 40 * POSITION, 0]


def test_an_encoder_decoder_caches_what_it_encoded(config):
    t5 = {"model_type": "t5", "d_model": D, "d_kv": HEAD, "num_heads": HEADS, "d_ff": INNER, "num_layers": 1}
    model = open_model(config(t5, {"vocab_size": WORDS}), Settings(prompt=10))
    assert cost(decode(model, 3))[0] == 6 * D * D + 2 * D * INNER + (4 + 10) * PAIR + D * WORDS


def test_the_fewest_experts_are_charged(config):
    dense, mixed = (cost(decode(open_model(config(each), Settings(batch=5)), 9)) for each in ({}, MIXTRAL))
    more = 2 * (MLP + 6 * D)
    assert (mixed[0] - dense[0], mixed[1] - dense[1]) == (5 * (more + 2 * 2 * D), 2 * more)


DBRX = {"model_type": "dbrx", "d_model": D, "n_heads": HEADS, "n_layers": 1, "vocab_size": WORDS}
DBRX |= {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}}
DBRX |= {"ffn_config": {"hidden_size": D, "ffn_hidden_size": INNER, "moe_top_k": 2}}
JETMOE = MIXTRAL | {"model_type": "jetmoe", "kv_channels": HEAD}


@pytest.mark.parametrize("fields", [MIXTRAL, GPT_OSS, LLAMA4, JETMOE, DBRX], ids=lambda each: each["model_type"])
def test_routed_experts_compute_what_transformers_does(fields):
    torch.manual_seed(0)
    fields = {} if fields is DBRX else LLAMA | {"num_hidden_layers": 1} | fields
    settings = transformers.AutoConfig.for_model(**(fields or DBRX) | {"dtype": "float32"})
    model = transformers.AutoModelForCausalLM.from_config(settings, experts_implementation="eager").eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    validation = solbound.validate(lambda x: model(x).logits, (torch.randint(WORDS, (2, 11)),), mode="whole")
    assert validation.passed, validation.checks


def test_latent_attention_decodes_without_expanding_the_cache(config):
    model = open_model(config(LATENT), Settings(prompt=4))
    grown = [now - then for now, then in zip(cost(decode(model, 11)), cost(decode(model, 10)), strict=True)]
    assert grown == [2 * HEADS * (12 + 8 + 12), 2 * 2 * (12 + 8), 0]

    real = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**LLAMA | LATENT)).double()
    tokens = torch.randint(WORDS, (2, 6))
    past = transformers.DynamicCache(config=real.config)
    real(tokens[:, :5], None, None, past)
    with attention.absorbing(real):
        absorbed = real(tokens[:, 5:], None, None, past).logits
    torch.testing.assert_close(absorbed, real(tokens).logits[:, 5:])


@pytest.mark.parametrize("fields", [{}, GPT_OSS], ids=["uniform", "alternating"])
def test_repeated_layers_give_the_report_of_captured_ones(config, monkeypatch, fields):
    def reports(is_short):
        model = open_model(config(fields | {"num_hidden_layers": 8}), Settings(prompt=12))
        found = [priced(prefill(model)), priced(decode(model, 12))]
        assert (model._repeats._plan is not None) == is_short
        return found

    short = reports(True)
    monkeypatch.setattr(depth, "_period", lambda kinds: None)
    assert short == reports(False)


def test_a_late_layer_that_differs_is_captured(config):
    types = ["full_attention"] * 7 + ["sliding_attention"]
    fields = {"model_type": "qwen2", "num_hidden_layers": 8, "layer_types": types}
    model = open_model(config(fields | {"sliding_window": 8, "use_sliding_window": True}), Settings(prompt=2))
    assert cost(decode(model, 21))[0] - cost(decode(model, 20))[0] == 7 * PAIR


def test_models_that_do_not_generate_run_once(config):
    bert = analyze(config({"model_type": "bert", "max_position_embeddings": 16}), batch=2)
    assert bert["work"]["macs"] == 2 * (2 * 16 * (4 * D * D + 2 * D * INNER + 16 * PAIR) + D * D)
    path = config({"model_type": "vit", "image_size": 32, "patch_size": 16, "num_hidden_layers": 0})
    assert analyze(path)["work"]["macs"] == 32 * 32 * 3 * D + D * D
    with pytest.raises(solbound.InputError, match="--prompt does not apply to ViTModel"):
        analyze(path, prompt=8)


def test_a_folder_and_a_file_saved_on_windows(config):
    expected = analyze(path := Path(config()), prompt=4)["bounds"]
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(LLAMA, indent=1).replace("\n", "\r\n").encode())
    assert analyze(path.parent, prompt=4)["bounds"] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"model_type": "lla', "not valid JSON"),
        ("[" * 33 + "]" * 33, "32 levels"),
        ("[1]", 'no "model_type"'),
        ('{"model_type": "lama"}', "has no model type 'lama'"),
        ('{"model_type": "own", "auto_map": {"AutoConfig": "code.Own"}}', "remote code is never run"),
        ('{"model_type": "llama", "architectures": ["Own"], "auto_map": {}}', "remote code is never run"),
        ('{"model_type": "llama", "hidden_size": "wide"}', "not a valid llama configuration.*hidden_size"),
        (json.dumps(GPT2), "has 64 positions"),
    ],
)
def test_a_bad_configuration_names_its_fault(write, text, message):
    with pytest.raises(solbound.InputError, match=message):
        analyze(write("config.json", text), prompt=60, generate=10)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.GatedRepoError("", response=Mock(headers={})), "is gated"),
        (errors.RepositoryNotFoundError("", response=Mock(headers={})), "has no model org/name"),
        (errors.HfHubHTTPError("", response=Mock(headers={}, status_code=403)), "status 403"),
        (errors.LocalEntryNotFoundError(""), "cannot be reached"),
    ],
)
def test_the_hubs_failures_say_what_to_do(config, monkeypatch, error, message):
    for answers in ([error], [config(), error]):
        monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=answers))
        with pytest.raises(solbound.InputError, match=message):
            analyze("hf:org/name")


@pytest.mark.parametrize(
    ("suffix", "revision", "error"),
    [
        ("", None, errors.EntryNotFoundError("")),
        ("@refs/pr/1", "refs/pr/1", errors.HfHubHTTPError("", response=Mock(headers={}, status_code=404))),
    ],
)
def test_a_name_fetches_the_configuration_alone(config, monkeypatch, suffix, revision, error):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download := Mock(side_effect=[config(), error]))
    assert analyze(f"hf:org/name{suffix}", prompt=4)["bounds"] == analyze(config(), prompt=4)["bounds"]
    files = ("config.json", "hf_quant_config.json")
    assert download.call_args_list == [call("org/name", file, revision=revision) for file in files]


def test_a_missing_transformers_names_the_extra(config, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(solbound.InputError, match=r"\[hf\]"):
        analyze(config())


def test_from_pretrained_needs_no_weights(config, write):
    target = write(
        "problem.py",
        f"""
        import torch
        from transformers import AutoModelForCausalLM

        def problem():
            model = AutoModelForCausalLM.from_pretrained({str(Path(config(base=GPT2)).parent)!r})
            return lambda x: model(x, use_cache=False).logits, torch.randint(9, (1, 20))
        """,
    )
    assert analyze(f"{target}:problem")["work"]["macs"] == 2 * (20 * 12 * D * D + 210 * PAIR) + 20 * D * WORDS
    assert transformers.PreTrainedModel.from_pretrained.__module__.startswith("transformers")
