"""llama.cpp's published token rates (github.com/ggml-org/llama.cpp, benches/) against solbound's ceilings.

python bench/llama_cpp.py CSV

The columns are device, model, params_billion, phase (prefill or decode), tokens, context_depth and tokens_per_s.
"""

import argparse
import csv
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import solbound

CONFIGS = Path(__file__).parent.parent / "examples" / "configs"
DEVICES = {"DGX Spark": "dgx-spark", "M2 Ultra": "m2-ultra"}
# Each of these formats has one scale for 32 weights.
MODELS = {
    "qwen2 7B Q8_0": ("qwen2.5-7b", "int8"),
    "gemma3 4B Q4_0": ("gemma-3-4b", "int4"),
    "gpt-oss 20B MXFP4 MoE": ("gpt-oss-20b", "fp4"),
    "gpt-oss 120B MXFP4 MoE": ("gpt-oss-120b", "fp4"),
    "qwen3moe 30B.A3B Q8_0": ("qwen3-30b-a3b", "int8"),
}


@cache
def billions_of_parameters(model: str) -> float:
    report = solbound.analyze(CONFIGS / f"{MODELS[model][0]}.json", hw="h100-sxm", prompt=1, dtype="fp16")
    return float(report.to_dict()["memory"]["weight_bytes"] / 2e9)


@cache
def workload(model: str, phase: str, tokens: int, depth: int) -> solbound.Workload:
    name, weights = MODELS[model]
    # Decoding starts from a prompt of at least one token, which adds one position to an empty cache.
    context, prompt, steps = (depth, tokens, 0) if phase == "prefill" else (0, max(depth, 1), tokens)
    return solbound.load(
        CONFIGS / f"{name}.json",
        context=context,
        prompt=prompt,
        generate=steps,
        dtype="fp16",
        weights=weights,
        group=32,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    shares: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for row in csv.DictReader(parser.parse_args().table.read_text().splitlines()):
        model, phase = row["model"], row["phase"]
        if abs(billions_of_parameters(model) - float(row["params_billion"])) > 0.005:
            sys.exit(f"our shape for {model} has {billions_of_parameters(model):.3f} billion parameters")
        report = workload(model, phase, int(row["tokens"]), int(row["context_depth"])).analyze(DEVICES[row["device"]])
        rates = report.to_dict()["generation"]
        ceiling = rates["prompt_tokens_per_second" if phase == "prefill" else "tokens_per_second"]
        shares[row["device"], model, phase].append(float(row["tokens_per_s"]) / ceiling)
    for key, found in shares.items():
        print(*key, f"{min(found):.0%} to {max(found):.0%} of the ceiling", sep=" | ")
    every = [share for found in shares.values() for share in found]
    print(f"{sum(share > 1 for share in every)} of {len(every)} figures beat the ceiling")
    sys.exit(max(every) > 1)


if __name__ == "__main__":
    main()
