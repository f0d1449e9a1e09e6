"""The peak memory of `solbound headroom` for a million samples in each form of file, beside that for ten.

Usage: python bench/samples_memory.py
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

MODEL = Path(__file__).parents[1] / "examples" / "attention.loop"
# What comes first, each sample, what stands between two, and what comes last.
FORMS = {
    "list": ("latency_ms\n", "{ms}", "\n", "\n"),
    "one line": ("latency_ms,", "{ms}", ",", "\n"),
    "csv": ("run,timestamp,latency_ms,watts\r\n", "{run},{clock},{ms},310.5", "\r\n", "\r\n"),
    "json array": ('{"unit": "ms", "times": [', "{ms}", ", ", "]}"),
    "json objects": ("[", '{{"step": {run}, "latency_ms": {ms}}}', ", ", "]"),
    "json lines": ("", '{{"step": {run}, "latency_ms": {ms}}}', "\n", "\n"),
    "hyperfine": ('{"results": [{"command": "a", "times": [', "{ms}", ",\n        ", "]}]}"),
}


def pieces(form: str, count: int) -> Iterator[str]:
    first, sample, between, last = FORMS[form]
    chance = random.Random(0)
    for run in range(count):
        yield (between if run else first) + sample.format(run=run, clock=1700000000 + run, ms=chance.uniform(1, 2))
    yield last


def measure(path: Path, form: str, count: int) -> tuple[float, float]:
    """Megabytes and seconds."""
    with path.open("w", newline="") as file:
        file.writelines(pieces(form, count))
    command = [sys.executable, "-m", "solbound", "headroom", str(MODEL), "--json"]
    command += ["--hw", "h100-sxm", "--samples", str(path)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        assert json.load(child.stdout)["latency"]["samples"] == count
        peak = os.wait4(child.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak / 1e6, time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "samples")
        least, _ = measure(path, "list", 10)
        print(f"10 samples: {least:.0f} MB")
        for form in FORMS:
            peak, seconds = measure(path, form, 1_000_000)
            size = path.stat().st_size / 1e6
            print(f"{form:13} {size:3.0f} MB file  {peak:4.0f} MB  {peak / least:.1f} times that  {seconds:.0f} s")


if __name__ == "__main__":
    main()
