"""Serving's floors and estimates against published runs, none of which the estimate was fitted to.

python bench/serving_scores.py FOLDER [TABLE]... [--each]

FOLDER has serving/*.csv and the configs/ that they name. Lines give a row's measured, estimated and least seconds.
"""

import json
import tempfile
from functools import lru_cache, partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

from system_scores import LeftOut, Row, Scored, Scores, grouped, main, read_rows

import solbound
from solbound import _core

DEVICES = {"b200_sxm": "b200", "b300_sxm": "b300", "h200_sxm": "h200", "h100_sxm": "h100-sxm", "gb200": "gb200"}
DEVICES |= {"gb300": "gb300", "A100": "a100-80gb", "H100": "h100-sxm", "H20": "h20", "H200": "h200", "H800": "h100-sxm"}
DEVICES |= {"RTX_A6000": "rtx-a6000", "RTX_PRO_6000_S": "rtx-pro-6000", "AMD MI300X GPU": "mi300x"}
DEVICES |= {"Nvidia A100 GPU": "a100-80gb", "Nvidia H100 GPU": "h100-sxm", "Nvidia GH200 GPU": "gh200"}
H800_LINKS = "200 GB/s"
KEPT_WIDE = ["lm_head", "*mlp.gate", "*shared_expert_gate", "*visual*"]
SCHEMES: dict[str, dict[str, Any]] = {
    "fp8": {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": KEPT_WIDE},
    "fp4": {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16, "ignore": KEPT_WIDE},
}
FOLDER = tempfile.TemporaryDirectory()


@lru_cache(1)
def model(config: Path, precision: str) -> solbound.Workload:
    """The cache's type is not recorded. A quantised model is taken to have it in fp8, as the engines' recipes do."""
    fields = json.loads(config.read_text())
    is_own = fields.get("quantization_config") and ("gpt-oss" in config.name or precision == "fp8")
    if precision in SCHEMES and not is_own:
        fields["quantization_config"] = SCHEMES[precision]
    (path := Path(FOLDER.name, f"{precision}-{config.name}")).write_text(json.dumps(fields))
    return solbound.load(path, prompt=16, generate=0, kv_dtype="fp8" if precision in SCHEMES else None)


def layout(row: Row, prefix: str = "", workers: int = 1) -> tuple[int, str]:
    names = ("tp_size", "pp_size", "attention_dp_size", "moe_ep_size")
    tensor, stages, replicas, experts = (int(row[prefix + name] or 1) for name in names)
    # Where the replicas of attention are not stated, the experts' devices show them.
    replicas = max(replicas, int(row[f"{prefix}moe_tp_size"] or 1) * experts // tensor)
    # Experts that are split over the replicas of attention exchange as much as spread ones.
    experts = max(experts, replicas * (replicas * tensor > 1))
    has_experts = not row["config"].startswith("llama")
    ways = {"tensor": tensor, "pipeline": stages, "data": replicas * workers, "expert": experts * has_experts}
    return tensor * stages * replicas * workers, ",".join(
        f"{name}={count}" for name, count in ways.items() if count > 1
    )


def served(folder: Path, rows: list[Row], title: str, **options: Any) -> Scores:
    first = rows[0]
    # InferenceX draws each length from 80% to 100% of the stated one. Its clients start at once, and send ten each.
    scale = 1 if first["origin"] == "lab" else 0.9
    options |= {} if first["origin"] == "lab" else {"spread": 1 / 9, "rounds": 10}
    try:
        plan = solbound.serving(
            model(folder / "configs" / first["config"], first["precision"]),
            DEVICES[first["device"]],
            prompt=round(int(first["input_len"]) * scale),
            generate=round(int(first["output_len"]) * scale),
            concurrency=[int(row["concurrency"]) for row in rows],
            **options,
        ).to_dict()
    except solbound.InputError as error:
        yield LeftOut(str(error)[-90:], len(rows))
        return
    # Such rows give all the devices of several workers as their tensor ways.
    can_have_run = not any("do not divide" in each for each in plan["warnings"])
    points = {each["concurrency"]: each for each in plan["points"]}
    for row in rows:
        point = points[int(row["concurrency"])]
        columns = ("config", "precision", "device", "engine", "origin", "input_len", "output_len", "concurrency")
        name = " ".join(
            [*(row[each] for each in columns), str(options["parallel"] or "one"), row["source"].rpartition(":")[2]]
        )
        kind = "experts" if point["even_routing"] else "dense"
        for what, key, column in (
            ("each token", "seconds_per_token", "tpot_ms"),
            ("first token", "first_token_seconds", "ttft_ms"),
        ):
            if row[column] and float(row[column]) > 0:
                groups = (
                    f"{title}, {what}",
                    f"{title}, {what}, {kind}",
                    *[f"{title}, {what}, up to 8 devices"] * (options["devices"] <= 8 and title == "Online"),
                )
                groups += (f"{title}, {what}, whole heads",) * (can_have_run and title == "Online")
                estimate = point["estimate"] and point["estimate"][key]
                yield Scored(
                    groups,
                    name,
                    float(row[column]) / 1e3,
                    estimate,
                    point["hard_floor"][key],
                    plan["most_sequences"] > 0,
                )


SAME_REQUESTS = "config precision input_len output_len origin device"


def online(folder: Path) -> Scores:
    rows = read_rows(folder / "serving" / "online.csv.gz")
    kept = [row for row in rows if row["concurrency"] and not row["copies_disagree"]]
    yield LeftOut("their copies disagree, or they state no concurrency", len(rows) - len(kept))
    for same in grouped(kept, f"{SAME_REQUESTS} tp_size pp_size attention_dp_size moe_tp_size moe_ep_size"):
        devices, parallel = layout(same[0])
        yield from served(folder, same, "Online", devices=devices, parallel=parallel)


def disaggregated(folder: Path) -> Scores:
    rows = [row for row in read_rows(folder / "serving" / "online_disaggregated.csv.gz") if row["concurrency"]]
    sizes = " ".join(name for name in rows[0] if name.endswith(("p_size", "num_workers")))
    for same in grouped(rows, f"{SAME_REQUESTS} {sizes}"):
        decode, prefill = (
            layout(same[0], f"{pool}_", int(same[0][f"{pool}_num_workers"])) for pool in ("decode", "prefill")
        )
        pools = {
            "devices": decode[0],
            "parallel": decode[1],
            "prefill_devices": prefill[0],
            "prefill_parallel": prefill[1],
        }
        yield from served(folder, same, "Separate pools", **pools)


def one_batch(workload: solbound.Workload, device: str, count: int) -> dict[str, Any]:
    """The floors and estimates of its prefill and its mean step, with the engine's overhead."""
    links = H800_LINKS if device == "H800" and count > 1 else None
    report = workload.analyze(DEVICES[device], devices=count, parallel="tensor", interconnect=links).to_dict()
    shared = report["parallel"] or report
    first, step = (
        shared[f"{name}_estimate"]["tuned"]["seconds"] + _core.STEP_OVERHEAD for name in ("first_token", "per_token")
    )
    floors = shared["generation"]
    return {
        "prefill": (first, floors["first_token_seconds"]),
        "step": (step, floors["seconds_per_token"]),
        "fits": shared["memory"]["fits"],
    }


def prefill_decode(folder: Path) -> Scores:
    """The prompts of a batch differ, and are taken at their mean length."""
    prompts = grouped(read_rows(folder / "serving" / "prefill_decode_prompts.csv"), "workload")
    lengths = {each[0]["workload"]: fmean(int(row["prompt_tokens"]) for row in each) for each in prompts}
    for repeats in grouped(
        read_rows(folder / "serving" / "prefill_decode.csv"), "config workload output_len device tp"
    ):
        row = repeats[0]
        if row["device"] not in DEVICES:
            yield LeftOut(f"the catalog has no {row['device']}", len(repeats))
            continue
        sizes = {
            "batch": int(row["batch"]),
            "prompt": int(lengths[row["workload"]]),
            "generate": int(row["output_len"]) - 1,
        }
        found = one_batch(model(folder / "configs" / row["config"], "").resized(**sizes), row["device"], int(row["tp"]))
        name = " ".join(row[each] for each in ("config", "workload", "device", "tp"))
        for what, column in (("prefill", "prefill_ms"), ("step", "decode_step_median_ms")):
            measured = median(float(each[column]) for each in repeats) / 1e3
            estimate, floor = found[what]
            yield Scored((f"One batch, {what}", "One batch, both"), name, measured, estimate, floor, found["fits"])


def static(folder: Path) -> Scores:
    """A batch that does not fit was run in turns, so only its floor is checked."""
    for same in grouped(
        read_rows(folder / "serving" / "static_batch.csv.gz"), "config input_len output_len batch device gpus"
    ):
        row, steps = same[0], int(same[0]["output_len"]) - 1
        if row["device"] not in DEVICES:
            yield LeftOut(f"it is not stated whether an {row['device']} is a card or a die", len(same))
            continue
        workload = model(folder / "configs" / row["config"], "")
        try:
            found = one_batch(
                workload.resized(batch=int(row["batch"]), prompt=int(row["input_len"]), generate=steps),
                row["device"],
                int(row["gpus"]),
            )
        except solbound.InputError as error:
            yield LeftOut(str(error)[-90:], len(same))
            continue
        estimate, floor = (first + steps * step for first, step in zip(found["prefill"], found["step"], strict=True))
        for each in same:
            name = " ".join(
                each[key] for key in ("config", "device", "gpus", "engine", "batch", "input_len", "output_len")
            )
            groups = ("Whole batches of 2024", f"Whole batches of 2024, {each['engine']}")
            yield Scored(groups, name, float(each["latency_s"]), estimate if found["fits"] else None, floor)


def static_fp8(folder: Path) -> Scores:
    for row in read_rows(folder / "serving" / "static_batch_mi300x_fp8.csv"):
        steps = int(row["output_len"]) - 1
        workload = model(folder / "configs" / row["config"], "fp8")
        sized = workload.resized(batch=int(row["batch"]), prompt=int(row["input_len"]), generate=steps)
        found = one_batch(sized, "AMD MI300X GPU", int(row["tp"]))
        estimate, floor = (first + steps * step for first, step in zip(found["prefill"], found["step"], strict=True))
        name = " ".join(row[key] for key in ("config", "batch", "input_len"))
        yield Scored(("Whole batches in fp8 on MI300X",), name, float(row["latency_s"]), estimate, floor, found["fits"])


def throughput(folder: Path) -> Scores:
    """The batch is whatever fits. Times are a device's for each token, and the ceiling is that of an endless batch."""
    for row in read_rows(folder / "serving" / "max_throughput.csv"):
        count = int(row["gpus"])
        serve = partial(
            solbound.serving,
            model(folder / "configs" / row["config"], row["precision"].lower()),
            DEVICES.get(row["device"], row["device"].lower()),
            prompt=int(row["input_len"]),
            generate=int(row["output_len"]),
            devices=count,
            parallel="expert" if row["parallelism"].startswith("DEP") else "tensor",
        )
        plan, (endless,) = serve().to_dict(), serve(concurrency=2**20).to_dict()["points"]
        best = max((each["estimate"]["tokens_per_second"] for each in plan["points"] if each["estimate"]), default=0)
        yield Scored(
            ("Most throughput",),
            " ".join(row[key] for key in ("config", "device", "parallelism", "input_len", "output_len")),
            1 / float(row["output_tokens_per_s_per_gpu"]),
            count / best if best else None,
            count / endless["hard_floor"]["tokens_per_second"],
            plan["most_sequences"] > 0,
        )


if __name__ == "__main__":
    main(
        __doc__,
        {each.__name__: each for each in (online, disaggregated, prefill_decode, static, static_fp8, throughput)},
    )
