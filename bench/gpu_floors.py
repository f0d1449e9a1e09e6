"""Real runs on a GPU beside the bounds, for workloads that a warm chip or a dependence decides.

python bench/gpu_floors.py time TIMES.json            on the GPU; needs only PyTorch
python bench/gpu_floors.py compare TIMES.json DEVICE  anywhere

Each workload is replayed as a CUDA graph, eager and compiled, and its quickest run is kept.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Target = tuple[Callable[..., Tensor], tuple[Tensor, ...]]
CALLS, REPLAYS = 5, 10


def values(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """Zeros draw the least power, so the clock stays highest."""
    return torch.zeros(shape, dtype=dtype)


def product(m: int, n: int, k: int) -> Target:
    return torch.mm, (values(m, k), values(k, n))


def sweeps(layers: int, width: int) -> Target:
    def denoise(x: Tensor, *weights: Tensor) -> Tensor:
        for weight in weights * 10:
            x = torch.tanh(F.linear(x, weight))
        return x

    return denoise, (values(1, width), *(values(width, width) for _ in range(layers)))


def product_then_sweeps() -> Target:
    denoise, (_, *weights) = sweeps(4, 8192)

    def both(a: Tensor, b: Tensor, *rest: Tensor) -> Tensor:
        return denoise(torch.relu(a @ b).sum(0, keepdim=True), *rest)

    return both, (values(16384, 8192), values(8192, 8192), *weights)


def norm(elements: int) -> Target:
    return (lambda x: x / x.norm()), (values(elements, dtype=torch.float32),)


def softmax(rows: int, columns: int) -> Target:
    return (lambda x: x.softmax(-1)), (values(rows, columns, dtype=torch.float32),)


def attention(length: int) -> Target:
    heads = tuple(values(1, 32, length, 128) for _ in range(3))
    return partial(F.scaled_dot_product_attention, is_causal=True), heads


def one_row() -> Target:
    return F.embedding, (values(2**16, dtype=torch.long), values(2**17, 1024))


WORKLOADS: dict[str, Callable[[], Target]] = {
    "product, 8192 cubed": partial(product, 8192, 8192, 8192),
    "one row times 18 MiB": partial(product, 1, 3072, 3072),
    "ReLU of 8 MiB": lambda: (torch.relu, (values(2**22),)),
    "causal attention, 16,384 tokens": partial(attention, 16384),
    "65,536 look-ups of one row": one_row,
    "x / norm(x), 1 GiB": partial(norm, 2**28),
    "softmax of 4 rows of 256 MiB": partial(softmax, 4, 2**26),
    "10 sweeps of 1 GiB of weights": partial(sweeps, 8, 8192),
    "10 sweeps of one 512 MiB matrix": partial(sweeps, 1, 16384),
    "a large product, then 10 sweeps": product_then_sweeps,
}


def quickest(function: Callable[..., Tensor], arguments: tuple[Tensor, ...]) -> float:
    function(*arguments)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            function(*arguments)
    times = []
    for _ in range(REPLAYS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        torch.cuda.synchronize()
        times.append(start.elapsed_time(end) / 1e3 / CALLS)
    return float(min(times))


def time_all(path: Path) -> None:
    times: dict[str, Any] = {"device": torch.cuda.get_device_name(), "torch": torch.__version__}
    for name, make in WORKLOADS.items():
        with torch.device("cuda"):
            function, arguments = make()
        times[name] = min(quickest(each, arguments) for each in (function, torch.compile(function, dynamic=False)))
        path.write_text(json.dumps(times, indent=1))


def compare(path: Path, device: str) -> bool:
    import solbound

    times = json.loads(path.read_text())
    print(f"{times['device']}, PyTorch {times['torch']}: microseconds, and that over hard_floor, fused, cache_aware")
    holds = True
    for name, make in WORKLOADS.items():
        with torch.device("meta"):
            report = solbound.analyze(*make(), hw=device)
        bounds = [each.seconds for each in (report.hard_floor, report.fused, report.cache_aware)]
        print(f"| {name} | {times[name] * 1e6:,.1f} |", *(f"{times[name] / b:.2f} |" if b else "- |" for b in bounds))
        holds &= times[name] >= bounds[0]
    return holds


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["time", file]:
            time_all(Path(file))
        case ["compare", file, hardware]:
            sys.exit(0 if compare(Path(file), hardware) else 1)
        case _:
            sys.exit(__doc__)
