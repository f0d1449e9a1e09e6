"""A million hardware points over a 7B model's fused bound, against one analysis for each point.

python bench/hardware_sweep.py
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import solbound
from solbound.planning import sweep_hardware

CONFIG = Path(__file__).parent.parent / "examples" / "configs" / "qwen2.5-7b.json"
SIDE, REPEATS, SAMPLES = 1000, 5, 20


def main() -> None:
    start = time.process_time()
    workload = solbound.load(CONFIG, prompt=512, generate=128)
    print(f"capture, once, with imports: {time.process_time() - start:.1f} s of CPU")

    bandwidths, peaks = np.geomspace(1e10, 1e14, SIDE), np.geomspace(1e11, 1e16, SIDE)
    figures = {"memory.bandwidth": bandwidths[:, None], "peak.matrix.bf16": peaks}
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        seconds = sweep_hardware(workload, "h100-sxm", figures)
        times.append(time.process_time() - start)
    swept = statistics.median(times)
    print(f"{seconds.size:,} points: {swept:.3f} s of CPU (median of {REPEATS}; {min(times):.3f} to {max(times):.3f})")

    errors, analysing = [], 0.0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "point.toml"
        for row, column in np.random.default_rng(0).integers(SIDE, size=(SAMPLES, 2)):
            path.write_text(
                f'base = "h100-sxm"\nmemory.bandwidth = "{bandwidths[row]} B/s"\n'
                f'peak.matrix.bf16 = "{peaks[column]} FLOP/s"\n'
            )
            device = solbound.load_device(path)
            start = time.process_time()
            report = workload.analyze(device)
            analysing += (time.process_time() - start) / SAMPLES
            errors.append(abs(seconds[row, column] / report.fused.seconds - 1))
    print(f"a whole report from analyze: {analysing * 1e3:.0f} ms, or {analysing * seconds.size / swept:,.0f} points")
    print(f"largest relative difference from analyze at {SAMPLES} random points: {max(errors):.1e}")
    if max(errors) > 1e-9:
        raise SystemExit("the sweep disagrees with analyze")


if __name__ == "__main__":
    main()
