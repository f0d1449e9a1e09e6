"""The CPU time of all four bounds at 1,000 points of batch and context for a 70B model, once it is captured.

python bench/size_sweep.py

The baseline is to resize the model and find the bounds at each point, timed at 20 of them, where the two must agree.
"""

import random
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import solbound

CONFIG = Path(__file__).parents[1] / "examples" / "configs" / "llama-3-70b.json"
BATCHES, CONTEXTS = np.arange(1, 41), np.arange(1, 26) * 1024
JOBS: dict[str, dict[str, Any]] = {
    "One decode step": {"prompt": 1, "generate": 0},
    "A prompt of 512 and 128 steps": {"prompt": 512, "generate": 128},
}
CHECKED = 20


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        solbound.load(CONFIG, cache=False).save(saved := Path(folder, "model.solbound"))
        for name, settings in JOBS.items():
            workload, draw = solbound.load(saved, **settings), random.Random(0)
            start = time.process_time()
            swept = np.stack(workload.sweep("h100-sxm", {"batch": BATCHES[:, None], "context": CONTEXTS}), -1)
            middle = time.process_time()
            for row, column in draw.sample([*np.ndindex(swept.shape[:2])], CHECKED):
                alone = workload.sweep("h100-sxm", {"batch": BATCHES[row], "context": CONTEXTS[column]})
                np.testing.assert_allclose(swept[row, column], alone, rtol=1e-9)
            seconds, each = middle - start, (time.process_time() - middle) / CHECKED
            points = swept[..., 0].size
            print(f"{name}: {points:,} points in {seconds:.2f} s, {seconds / (each * points):.3f} of the baseline")


if __name__ == "__main__":
    main()
