"""The CPU time of the whole command for models with recurrent layers, at one prompt and at ten times that.

python bench/recurrences.py [MODEL_TYPE...]

Each model has transformers' default shape, and each run starts with an empty cache. The two prompts take turns, and
the quickest run of each counts.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

MODELS = ("qwen3_next", "rwkv", "mamba", "mamba2")
PROMPT, REPEATS = 3276, 3
JOBS = {"prefill": [], "training": ["--train"]}


def cost(model_type: str, prompt: int, options: list[str]) -> tuple[float, float]:
    """Seconds of CPU, and the most megabytes held."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps({"model_type": model_type, "dtype": "bfloat16"}))
        command = [sys.executable, "-m", "solbound", "analyze", str(config), "--hw=h100-sxm", f"--prompt={prompt}"]
        environment = os.environ | {"SOLBOUND_CACHE": str(Path(folder, "cache"))}
        quiet = subprocess.DEVNULL
        process = subprocess.Popen([*command, *options], stdout=quiet, stderr=quiet, env=environment)
        _, status, used = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{model_type} failed with --prompt={prompt} {' '.join(options)}")
    return used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6


def main() -> None:
    print(f"| Model | Job | {PROMPT:,} tokens | {10 * PROMPT:,} tokens | Ratio |\n|---|---|---|---|---|")
    for model_type in sys.argv[1:] or MODELS:
        for job, options in JOBS.items():
            runs = [cost(model_type, prompt, options) for prompt in (PROMPT, 10 * PROMPT) * REPEATS]
            short, long = min(runs[::2]), min(runs[1::2])
            cells = " | ".join(f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in (short, long))
            print(f"| `{model_type}` | {job} | {cells} | {long[0] / short[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
