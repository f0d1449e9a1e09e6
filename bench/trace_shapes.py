"""The memory and time of `solbound trace` with many distinct operator shapes, beside the same calls at few shapes.

Usage: python bench/trace_shapes.py [--calls 20000] [--keep FOLDER]
"""

import argparse
import itertools
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Shape = tuple[int, ...]
Call = tuple[str, list[Shape | str | None], str]
"""An operator, its arguments as shapes or recorded values, and its kernel."""

FEW_SHAPES = 100
FORMS = {"report": [], "--json": ["--json"]}
PRODUCT = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_execute_kernel__5x_cublas"
CONVOLUTION = "sm90_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc_tilesize128x128x64_kernel__5x_cudnn"
ATTENTION = "void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64, 128, 128, 4, cutlass::bfloat16_t>>()"
# Longer than any floor here, so that no call is a violation.
KERNEL_MICROSECONDS = 20_000


def native(kernel: str, functor: str) -> str:
    """About as long as PyTorch's names, which a report repeats for each operator."""
    parts = f"at::native::{functor}<c10::BFloat16>, std::array<char*, 3ul>"
    return f"void at::native::{kernel}<4, {parts} >(int, {parts})"


def layer(batch: int, tokens: int, width: int, image: Shape) -> Iterator[Call]:
    """A transformer's block and a convolutional one, as in a model whose inputs vary in size."""
    rows, hidden, heads = batch * tokens, (batch, tokens, width), (batch, width // 64, tokens, 64)
    wide, channels = (batch, tokens, 4 * width), image[1]
    yield "native_layer_norm", [hidden, f"[{width}]", (width,), (width,), "1e-05"], native("layer_norm_kernel", "Norm")
    yield "addmm", [(3 * width,), (rows, width), (width, 3 * width), "1", "1"], PRODUCT
    yield "_scaled_dot_product_flash_attention", [heads, heads, heads, "0.", "True", "False", "0.125"], ATTENTION
    yield "mm", [(rows, width), (width, 4 * width)], PRODUCT
    yield "bmm", [hidden, (batch, width, tokens)], PRODUCT
    yield "_softmax", [(batch, tokens, tokens), "-1", "False"], native("softmax_warp_forward", "Softmax")
    yield "mean", [hidden, "[-1]", "True", None], native("reduce_kernel", "MeanOps")
    geometry = ["[1, 1]", "[1, 1]", "[1, 1]", "False", "[0, 0]", "1"]
    yield "convolution", [image, (2 * channels, channels, 3, 3), None, *geometry], CONVOLUTION
    statistics = [(channels,)] * 4
    yield "native_batch_norm", [image, *statistics, "False", "0.1", "1e-05"], native("batch_norm_kernel", "Norm")
    pointwise: dict[str, list[Shape | str | None]] = {
        "add": [hidden, hidden, "1"],
        "mul": [hidden, (width,)],
        "gelu": [wide, None],
        "silu": [wide],
        "relu": [image],
        "copy_": [heads, heads, "False"],
    }
    for name, arguments in pointwise.items():
        yield name, arguments, native("vectorized_elementwise_kernel", f"CUDAFunctor_{name}")


def distinct_calls() -> Iterator[Call]:
    chance, seen = random.Random(0), set()
    while True:
        batch, width = chance.randint(1, 16), chance.choice([512, 768, 1024, 2048, 4096])
        image = (batch, chance.choice([32, 64, 128, 256]), chance.randint(14, 224), chance.randint(14, 224))
        for call in layer(batch, chance.randint(16, 4096), width, image):
            if (key := repr(call)) not in seen:
                seen.add(key)
                yield call


def recorded(arguments: list[Shape | str | None]) -> dict[str, Any]:
    def type_of(each: Shape | str | None) -> str:
        return "c10::BFloat16" if isinstance(each, tuple) else "Scalar" + "List" * (each[0] == "[") if each else ""

    shapes = [each if isinstance(each, tuple) else () for each in arguments]
    return {
        "Concrete Inputs": [each if isinstance(each, str) else "" for each in arguments],
        "Input type": [type_of(each) for each in arguments],
        "Input Strides": [[math.prod(shape[axis + 1 :]) for axis in range(len(shape))] for shape in shapes],
        "Input Dims": shapes,
    }


def events(calls: Iterator[Call]) -> Iterator[dict[str, Any]]:
    for number, (name, arguments, kernel) in enumerate(calls, 1):
        start, host = number * (KERNEL_MICROSECONDS + 30), {"ph": "X", "pid": 1, "tid": 1}
        link = {"correlation": number}
        yield host | {"cat": "cpu_op", "name": f"aten::{name}", "ts": start, "dur": 20, "args": recorded(arguments)}
        yield host | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": start + 5, "dur": 5, "args": link}
        times = {"ts": start + 12, "dur": KERNEL_MICROSECONDS, "args": link | {"device": 0, "stream": 7}}
        yield {"ph": "X", "pid": 0, "tid": 7, "cat": "kernel", "name": kernel} | times


def write_trace(path: Path, calls: int, shapes: int) -> None:
    """Event by event, since a child's peak memory starts from its parent's."""
    distinct = itertools.islice(distinct_calls(), shapes)
    with path.open("w") as file:
        file.write('{"traceEvents": [')
        for number, event in enumerate(events(itertools.islice(itertools.cycle(distinct), calls))):
            file.write(",\n" * bool(number) + json.dumps(event))
        file.write("]}")


def measure(path: Path, options: list[str]) -> tuple[float, float]:
    """Megabytes and CPU seconds of the whole process. Its output is kept beside the trace."""
    command = [sys.executable, "-m", "solbound", "trace", str(path), "--hw", "h100-sxm", *options]
    with path.with_suffix(".out").open("wb") as output, subprocess.Popen(command, stdout=output) as child:
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--keep", type=Path, help="write the traces to this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = {each: Path(options.keep or folder, f"{each}_shapes.json") for each in (FEW_SHAPES, options.calls)}
        for shapes, path in paths.items():
            write_trace(path, options.calls, shapes)
        print(f"{options.calls:,} calls\n\n| Output | Shapes | Peak memory | Ratio | CPU time | Ratio |")
        print("|---|--:|--:|--:|--:|--:|")
        for form, flags in FORMS.items():
            figures = {shapes: measure(path, flags) for shapes, path in paths.items()}
            least_memory, least_time = figures[FEW_SHAPES]
            for shapes, (memory, time) in figures.items():
                print(
                    f"| {form} | {shapes:,} | {memory:.0f} MB | {memory / least_memory:.1f} "
                    f"| {time:.2f} s | {time / least_time:.1f} |",
                    flush=True,
                )
        for shapes, path in paths.items():
            operators = json.loads(path.with_suffix(".out").read_bytes())["operators"]
            assert sum(each["no_bound"] is None for each in operators) == shapes, "each shape must get a bound"


if __name__ == "__main__":
    main()
