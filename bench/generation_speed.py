"""The time and memory that it takes to analyse Llama-3-70B's prefill of 8,192 tokens and 1,024 decode steps.

python bench/generation_speed.py
"""

import os
import subprocess
import sys
import time
from pathlib import Path

CONFIG = Path(__file__).parent.parent / "examples" / "configs" / "llama-3-70b.json"
RUNS = {
    "solbound": ["-m", "solbound", "analyze", str(CONFIG), "--hw=h100-sxm", "--prompt=8192", "--generate=1024"],
    "its imports alone": ["-c", "import gc, os; gc.disable(); from transformers import LlamaModel; os._exit(0)"],
}


def main() -> None:
    for name, arguments in [*RUNS.items()] * 3:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, used = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"python {' '.join(arguments)} failed")
        seconds, busy = time.perf_counter() - start, used.ru_utime + used.ru_stime
        print(f"{name}: {seconds:.1f} s, {busy:.1f} s of CPU, {used.ru_maxrss * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
