"""Published forward timings on an H200 (github.com/NVIDIA/cudnn-frontend, benchmark/) against solbound's bounds.

python bench/kernel_floors_cudnn.py FOLDER

The folder holds sdpa_*.csv and norms_*.csv. The exit status is 1 if a timing is below `hard_floor`.
"""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np
from kernel_floors import ATTENTION, ATTENTION_FP8, Sizes, Table, print_heading, ratios, summary

RMS_NORM = """
size N = 1, C = 1
input x: bf16[N, C]
weight gain: bf16[C]
temp squares: f32[N]
output y: bf16[N, C]
kernel norm {
  for n < N, reduce c < C: squares[n] += x[n, c] * x[n, c]
  for n < N, c < C: y[n, c] = x[n, c] * rsqrt(squares[n] / C) * gain[c]
}
"""
LAYER_NORM = """
size N = 1, C = 1
input x: bf16[N, C]
weight gain, bias: bf16[C]
temp sum, squares: f32[N]
output y: bf16[N, C]
kernel norm {
  for n < N, reduce c < C: sum[n] += x[n, c]
  for n < N, reduce c < C: squares[n] += (x[n, c] - sum[n] / C) * (x[n, c] - sum[n] / C)
  for n < N, c < C: y[n, c] = (x[n, c] - sum[n] / C) * rsqrt(squares[n] / C) * gain[c] + bias[c]
}
"""
# The files, the column that picks the rows, its value, and the program.
KINDS = {
    "attention, bf16": ("sdpa", "data_type", "bfloat16", ATTENTION),
    "attention, fp8": ("sdpa", "data_type", "fp8", ATTENTION_FP8),
    "RMS norm": ("norms", "norm_type", "rms_norm", RMS_NORM),
    "layer norm": ("norms", "norm_type", "layer_norm", LAYER_NORM),
}


def sizes_of(table: Table) -> Sizes:
    def numbers(name: str) -> np.typing.NDArray[np.int64]:
        return np.array([int(float(each or 0)) for each in table[name]])

    if "C" in table:
        return {"N": numbers("N"), "C": numbers("C")}
    keys, key_heads, window = numbers("kv_seqlen"), numbers("num_kv_heads"), numbers("sliding_window_size")
    ahead = np.where(table["attn_mask"] == "no_mask", keys, 0)
    return {
        "B": numbers("batch_size"),
        "H": key_heads,
        "G": numbers("num_q_heads") // key_heads,
        "Q": numbers("q_seqlen"),
        "S": keys,
        "W": np.where(window == 0, keys + ahead, window),
        "A": ahead,
        "D": numbers("head_dim_qk"),
        "E": numbers("head_dim_vo"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print_heading()
    violated = False
    for label, (files, column, value, program) in KINDS.items():
        rows = [
            row | {"device": "h200", "latency": row["fwd_time_ms"]}
            for path in sorted(folder.glob(f"{files}_*.csv"))
            for row in csv.DictReader(path.read_text().splitlines(keepends=True))
            if row["success"] == "True" and row[column] == value
        ]
        table = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        over = ratios(program, table, sizes_of(table), None)
        print(summary(f"h200 | {label}", over))
        violated |= bool((over[:, 0] < 1).any())
    sys.exit(int(violated))


if __name__ == "__main__":
    main()
