"""Prefill and decoding of each causal language model type in transformers, from its default configuration.

python bench/causal_models.py [TYPE...] [--whole]
"""

import argparse
import gc
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CLASSES

import solbound
from solbound.batches import run_isolated

PROMPT, STEPS, GOAL = 64, 1, 0.9
DEPTHS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers", "decoder_layers")
# For fields that a default configuration leaves unset, though its model needs them.
UNSET: dict[str, Any] = {
    "num_experts_per_tok": 2,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "n_group": 1,
    "topk_group": 1,
}
UNSET |= {"head_dim": 128, "num_key_value_heads": 8, "clip_qkv": 8, "default_language": "en_XX"}
UNSET |= {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 256}
UNSET |= {"indexer_budget": 2048, "indexer_compress_ratio": 4}


def repaired(fields: dict[str, Any]) -> dict[str, Any]:
    fields = {name: repaired(value) if isinstance(value, dict) else value for name, value in fields.items()}
    fields |= {name: value for name, value in UNSET.items() if fields.get(name, value) is None}
    if "kv_n_heads" in fields:
        fields.setdefault("rope_theta", 1e4)
    # A hybrid's default may have no attention layer, or no list of layers.
    if fields.get("attn_layer_indices", ()) is None:
        fields["attn_layer_indices"] = [1]
    if set(fields.get("layer_types") or ()) == {"linear_attention"} and "num_attention_heads" in fields:
        fields["layer_types"] = ["full_attention", *fields["layer_types"][1:]]
    if fields.get("layer_types", ()) is None:
        fields["layer_types"] = ["full_attention"] * fields["num_hidden_layers"]
    return fields


def shallow(fields: dict[str, Any]) -> dict[str, Any]:
    """The fewest first layers among which is every kind that the configuration's lists and periods make."""
    if isinstance(fields.get("text_config"), dict):
        return fields | {"text_config": shallow(fields["text_config"])}
    name = next((name for name in DEPTHS if isinstance(fields.get(name), int)), None)
    if name is None or fields.get("num_kv_shared_layers") or fields.get("per_layer_config"):
        return fields
    lists = {key: value for key, value in fields.items() if isinstance(value, list) and len(value) == fields[name]}
    kinds = list(zip(*lists.values(), strict=True))
    marks = [
        value for key, value in fields.items() if any(word in key for word in ("dense", "period", "step", "every"))
    ]
    marks += [min(value) for key, value in fields.items() if "layer" in key and value and type(value) is list]
    marks = [mark for mark in marks if type(mark) is int and mark < fields[name]]
    depth = min(max([1, *map(kinds.index, kinds), *marks]) + 1, fields[name])
    return fields | {name: depth} | {key: value[:depth] for key, value in lists.items()}


def analyse(config: str) -> str:
    """What is wrong, if anything."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(config)
        try:
            report = solbound.analyze(f"{folder}/config.json", hw="h100-sxm", prompt=PROMPT, generate=STEPS).to_dict()
        except solbound.InputError as error:
            return str(error).replace(f"{folder}/", "")
    if report["coverage"]["opaque"]:
        return f"opaque: {report['coverage']['opaque']}"
    return next((each["text"] for each in report["assumptions"] if "depends on data" in each["text"]), "")


def check(model_type: str, is_whole: bool) -> str:
    default = json.loads(transformers.AutoConfig.for_model(model_type).to_json_string(use_diff=False))
    default |= {"architectures": [CLASSES[model_type]]} | ({"is_decoder": True} if "is_decoder" in default else {})
    attempts = [default, repaired(default)]
    attempts = attempts if is_whole else [*map(shallow, attempts), *attempts]
    fault = ""
    for text in dict.fromkeys(map(json.dumps, attempts)):
        if not (fault := analyse(text)):
            break
    return fault


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", default=list(CLASSES))
    parser.add_argument("--whole", action="store_true", help="keep every layer")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    # Each process would otherwise import what all models share.
    check("mixtral", is_whole=False)
    gc.collect()
    gc.freeze()
    outcomes = run_isolated(partial(check, is_whole=options.whole), options.types, options.workers, 300)
    passed = 0
    for model_type, outcome in zip(options.types, outcomes, strict=True):
        passed += not outcome
        if outcome:
            print(f"{model_type}: {getattr(outcome, 'error', outcome)}", flush=True)
    print(f"{passed} of {len(options.types)} prefill and decode with no opaque operator")
    sys.exit(0 if passed >= GOAL * len(options.types) else 1)


if __name__ == "__main__":
    main()
