"""Published kernel timings (github.com/ai-dynamo/aiconfigurator, vLLM's tables) against solbound's bounds.

python bench/kernel_floors.py FOLDER [--threads N]

The folder holds DEVICE_KIND.csv.gz, where KIND is gemm, context_attention or generation_attention. The exit status is 1
if a timing is below `hard_floor`.
"""

import argparse
import csv
import gzip
import re
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import solbound

DEVICES = {"a100_sxm": "a100-80gb", "h100_sxm": "h100-sxm", "l40s": "l40s"}
BOUNDS = ("hard_floor", "cache_aware", "fused")

GEMM = """
size M = 1, N = 1, K = 1
input x: bf16[M, K]
weight w: bf16[N, K]
output y: bf16[M, N]
for m < M, n < N, contract k < K: y[m, n] += x[m, k] * w[n, k]
"""
# The timed layer quantises its input. Its scales are left out, which errs low.
GEMM_FP8 = """
size M = 1, N = 1, K = 1
input x: bf16[M, K]
weight w: f8e4m3[N, K]
temp narrow: f8e4m3[M, K]
output y: bf16[M, N]
kernel linear {
  for m < M, k < K: narrow[m, k] = x[m, k]
  for m < M, n < N, contract k < K: y[m, n] += narrow[m, k] * w[n, k]
}
"""
# H key heads with G query heads each. The Q queries are the last of S positions, and each sees W, up to A past its own.
# Keys are D wide and values E. A timed run may also append to the cache; leaving that out errs low.
ATTENTION = """
size B = 1, H = 1, G = 1, Q = 1, S = 1, W = 1, D = 1, E = D, A = 0
input q: bf16[B, H, G, Q, D]
input k: bf16[B, H, S, D]
input v: bf16[B, H, S, E]
temp score: f32[B, H, G, Q, S]
temp total: f32[B, H, G, Q]
output y: bf16[B, H, G, Q, E]
kernel attention {
  for b < B, h < H, g < G, i < Q, j < S, contract d < D where 0 <= i + S - Q + A - j < W:
    score[b, h, g, i, j] += q[b, h, g, i, d] * k[b, h, j, d]
  for b < B, h < H, g < G, i < Q, reduce j < S where 0 <= i + S - Q + A - j < W:
    total[b, h, g, i] += exp(score[b, h, g, i, j])
  for b < B, h < H, g < G, i < Q, d < E, contract j < S where 0 <= i + S - Q + A - j < W:
    y[b, h, g, i, d] += exp(score[b, h, g, i, j]) / total[b, h, g, i] * v[b, h, j, d]
}
"""
# With an fp8 cache, the back ends that can take fp8 queries are given them, whatever `attn_dtype` says.
ATTENTION_FP8 = re.sub(r"(input \w): bf16", r"\1: f8e4m3", ATTENTION)

Table = dict[str, NDArray[np.str_]]
Sizes = dict[str, NDArray[np.int64]]


def gemm_sizes(table: Table) -> Sizes:
    return {name.upper(): table[name].astype(np.int64) for name in "mnk"}


def attention_sizes(table: Table) -> Sizes:
    batch, queries, step, heads, key_heads, width, window = (
        table[name].astype(np.int64)
        for name in ("batch_size", "isl", "step", "num_heads", "num_key_value_heads", "head_dim", "window_size")
    )
    # The collector for vLLM 0.14 counted the new token in `step`; later ones count only the history.
    keys = np.where(table["version"] == "0.14.0", np.maximum(step, queries), step + queries)
    seen = np.where(window == 0, keys, np.minimum(window, keys))
    return {"B": batch, "H": key_heads, "G": heads // key_heads, "Q": queries, "S": keys, "W": seen, "D": width}


@dataclass(frozen=True)
class Kind:
    file: str
    type_column: str
    sizes: Callable[[Table], Sizes]
    programs: dict[str, str]


KINDS = {
    "GEMM": Kind("gemm", "gemm_dtype", gemm_sizes, {"bf16": GEMM, "fp8": GEMM_FP8}),
    "prefill": Kind("context_attention", "kv_cache_dtype", attention_sizes, {"bf16": ATTENTION, "fp8": ATTENTION_FP8}),
    "decode": Kind(
        "generation_attention", "kv_cache_dtype", attention_sizes, {"bf16": ATTENTION, "fp8": ATTENTION_FP8}
    ),
}
TYPES = {"bf16": ["bfloat16"], "fp8": ["fp8", "fp8_block"]}


def read_tables(folder: Path, kind: Kind) -> Table:
    """The rows of every device, by column."""
    rows = []
    for stem, device in DEVICES.items():
        with gzip.open(folder / f"{stem}_{kind.file}.csv.gz", "rt") as file:
            rows += [{"window_size": "0"} | row | {"device": device} for row in csv.DictReader(file)]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def load(program: str) -> solbound.Workload:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.loop"
        path.write_text(program)
        return solbound.load(path)


def ratios(program: str, table: Table, sizes: Sizes, threads: int | None) -> NDArray[np.float64]:
    """Measured time over each bound, by row."""
    devices, device_of_row = np.unique(table["device"], return_inverse=True)
    found = load(program).sweep(devices.tolist(), sizes, threads=threads)
    rows = np.arange(len(device_of_row))
    bounds = np.stack([getattr(found, name)[device_of_row, rows] for name in BOUNDS], axis=1)
    # The floor is zero for a kernel that has no contraction and fits on chip.
    with np.errstate(divide="ignore"):
        return np.asarray(table["latency"].astype(float)[:, None] * 1e-3 / bounds)


def print_heading() -> None:
    print("| Device | Kernel | Rows |", *(f"Below `{name}` | Mean | Least |" for name in BOUNDS))
    print("|---|---|--:|" + "--:|" * 3 * len(BOUNDS))


def summary(label: str, over: NDArray[np.float64]) -> str:
    cells = [f"{(each < 1).sum():,} | {np.exp(np.log(each).mean()):.2f} | {each.min():.3f}" for each in over.T]
    return f"| {label} | {len(over):,} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    print_heading()
    by_type: dict[str, list[NDArray[np.float64]]] = {name: [] for name in TYPES}
    spent = np.zeros(2)
    for label, kind in KINDS.items():
        whole = read_tables(arguments.folder, kind)
        for dtype, program in kind.programs.items():
            chosen = np.isin(whole[kind.type_column], TYPES[dtype])
            table = {name: column[chosen] for name, column in whole.items()}
            spent -= time.perf_counter(), time.process_time()
            over = ratios(program, table, kind.sizes(table), arguments.threads)
            spent += time.perf_counter(), time.process_time()
            by_type[dtype].append(over)
            for device in np.unique(table["device"]):
                print(summary(f"{device} | {label}, {dtype}", over[table["device"] == device]), flush=True)
            for row in np.flatnonzero(over[:, 0] < 1)[:10]:
                print(f"{over[row, 0]:.3f} of hard_floor:", *(each[row] for each in table.values()), file=sys.stderr)
    for dtype, parts in by_type.items():
        print(summary(f"All | {dtype}", np.concatenate(parts)))
    everything = np.concatenate([part for parts in by_type.values() for part in parts])
    print(summary("All | All", everything))
    print("\n{:,.0f} rows a second, {:,.0f} a CPU second, reading the tables apart".format(*len(everything) / spent))
    sys.exit(int((everything[:, 0] < 1).any()))


if __name__ == "__main__":
    main()
