"""solbound's curve of traffic against capacity, beside what AccelForge's mapper finds for the exported workload.

python bench/accelforge_comparison.py [WORKLOAD...] [--python PYTHON_WITH_ACCELFORGE] [--ragged] [--timeout SECONDS]

Without --python, only solbound is timed. The exit status is 1 if the mapper moves less than is proven.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import solbound

TOKENS, WIDTH, HEADS = 2048, 4096, 32
MIB = 2**20
CAPACITIES = [MIB // 16, MIB // 4, 2 * MIB, 8 * MIB, 24 * MIB, 50 * MIB, 256 * MIB]


class Block(nn.Module):
    """Of GPT-3 6.7B. The `bare` one has only its eight products, and an exponential in place of the softmax."""

    def __init__(self, bare: bool) -> None:
        super().__init__()
        self.bare = bare
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=not bare) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH, bias=not bare), nn.Linear(4 * WIDTH, WIDTH, bias=not bare)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def attend(self, x: Tensor) -> Tensor:
        q, k, v = (layer(x).unflatten(1, (HEADS, -1)).transpose(0, 1) for layer in (self.q, self.k, self.v))
        mixed = (q @ k.mT).exp() @ v if self.bare else functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        projected: Tensor = self.out(mixed.transpose(0, 1).flatten(1))
        return projected

    def forward(self, x: Tensor) -> Tensor:
        if self.bare:
            result: Tensor = self.down(self.up(self.attend(x)))
            return result
        x = x + self.attend(self.attention_norm(x))
        return torch.add(x, self.down(functional.gelu(self.up(self.mlp_norm(x)))))


def products(*widths: int) -> nn.Module:
    return nn.Sequential(*(nn.Linear(widths[k], widths[k + 1], bias=False) for k in range(len(widths) - 1)))


# Each with its rows and its type.
WORKLOADS: dict[str, tuple[Callable[[], nn.Module], int, torch.dtype]] = {
    "product": (lambda: products(WIDTH, WIDTH), WIDTH, torch.float32),
    "chain": (lambda: products(WIDTH, 4 * WIDTH, WIDTH), TOKENS, torch.float16),
    "bare-block": (lambda: Block(bare=True), TOKENS, torch.float16),
    "block": (lambda: Block(bare=False), TOKENS, torch.float16),
}


def capture(name: str) -> solbound.Workload:
    build, rows, dtype = WORKLOADS[name]
    with torch.device("meta"):
        model, x = build().to(dtype), torch.empty(rows, WIDTH, dtype=dtype)
    return solbound.load(model, (x,))


def run_mapper(workload: solbound.Workload, arguments: argparse.Namespace) -> list[tuple[float, float]]:
    """Buffer bytes and traffic bytes of each mapping on the front. Nothing if the time runs out."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "workload.yaml"
        path.write_text(workload.export("accelforge"))
        command = [arguments.python, Path(__file__).with_name("accelforge_mapper.py"), path]
        try:
            output = subprocess.check_output(command + ["--ragged"] * arguments.ragged, timeout=arguments.timeout)
        except subprocess.TimeoutExpired:
            print(f"AccelForge: not finished in {arguments.timeout} s")
            return []
    found = json.loads(output)
    print(f"AccelForge: {len(found['front'])} mappings in {found['seconds']:.1f} CPU s")
    return [(size, moved) for size, moved in found["front"]]


def compare(workload: solbound.Workload, front: list[tuple[float, float]]) -> bool:
    """Whether no mapping is below the proven end, each at its own capacity."""
    sizes = sorted({*CAPACITIES, *(round(size) for size, _ in front if size >= 1024)})
    points = {each["on_chip_bytes"]: each for each in workload.curve(on_chip=sizes).to_dict()["points"]}
    # The mapper's figures have passed through single precision.
    slack = 1e-5
    print("\n| On chip, MiB | Proven, MiB | Attainable, MiB | AccelForge, MiB |\n|--:|--:|--:|--:|")
    over_proven, over_attainable = {}, {}
    for size in sizes:
        proven, attainable = points[size]["proven_bytes"], points[size]["attainable_bytes"]
        theirs = min((moved for needed, moved in front if round(needed) <= size), default=float("inf"))
        over_proven[size], over_attainable[size] = theirs / proven, theirs / (attainable or float("inf"))
        if size in CAPACITIES:
            cells = (f"{each / MIB:,.0f}" if each else "none" for each in (proven, attainable, theirs))
            print(f"| {size / MIB:g} | {' | '.join(cells)} |")
    print(f"\nAccelForge over proven, at {len(sizes)} capacities: at least {min(over_proven.values()):.3f}")
    least, at = min((ratio, size) for size, ratio in over_attainable.items())
    wins = sum(ratio < 1 - slack for ratio in over_attainable.values())
    print(f"AccelForge over attainable: below 1 at {wins} of them, and least, {least:.3f}, with {at:,} bytes on chip")
    return bool(min(over_proven.values()) >= 1 - slack)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--python")
    parser.add_argument("--ragged", action="store_true", help="let the mapper try tiles that do not divide their loops")
    parser.add_argument("--timeout", type=int, default=3600)
    arguments = parser.parse_args()
    sound = True
    for name in arguments.workloads or WORKLOADS:
        workload = capture(name)
        start = time.process_time()
        points = workload.curve().to_dict()["points"]
        seconds = time.process_time() - start
        print(f"\n### {name}\n\nsolbound: {len(points)} capacities in {seconds:.3f} CPU s", flush=True)
        if arguments.python and (front := run_mapper(workload, arguments)):
            sound &= compare(workload, front)
    sys.exit(int(not sound))


if __name__ == "__main__":
    main()
