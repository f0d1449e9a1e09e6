"""Holds resized and saved workloads against direct captures, for varied architectures at random sizes.

python bench/resizing.py [TYPE...]

Each model is transformers' default configuration of its type, cut to its first few layers. It is saved once, and the
file then answers at sizes that no capture has seen.
"""

import json
import math
import random
import sys
import tempfile
import time
from pathlib import Path

import transformers
from causal_models import repaired, shallow

import solbound

TYPES = ["llama", "mistral", "qwen2", "qwen3_moe", "mixtral", "gpt_oss", "gemma2", "phi3", "gpt2", "gpt_neox", "falcon"]
TYPES += [
    "bloom",
    "opt",
    "deepseek_v3",
    "mamba",
    "mamba2",
    "rwkv",
    "qwen3_next",
    "lfm2",
    "t5",
    "whisper",
    "m2m_100",
    "bert",
    "vit",
]
POINTS = 6


def outcome(target: Path, sizes: dict[str, int]) -> str | None:
    try:
        return solbound.analyze(target, hw="h100-sxm", cache=False, **sizes).to_json()  # type: ignore[arg-type]
    except solbound.InputError:
        return None


def compare(kind: str) -> tuple[int, int, int, float]:
    """How many reports are equal, how many the file refuses and how many differ; and the seconds to save it."""
    draw, fields = random.Random(kind), shallow(repaired(transformers.AutoConfig.for_model(kind).to_dict()))
    with tempfile.TemporaryDirectory() as folder:
        config, saved = Path(folder, "config.json"), Path(folder, "model.solbound")
        config.write_text(json.dumps(fields))
        start = time.process_time()
        (original := solbound.load(config)).save(saved)
        seconds = time.process_time() - start
        pairs = [(original.analyze("h100-sxm").to_json(), outcome(saved, {}))]
        sizing = original._origin and original._origin[0].sizing
        assert sizing
        most = min(sizing.positions or 20_000, 20_000) // 3

        def length(least: int, most: int) -> int:
            return round(math.exp(draw.uniform(math.log(least), math.log(most))))

        for point in range(POINTS):
            sizes = {"batch": 1 if point % 3 == 0 else length(2, 300)}
            sizes |= {"prompt": length(2, most)} if sizing.takes_prompt else {}
            sizes |= {"generate": length(1, most)} if sizing.generates else {}
            sizes |= {"context": length(1, most)} if sizing.generates and not sizing.has_encoder and point % 2 else {}
            direct = outcome(config, sizes)
            assert direct, sizes
            pairs.append((direct, outcome(saved, sizes)))
    equal, refused = sum(direct == found for direct, found in pairs), sum(found is None for _, found in pairs)
    return equal, refused, len(pairs) - equal - refused, seconds


def main() -> None:
    wrong = 0
    print("| Type | Equal | Not covered | Different | CPU s to save |\n|---|--:|--:|--:|--:|")
    for kind in sys.argv[1:] or TYPES:
        equal, refused, different, seconds = compare(kind)
        print(f"| `{kind}` | {equal} | {refused} | {different} | {seconds:.0f} |", flush=True)
        wrong += different
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
