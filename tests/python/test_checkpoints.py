"""The types that checkpoints state, against bytes and products that are counted from each maker's format."""

import json
from pathlib import Path

import pytest

import solbound

D, INNER, WORDS, EXPERTS = 128, 256, 64, 4
LLAMA = {"model_type": "llama", "dtype": "bfloat16", "vocab_size": WORDS, "hidden_size": D, "intermediate_size": INNER}
LLAMA |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
MIXTRAL = {"model_type": "mixtral", "num_local_experts": EXPERTS, "num_experts_per_tok": 2}
ATTENTION, MLP, TABLE = 4 * D * D, 3 * D * INNER, WORDS * D
BLOCK, ROWS = ATTENTION + MLP, 5 * D + 2 * INNER
"""The elements of a layer's seven matrices, and their outputs."""
VECTORS = 2 * 3 * D
"""The bytes of the norms."""
INT4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": True}
INT8 = {"type": "int", "num_bits": 8, "strategy": "channel"}
FP8 = {"type": "float", "num_bits": 8, "strategy": "tensor"}
FP4 = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}


def compressed(*groups, **fields):
    named = {f"group_{number}": {"targets": ["Linear"]} | each for number, each in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": named, "ignore": ["lm_head"]} | fields


@pytest.fixture
def checkpoint(write):
    def make(scheme=None, fields=None, **files):
        for name, contents in files.items():
            write(f"model/{name}.json", json.dumps(contents))
        config = LLAMA | ({"quantization_config": scheme} if scheme else {}) | (fields or {})
        return str(Path(write("model/config.json", json.dumps(config))).parent)

    return make


def analyze(path, **settings):
    return solbound.analyze(path, hw="b200", **{"prompt": 1} | settings).to_dict()


def matrix_bits(report):
    """Less the rotary frequencies, of which transformers holds two copies in fp32."""
    return 8 * (report["memory"]["weight_bytes"] - VECTORS - 2 * 4 * D // 4)


SCHEMES = {
    "none": (None, BLOCK * 16, {}),
    "awq": ({"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"}, BLOCK * (4 + 20 / 32), {}),
    "awq, excluded": (
        {"quant_method": "awq", "group_size": 64, "zero_point": False, "modules_to_not_convert": ["attn"]},
        ATTENTION * 16 + MLP * (4 + 16 / 64),
        {},
    ),
    "gptq, 3 bits": ({"quant_method": "gptq", "bits": 3, "sym": False}, BLOCK * (3 + 19 / 128), {}),
    "gptq, rows and head": (
        {"quant_method": "gptq", "bits": 8, "group_size": -1, "lm_head": True},
        BLOCK * 8 - TABLE * 8 + 16 * (ROWS + WORDS),
        {},
    ),
    "gptq, dynamic": (
        {"quant_method": "gptq", "bits": 4, "dynamic": {r"-:.*\.self_attn\..*": {}, r"+:.*mlp.*": {"bits": 2}}},
        ATTENTION * 16 + MLP * (2 + 16 / 128),
        {},
    ),
    "gptq, no method": ({"bits": 4, "group_size": 128, "sym": True, "desc_act": False}, BLOCK * (4 + 16 / 128), {}),
    "awq, no method": ({"w_bit": 4, "q_group_size": 32, "zero_point": True}, BLOCK * (4 + 20 / 32), {}),
    "auto-round": (
        {"quant_method": "intel/auto-round", "bits": 2, "extra_config": {"model.layers.0.mlp": {"bits": 16}}},
        ATTENTION * (2 + 16 / 128) + MLP * 16,
        {},
    ),
    "nf4": ({"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}, BLOCK * (4 + 32 / 64), {}),
    "nf4, twice": ({"load_in_4bit": True, "bnb_4bit_use_double_quant": True}, BLOCK * (4 + 8 / 64), {}),
    "llm.int8": ({"quant_method": "bitsandbytes", "load_in_8bit": True}, BLOCK * 8 + 32 * ROWS, {"i8": BLOCK}),
    "fp8, blocks": (
        {"quant_method": "fp8", "weight_block_size": [32, 32], "ignored_layers": ["model.layers.*.mlp"]},
        ATTENTION * (8 + 32 / 1024) + MLP * 16,
        {"f8e4m3": ATTENTION},
    ),
    "fbgemm": ({"quant_method": "fbgemm_fp8"}, BLOCK * 8 + 32 * ROWS, {"f8e4m3": BLOCK}),
    "mxfp8": ({"quant_method": "mxfp8", "weight_block_size": [1, 32]}, BLOCK * 8.25, {"f8e4m3": BLOCK}),
    "w8a16": (compressed({"weights": FP8}), BLOCK * 8 + 7 * 16, {}),
    "w4a4": (compressed({"weights": FP4, "input_activations": FP4}), BLOCK * 4.5, {"f4": BLOCK}),
    "mixed": (
        compressed({"weights": INT4}, {"weights": INT8, "input_activations": INT8, "targets": ["re:.*self_attn.*"]}),
        ATTENTION * 8 + 16 * 4 * D + MLP * 4.5,
        {"i8": ATTENTION},
    ),
    "2:4": (
        compressed({"weights": FP8, "input_activations": FP8}, sparsity_config={"sparsity_structure": "2:4"}),
        BLOCK * 5 + 7 * 16,
        {"f8e4m3": BLOCK // 2},
    ),
    "modelopt, nested": (
        {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "FP8"}},
        BLOCK * 8 + 7 * 32,
        {"f8e4m3": BLOCK},
    ),
    "modelopt": (
        {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head", "*self_attn*"]},
        ATTENTION * 16 + MLP * 4.5,
        {"f4": MLP},
    ),
}


@pytest.mark.parametrize(("scheme", "bits", "narrow_products"), SCHEMES.values(), ids=SCHEMES)
def test_each_layer_has_its_stated_bytes_and_products(checkpoint, scheme, bits, narrow_products):
    found = analyze(checkpoint(scheme))
    assert matrix_bits(found) == bits + 2 * TABLE * 16
    products = found["work"]["macs_by_type"]
    assert {name: count for name, count in products.items() if name not in ("bf16", "f32")} == narrow_products


def test_mlx_has_exceptions_by_path(checkpoint):
    scheme = {"bits": 6, "group_size": 32, "lm_head": False, "model.embed_tokens": {"bits": 8, "group_size": 64}}
    scheme |= {"model.layers.0.self_attn.rope": False, "model.norm": False, "model.layers.1.eh_proj": True}
    found = analyze(checkpoint(scheme, {"quantization": scheme}))
    assert matrix_bits(found) == BLOCK * 7 + TABLE * (8.5 + 16)


def test_the_hard_floor_runs_at_the_faster_operands_type(checkpoint, write):
    peaks = [f'peak.matrix.{name} = "{rate} GOP/s"' for name, rate in (("bf16", 1), ("fp8", 2), ("fp4", 4))]
    device = write("chip.toml", "\n".join(['memory.bandwidth = "1000 TB/s"', *peaks]))
    for inputs, stated_rate in ((None, 1), (FP8, 2)):
        path = checkpoint(compressed({"weights": FP4, "input_activations": inputs}))
        report = solbound.analyze(path, hw=device, prompt=1)
        rest = 2 * (report.to_dict()["work"]["macs"] - BLOCK)
        assert report.fused.seconds * 1e9 == pytest.approx(2 * BLOCK / stated_rate + rest)
        assert 2 * MLP / 4 < report.hard_floor.seconds * 1e9 <= (2 * BLOCK / 4 + rest) * (1 + 1e-9)


@pytest.mark.parametrize("algorithm", ["FP8", "NVFP4"])
def test_a_narrow_kv_dtype_keeps_a_stated_caches_products(checkpoint, algorithm):
    path = checkpoint(hf_quant_config={"quantization": {"kv_cache_quant_algo": algorithm}})
    stated, fp8, int4 = (analyze(path, context=1000, kv_dtype=each) for each in (None, "fp8", "int4"))
    assert stated["work"] == fp8["work"] == int4["work"]
    assert (stated["bounds"] == fp8["bounds"]) == (algorithm == "FP8")
    # Half a byte for each value, and an fp16 scale for each of the four rows of a position.
    assert fp8["memory"]["resident_bytes"] - int4["memory"]["resident_bytes"] == 1001 * (D - 4 * 2)


def test_modelopts_file_gives_each_layer_its_algorithm_and_the_cache_its_type(checkpoint):
    plain = analyze(checkpoint(), context=1000)
    layers = {f"model.layers.0.mlp.{name}_proj": {"quant_algo": "W4A16_NVFP4"} for name in ("gate", "up", "down")}
    layers["lm_head"] = {"quant_algo": "FP8"}
    stated = {"quant_algo": "MIXED_PRECISION", "kv_cache_quant_algo": "FP8", "quantized_layers": layers}
    path = checkpoint({"quant_method": "modelopt", "kv_cache_scheme": FP8}, hf_quant_config={"quantization": stated})
    found = analyze(path, context=1000)
    assert matrix_bits(found) == ATTENTION * 16 + MLP * 4.5 + TABLE * 24 + 32
    assert found["work"]["macs_by_type"]["f8e4m3"] == TABLE + 1001 * 2 * D

    def beside_weights(report):
        return report["memory"]["resident_bytes"] - report["memory"]["weight_bytes"]

    assert beside_weights(plain) - beside_weights(found) == 1001 * 2 * D
    assert beside_weights(analyze(path, context=1000, kv_dtype="bf16")) == beside_weights(plain)


def test_the_file_of_transformers_js_is_about_other_copies(checkpoint):
    path = checkpoint(quantize_config={"per_channel": False, "reduce_range": False, "per_model_config": {}})
    assert matrix_bits(analyze(path)) == (BLOCK + 2 * TABLE) * 16


def test_a_dtype_of_fp8_is_that_of_the_matrices(checkpoint):
    assert matrix_bits(analyze(checkpoint(None, {"dtype": "float8_e4m3fn"}))) == (BLOCK + 2 * TABLE) * 8


def test_autogptqs_own_file_counts(checkpoint):
    found = analyze(checkpoint(quantize_config={"bits": 4, "group_size": 64, "desc_act": True}))
    assert matrix_bits(found) == BLOCK * 4.25 + 2 * TABLE * 16


@pytest.mark.parametrize(
    ("scheme", "fields", "attention_bits", "expert_bits"),
    [
        ({"quant_method": "mxfp4"}, {"dtype": None}, 16, 4.25),
        ({"quant_method": "fp8", "weight_block_size": [1, 32]}, {"expert_dtype": "fp4"}, 9, 4.25),
        # The checkpoint's names for these are not those of transformers' model.
        (compressed({"weights": INT4, "targets": [r"re:.*block_sparse_moe\.experts\.\d+\.w[123]$"]}), {}, 16, 4.5),
    ],
)
def test_experts_have_their_own_type(checkpoint, scheme, fields, attention_bits, expert_bits):
    found = analyze(checkpoint(scheme, MIXTRAL | fields))
    floats = 2 * TABLE + EXPERTS * D
    assert matrix_bits(found) == ATTENTION * attention_bits + EXPERTS * MLP * expert_bits + floats * 16


def test_what_ifs_and_training_replace_the_stated_types(checkpoint):
    plain = analyze(checkpoint(), weights="int8")
    assert analyze(checkpoint({"quant_method": "awq"}), weights="int8")["bounds"] == plain["bounds"]
    unknown = analyze(checkpoint({"quant_method": "other"}), weights="int8")
    assert unknown["bounds"] == plain["bounds"]
    assert "quant_method" in str(unknown["warnings"])
    assert analyze(checkpoint({"quant_method": "mxfp4"}), weights="int8")["bounds"] == plain["bounds"]
    assert matrix_bits(analyze(checkpoint({"quant_method": "awq"}), train="sgd")) == (BLOCK + 2 * TABLE) * 16


@pytest.mark.parametrize(
    ("scheme", "fields", "message"),
    [
        ({"quant_method": "aqlm"}, {}, 'quant_method = "aqlm" is not understood'),
        ({"quant_method": "gptq", "bits": 1}, {}, "bits = 1 is not understood"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 0}, {}, "group_size = 0"),
        ({"quant_method": "awq", "outlier_share": 0.1}, {}, "outlier_share"),
        ({"quant_method": "awq", "modules_to_not_convert": ["("]}, {}, "no regular expression"),
        ({"quant_method": "fp8"}, {"expert_dtype": "fp3"}, "expert_dtype"),
        (None, {"expert_dtype": "fp4"}, "expert_dtype"),
        ({"quant_algo": "IQ1_S"}, {}, "quant_algo"),
        (compressed({"weights": INT4 | {"codebook": 256}}), {}, r"group_0\.weights\.codebook"),
        ({"quant_method": "mxfp4"}, {}, "applies to no layer"),
        ({"quant_method": "fp8", "ignored_layers": ["experts.1"]}, MIXTRAL, "different types"),
        ("int4", {}, "must be an object"),
        ({"bits": 4, "group_size": 128}, {}, 'has no "quant_method"'),
        (None, {"quantization": {"bits": 4, "model.layers.0.mlp.w1": {"bits": 8}}}, 'lists "model.layers.0.mlp.w1"'),
        (None, {"quantization": {"bits": 4, "act_order": False}}, 'lists "act_order"'),
        ({"quant_method": "auto-round", "bits": 4, "extra_config": {"ffn": {"bits": 8}}}, {}, 'lists "ffn"'),
        ({"quant_algo": "FP8", "quantized_layers": {"head": {"quant_algo": "NVFP4"}}}, {}, 'lists "head"'),
    ],
)
def test_a_scheme_that_is_not_understood_is_refused_by_name(checkpoint, scheme, fields, message):
    with pytest.raises(solbound.InputError, match=message):
        analyze(checkpoint(scheme, fields))


def test_stated_types_survive_as_loop_ir(checkpoint, write):
    scheme = compressed({"weights": INT4 | {"num_bits": 3, "symmetric": False}, "input_activations": INT8})
    workload = solbound.load(checkpoint(scheme, {"architectures": ["LlamaModel"]}), prompt=4)
    assert "scales bf16 per 32 zeros i3 activations i8" in workload.loop_ir()
    assert solbound.analyze(write("saved.loop", workload.loop_ir()), hw="b200").fused == workload.analyze("b200").fused


@pytest.fixture
def pretrained(write):
    """The report on a Python target whose model an expression makes, with `load` for `from_pretrained`."""

    def report(expression, **settings):
        target = write(
            "problem.py",
            f"""
            import copy
            import torch
            import transformers
            from transformers import AutoModel, AutoModelForCausalLM

            def problem():
                load = AutoModelForCausalLM.from_pretrained
                return {expression}, torch.randint(9, (1, 5))
            """,
        )
        return solbound.analyze(f"{target}:problem", hw="b200", **settings).to_dict()

    return report


def test_from_pretrained_has_the_stated_types(checkpoint, pretrained):
    layers = {f"model.layers.0.mlp.{name}_proj": {"quant_algo": "FP8"} for name in ("gate", "up", "down")}
    path = Path(checkpoint(hf_quant_config={"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}))
    for call in (f"load({str(path.parent)!r}, subfolder={path.name!r})", f"AutoModel.from_pretrained({str(path)!r})"):
        assert pretrained(call)["work"]["macs_by_type"]["f8e4m3"] == 5 * MLP


@pytest.mark.parametrize(
    ("given", "saved"),
    [
        ("BitsAndBytesConfig(load_in_4bit=True)", {"quant_method": "bitsandbytes", "load_in_4bit": True}),
        ("FineGrainedFP8Config()", {"quant_method": "fp8", "weight_block_size": [128, 128]}),
        ("GPTQConfig(bits=4)", {"quant_method": "gptq", "bits": 4}),
        ("AwqConfig()", {"quant_method": "awq"}),
        ("EetqConfig()", {"quant_method": "eetq"}),
        ("FbgemmFp8Config()", {"quant_method": "fbgemm_fp8"}),
    ],
)
def test_from_pretrained_takes_the_callers_own_scheme(checkpoint, pretrained, given, saved):
    found = pretrained(f"load({checkpoint()!r}, quantization_config=transformers.{given})")
    assert found["bounds"] == pretrained(f"load({checkpoint(saved)!r})")["bounds"]
    assert matrix_bits(found) < (BLOCK + 2 * TABLE) * 16


def test_a_model_without_its_head_has_the_checkpoints_names(write, pretrained):
    def weight_bytes(*excluded):
        gpt2 = {"model_type": "gpt2", "n_embd": D, "n_layer": 1, "n_head": 2, "vocab_size": WORDS, "dtype": "float16"}
        scheme = {"quant_method": "fp8", "modules_to_not_convert": excluded}
        folder = Path(write("gpt2/config.json", json.dumps(gpt2 | {"quantization_config": scheme}))).parent
        return pretrained(f"AutoModel.from_pretrained({str(folder)!r})")["memory"]["weight_bytes"]

    assert weight_bytes("transformer.h.0.mlp") == weight_bytes("h.0.mlp") > weight_bytes()


@pytest.mark.parametrize("entry", [r".*mtp\.fc.*", ".*visual.*", r".*model\.layers\.1\.eh_proj$"])
def test_a_pattern_may_stand_for_layers_that_are_not_built(checkpoint, entry):
    found = analyze(checkpoint({"quant_method": "auto-round", "bits": 4, "extra_config": {entry: {"bits": 16}}}))
    assert matrix_bits(found) == BLOCK * (4 + 16 / 128) + 2 * TABLE * 16


@pytest.mark.parametrize("copied", ["{}.half()", "copy.deepcopy({}.to(torch.bfloat16)).to('cuda', torch.float16)"])
def test_a_cast_or_a_copy_leaves_a_pretrained_model_quantised(checkpoint, pretrained, copied):
    path = checkpoint({"quant_method": "gptq", "bits": 4}, {"dtype": "float32"})
    found = pretrained(copied.format(f"load({path!r})"))
    # The rotary frequencies are cast too.
    assert matrix_bits(found) == BLOCK * (4 + 16 / 128) + 2 * TABLE * 16 - 8 * D
    assert found["work"]["macs_by_type"]["f16"] > 5 * BLOCK


@pytest.mark.parametrize(("method", "cause"), [("quark", "is not understood"), ("mxfp4", "applies to no layer")])
def test_weights_replace_a_scheme_that_from_pretrained_cannot_apply(checkpoint, pretrained, method, cause):
    call = f"load({checkpoint()!r}).half()"
    plain = pretrained(call, weights="fp8")
    checkpoint({"quant_method": method})
    with pytest.raises(solbound.InputError, match=f"{cause}.*--weights"):
        pretrained(call)
    found = pretrained(call, weights="fp8")
    assert found["bounds"] == plain["bounds"]
    assert str(found["warnings"]).count(cause) == 1


@pytest.mark.parametrize("model_type", ["t5", "mt5"])
def test_t5_has_its_own_head_if_its_file_says_so(write, pretrained, model_type):
    t5 = {"model_type": model_type, "vocab_size": WORDS, "d_model": D, "num_heads": 2, "d_ff": 8, "num_layers": 1}

    def weight_bytes(is_tied):
        path = write("t5/config.json", json.dumps(t5 | {"tie_word_embeddings": is_tied}))
        return analyze(path)["memory"]["weight_bytes"], str(Path(path).parent)

    tied, (untied, folder) = weight_bytes(True)[0], weight_bytes(False)
    assert untied - tied == 4 * TABLE
    model = f"transformers.AutoModelForSeq2SeqLM.from_pretrained({folder!r})"
    call = f"(lambda model: lambda x: model(x, decoder_input_ids=x, use_cache=False).logits)({model})"
    assert pretrained(call)["memory"]["weight_bytes"] == untied


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Writes files into the Hub client's cache of org/name, offline. A value of None is a file known to be absent."""
    commit, root = "a" * 40, tmp_path / "hub"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(root))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def fill(files, folder=""):
        places = {"refs/main": commit}
        for name, contents in ({"config.json": LLAMA} | files).items():
            kind = ".no_exist" if contents is None else "snapshots"
            places[f"trees/{commit}.json" if name == "tree" else f"{kind}/{commit}/{folder}/{name}"] = contents
        for name, contents in places.items():
            (path := root / "models--org--name" / name).parent.mkdir(parents=True, exist_ok=True)
            data = (contents if isinstance(contents, str) else json.dumps(contents)).encode()
            path.write_bytes(len(data).to_bytes(8, "little") + data if name.endswith(".safetensors") else data)
        return str(root)

    return fill


def tree(*names):
    return {"tree": {"format_version": 1, "files": {name: {"size": 1, "blob_id": "b" * 40} for name in names}}}


@pytest.mark.parametrize(
    "files",
    [
        {"hf_quant_config.json": None},
        tree("config.json"),
        {"model.safetensors.index.json": {"weight_map": {"a.weight": "1", "a.layer_scale": "1"}}},
        {"model.safetensors": {"a.weight": {}}},
        {"pytorch_model.bin": ""},
    ],
)
def test_offline_the_cache_can_show_that_a_checkpoint_is_not_quantised(cached, files):
    cached(files)
    assert matrix_bits(found := analyze("hf:org/name")) == (BLOCK + 2 * TABLE) * 16
    assert found["warnings"] == []


@pytest.mark.parametrize(
    "files",
    [
        {},
        tree("config.json", "hf_quant_config.json"),
        {"model.safetensors.index.json": {"weight_map": {"a.weight": "1", "a.weight_scale_2": "1"}}},
        {"model.safetensors": {"a.weight": {}, "a.k_scale": {}}},
        {"model.safetensors": ""},
    ],
)
def test_no_answer_about_modelopts_file_is_an_error(cached, files):
    cached(files)
    with pytest.raises(solbound.InputError, match=r"hf_quant_config\.json.*give the folder .*snapshots.*--weights"):
        analyze("hf:org/name")


def test_without_an_answer_a_what_if_still_gives_the_types(cached, checkpoint):
    cached({"config.json": LLAMA | {"dtype": None}})
    found = analyze("hf:org/name", weights="int8")
    assert found["bounds"] == analyze(checkpoint(None, {"dtype": None}), weights="int8")["bounds"]
    assert "hf_quant_config.json" in str(found["warnings"])


def test_from_pretrained_finds_modelopts_file_in_the_cache_that_it_names(cached, pretrained, monkeypatch):
    call = f"load('org/name', subfolder='fp8', cache_dir={cached({}, 'fp8')!r}, local_files_only=True)"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path(cached({}), "another")))
    with pytest.raises(solbound.InputError, match=r"hf_quant_config\.json"):
        pretrained(call)
    cached({"config.json": LLAMA | {"dtype": None}, "hf_quant_config.json": {"quant_algo": "FP8"}}, "fp8")
    assert pretrained(call)["work"]["macs_by_type"].keys() >= {"f8e4m3", "bf16"}
