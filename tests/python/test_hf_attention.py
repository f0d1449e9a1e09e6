"""Sparse and latent attention: the values against transformers' own, and the work against formulas."""

import json

import pytest
import torch
import transformers

import solbound
from solbound.settings import Settings
from solbound.targets.zoo.hf import attention, open_model
from solbound.targets.zoo.hf.selection import Selection
from test_hf import HEAD, HEADS, INNER, LATENT, LLAMA, PAIR, WORDS, analyze, cost, decode, prefill

BUDGET, INDEX_HEADS, INDEX_WIDTH = 8, 16, 16
ONE_LAYER = LLAMA | {"num_hidden_layers": 1}
INDEXER = {"index_topk": BUDGET, "index_n_heads": INDEX_HEADS, "index_head_dim": INDEX_WIDTH}
TOKENS = ONE_LAYER | LATENT | INDEXER | {"model_type": "deepseek_v32"}
BLOCKS = ONE_LAYER | {"model_type": "minimax_m3_vl_text", "layer_types": ["indexed_attention"], "rotary_dim": 4}
BLOCKS |= {"index_n_heads": 2, "index_head_dim": HEAD, "index_block_size": 4, "index_topk_blocks": 2}
BLOCKS |= {"mlp_layer_types": ["dense"], "dense_intermediate_size": INNER}
COMPRESSED = ONE_LAYER | INDEXER | {"model_type": "deepseek_v4", "num_key_value_heads": 1, "head_dim": 16}
COMPRESSED |= {"compress_ratios": [4], "sliding_window": 4, "index_topk": 3, "qk_rope_head_dim": 8, "o_groups": 2}
COMPRESSED |= {"q_lora_rank": 8, "o_lora_rank": 8, "n_routed_experts": 2, "num_experts_per_tok": 1}


@pytest.fixture
def opened(write):
    return lambda fields, **settings: open_model(write("config.json", json.dumps(fields)), Settings(**settings))


@pytest.mark.parametrize("fields", [TOKENS, BLOCKS, COMPRESSED], ids=lambda each: each["model_type"])
@pytest.mark.parametrize("length", [7, 22])
def test_gathering_the_picks_computes_what_the_mask_does(fields, length):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**fields | {"dtype": "float32", "initializer_range": 0.3})
    model, tokens = transformers.AutoModel.from_config(config).eval(), torch.randint(1, WORDS, (2, length))
    with torch.no_grad():
        expected = model(tokens, use_cache=False).last_hidden_state
        with Selection(model).applied():
            torch.testing.assert_close(model(tokens, use_cache=False).last_hidden_state, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("fields", "pair", "scoring"),
    [(TOKENS, HEADS * (12 + 8 + 12), INDEX_HEADS * (INDEX_WIDTH + 1)), (BLOCKS, PAIR, 2 * HEAD)],
    ids=["tokens", "blocks"],
)
def test_beyond_the_budget_only_the_indexer_grows(opened, fields, pair, scoring):
    model = opened(fields, prompt=2)
    macs = {cached: cost(decode(model, cached))[0] for cached in (5, 6, 43, 83)}
    assert (macs[6] - macs[5], macs[83] - macs[43]) == (pair, 40 * scoring)


def test_training_attends_to_as_many_positions_as_are_picked(write):
    def macs(budget):
        path = write("config.json", json.dumps(TOKENS | {"index_topk": budget}))
        return analyze(path, prompt=20, train="sgd")["phases"][0]["fused"]["macs"]

    # The last 12 queries have a ninth position to pick.
    assert macs(BUDGET + 1) - macs(BUDGET) == 12 * HEADS * (6 + 8 + 10)


def test_a_selection_that_cannot_be_counted_is_refused(opened):
    fields = ONE_LAYER | {"model_type": "kolibri1_1", "head_dim": 16, "layer_types": ["indexed_attention"]}
    model = opened(fields | {"index_num_heads": 2, "index_topk": 4}, prompt=2)
    assert cost(decode(model, 3))[0] - cost(decode(model, 2))[0] == 2 * HEADS * 16
    with pytest.raises(solbound.InputError, match="cannot count"):
        decode(model, 5000)


def test_a_compressed_cache_has_the_types_that_its_authors_run(write):
    path = write("config.json", json.dumps(COMPRESSED))
    own, wide = (
        analyze(path, prompt=1, context=400, **each)["work"]["macs_by_type"] for each in ({}, {"kv_dtype": "bf16"})
    )
    assert own["f4"] == wide["f4"] == INDEX_HEADS * INDEX_WIDTH * (401 // 4)
    # A window of four positions, and three picks.
    assert (own["f8e4m3"], wide.get("f8e4m3")) == (2 * HEADS * 16 * (4 + 3), None)


def test_latent_attention_takes_its_cheaper_order_for_any_prompt(opened):
    def growth(prompt):
        shorter, longer = (cost(prefill(opened(LLAMA | LATENT, prompt=prompt, context=each)))[0] for each in (500, 501))
        return longer - shorter

    absorbed, expanded, expansion = HEADS * (12 + 8 + 12), HEADS * (6 + 8 + 10), HEADS * 12 * (6 + 10)
    # Of the last layer, only the last query is needed.
    assert growth(3) == (3 + 1) * absorbed
    assert growth(100) <= (100 + 1) * expanded + 2 * expansion


def test_several_queries_absorb_the_expansion():
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**ONE_LAYER | LATENT)).double()
    tokens, past = torch.randint(WORDS, (2, 40)), transformers.DynamicCache(config=model.config)
    model(tokens[:, :37], None, None, past)
    with attention.absorbing(model, 3):
        absorbed = model(tokens[:, 37:], None, None, past).last_hidden_state
    torch.testing.assert_close(absorbed, model(tokens).last_hidden_state[:, 37:])
