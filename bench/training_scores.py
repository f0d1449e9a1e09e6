"""A training step's floor and estimate against published runs, none of which the estimate was fitted to.

python bench/training_scores.py FOLDER [TABLE]... [--each]

FOLDER has training/*.csv and the configs/ that they name. Lines give a row's measured, estimated and least seconds.
"""

import json
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

from system_scores import LeftOut, Row, Scored, Scores, grouped, main, read_rows

import solbound

FOLDER = tempfile.TemporaryDirectory()
MASTER = {"dtype": "bf16", "master": "fp32"}
WELL_TUNED = 0.9
"""Of nanotron's runs of one model on as many devices, those within this share of the best throughput."""


@lru_cache(2)
def loaded(fields: str, settings: str) -> solbound.Workload:
    (path := Path(FOLDER.name, "config.json")).write_text(fields)
    return solbound.load(path, train=True, **json.loads(settings))


def gpt(row: Row, vocabulary: int = 0) -> dict[str, Any]:
    """GPT-2's layers, with the activation as one operator, as these trainers have it."""
    return {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "n_layer": int(row["layers"]),
        "n_embd": int(row["hidden"]),
        "n_head": int(row["heads"]),
        "n_inner": int(row.get("ffn") or 4 * int(row["hidden"])),
        "n_positions": int(row["seq_len"]),
        "vocab_size": vocabulary or int(row["vocab"]),
        "activation_function": "gelu",
    } | dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)


def scored(
    groups: tuple[str, ...],
    fields: dict[str, Any],
    settings: dict[str, Any],
    hw: str,
    seconds: float,
    *,
    software: str = "tuned",
    **plan: Any,
) -> Scored | LeftOut:
    try:
        workload = loaded(json.dumps(fields), json.dumps(settings))
        (report,) = solbound.compare(workload, hw=hw, **plan).to_dict()["devices"]
    except solbound.InputError as error:
        return LeftOut(str(error)[-90:])
    layers = fields.get("n_layer") or fields.get("num_hidden_layers")
    name = f"{fields['model_type']} of {layers} layers, {settings['batch']} x {settings['prompt']}, {hw} "
    name += " ".join(f"{key}={value}" for key, value in plan.items() if value)
    return Scored(
        groups,
        name,
        seconds,
        report["estimate"][software]["seconds"],
        report["bound_seconds"]["hard_floor"],
        report["fits"],
    )


def in_order(folder: Path, table: str, columns: str) -> list[Row]:
    """Rows of one workload follow each other, so that it is captured once."""
    return [row for same in grouped(read_rows(folder / "training" / table), columns) for row in same]


def sizes(row: Row) -> dict[str, int]:
    return {"batch": int(row["global_batch"]), "prompt": int(row["seq_len"])}


def ways(**counts: str | int) -> str:
    return ",".join(f"{name}={count}" for name, count in counts.items() if int(count or 1) > 1)


def fsdp(folder: Path) -> Scores:
    """These run eagerly."""
    devices = {"a100_40gb": "a100-40gb", "a100_80gb": "a100-80gb", "h100_80gb": "h100-sxm"}
    for row in in_order(folder, "fsdp_mpt.csv", "model seq_len global_batch mixed_precision_mode"):
        if "fp8" in row["precision"]:
            yield LeftOut("products in fp8 beside wider types")
            continue
        types = {"dtype": "fp32", "autocast": "bf16"} if row["precision"] == "amp_bf16" else MASTER
        seconds = int(row["global_batch"]) * int(row["seq_len"]) / float(row["tokens_per_s"])
        yield scored(
            ("FSDP", "All"),
            gpt(row),
            sizes(row) | types,
            devices[row["device"]],
            seconds,
            software="eager",
            parallel=ways(**{"fsdp" if row["sharding"] == "FULL_SHARD" else "zero2": row["gpus"]}),
            accumulate=int(row["grad_accum"]),
            checkpoint="full" if row["activation_checkpointing"] == "True" else None,
        )


def selene(folder: Path) -> Scores:
    """The paper's models have a vocabulary of 51,200."""
    for row in read_rows(folder / "training" / "selene.csv"):
        interleaves = int(row["interleaving"]) > 1
        yield scored(
            ("Selene", "All"),
            gpt(row, 51200),
            sizes(row) | MASTER,
            "a100-80gb",
            float(row["step_s"]),
            parallel=ways(tensor=row["tp"], pipeline=row["pp"]),
            accumulate=int(row["global_batch"]) // int(row["micro_batch"]),
            checkpoint="full" if row["recompute"] == "full" else None,
            schedule=f"interleaved={row['interleaving']}" if interleaves else None,
        )


def megatron(folder: Path) -> Scores:
    """Only a rate is published, by Megatron's own count of FLOPs, in which causal attention counts half."""
    for row in read_rows(folder / "training" / "megatron_lm.csv"):
        layers, width, length, batch = (int(row[name]) for name in ("layers", "hidden", "seq_len", "global_batch"))
        flops = 6 * batch * length * width * (12 * layers * width + layers * length + int(row["vocab"]))
        seconds = flops / (float(row["tflops_per_gpu"]) * 1e12 * int(row["gpus"]))
        yield scored(
            ("Megatron-LM", "All"),
            gpt(row),
            sizes(row) | MASTER,
            "h100-sxm",
            seconds,
            parallel=ways(tensor=row["tp"], pipeline=row["pp"], zero1=row["dp"]),
            accumulate=None if int(row["pp"]) > 1 else 1,
        )


def nanotron(folder: Path) -> Scores:
    rows = [row for row in read_rows(folder / "training" / "nanotron.csv.gz") if not row["suspect"]]
    for same in grouped(rows, "model gpus"):
        best = max(float(row["tokens_per_s_per_gpu"]) for row in same)
        for row in sorted(same, key=lambda each: each["global_batch"]):
            fields = {
                "model_type": "llama",
                "architectures": ["LlamaForCausalLM"],
                "num_hidden_layers": int(row["layers"]),
                "hidden_size": int(row["hidden"]),
                "num_attention_heads": int(row["heads"]),
                "num_key_value_heads": int(row["kv_heads"]),
                "intermediate_size": int(row["ffn"]),
                "vocab_size": int(row["vocab"]),
                "tie_word_embeddings": row["tied_embeddings"] == "True",
                "max_position_embeddings": int(row["seq_len"]),
            }
            rate = float(row["tokens_per_s_per_gpu"])
            groups = ("nanotron, well tuned", "All") if rate >= WELL_TUNED * best else ("nanotron, the others",)
            seconds = int(row["global_batch"]) * int(row["seq_len"]) / (rate * int(row["gpus"]))
            replicas = {"zero1" if row["zero"] == "1" else "data": row["dp"]}
            yield scored(
                groups,
                fields,
                sizes(row) | MASTER,
                "h100-sxm",
                seconds,
                software="eager",
                parallel=ways(tensor=row["tp"], pipeline=row["pp"], **replicas),
                accumulate=int(row["grad_accum"]),
            )


def torchtitan(folder: Path) -> Scores:
    """Its H100 has less power than the catalog's, so only the floors are checked. Steps in fp8 are as for `bridge`."""
    h100 = Path(FOLDER.name, "h100-96gb.toml")
    h100.write_text('base = "h100-sxm"\nmemory = { bandwidth = "2.4 TB/s", capacity = "96 GiB" }')
    for row in read_rows(folder / "training" / "torchtitan.csv"):
        replicas = int(row["fsdp"] or row["gpus"])
        batch, length = replicas * int(row["local_batch"]), int(row["seq_len"])
        found = scored(
            ("torchtitan",),
            json.loads((folder / "configs" / row["config"]).read_text()),
            {"batch": batch, "prompt": length} | (MASTER if row["precision"] == "bf16" else {"dtype": "fp8"}),
            "h200" if row["device"] == "H200" else str(h100),
            batch * length / (float(row["tokens_per_s_per_gpu"]) * int(row["gpus"])),
            parallel=ways(tensor=row["tp"], context=row["cp"], fsdp=replicas),
        )
        yield found._replace(estimate=None) if isinstance(found, Scored) else found


def bridge(folder: Path) -> Scores:
    """A step in fp8 has all its floats in that type, which is right for a floor, and too quick for an estimate."""
    devices = {
        "DGX-GB300": "gb300",
        "DGX-GB200": "gb200",
        "DGX-H100": "h100-sxm",
        "DGX-B300": "b300",
        "DGX-B200": "b200",
    }
    for row in in_order(folder, "megatron_bridge.csv", "config precision global_batch seq_len"):
        if "FP4" in row["precision"]:
            yield LeftOut("training in fp4")
            continue
        fields = json.loads((folder / "configs" / row["config"]).read_text())
        count, is_wide = int(row["gpus"]), row["precision"] == "BF16"
        replicas = count // (int(row["tp"]) * int(row["pp"]) * int(row["cp"]))
        sharded = {"fsdp" if int(row["fsdp"] or 0) else "zero1": replicas}
        seconds = int(row["global_batch"]) * int(row["seq_len"]) / (float(row["tokens_per_s_per_gpu"]) * count)
        yield scored(
            (f"Megatron-Bridge, {'bf16' if is_wide else 'fp8'}",),
            fields,
            sizes(row) | (MASTER if is_wide else {"dtype": "fp8"}),
            devices[row["system"]],
            seconds,
            devices=count,
            parallel=ways(tensor=row["tp"], pipeline=row["pp"], context=row["cp"], expert=row["ep"], **sharded),
            accumulate=max(int(row["global_batch"]) // (replicas * int(row["micro_batch"])), 1),
            schedule=f"interleaved={row['vp']}"
            if int(row["pp"]) > 1 and row["vp"].isdecimal() and int(row["vp"]) > 1
            else None,
        )


if __name__ == "__main__":
    main(__doc__, {each.__name__: each for each in (fsdp, selene, megatron, nanotron, torchtitan, bridge)})
