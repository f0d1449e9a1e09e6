"""The best that NumPy's and PyTorch's matrix products and copies reach. This is all that is measured of a GPU."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from solbound.errors import InputError, require
from solbound.runs.measure.calibration_roofs import Findings
from solbound.support import machine, progress
from solbound.support.formats import binary

if TYPE_CHECKING:
    import torch

_SIZES = (256, 512, 1024, 2048, 4096, 8192, 16384)
_TYPES = {
    "fp64": "float64",
    "fp32": "float32",
    "tf32": "float32",
    "bf16": "bfloat16",
    "fp16": "float16",
    "fp8": "float8_e4m3fn",
    "int8": "int8",
}
# Calls are queued for this long before each wait, so that the cost of waiting is small beside them.
_BATCH_SECONDS = 5e-3
# An SM has 256 KiB of registers, and at most as much again of both shared and tensor memory.
_BYTES_IN_CORE = 768 * 2**10

Call = Callable[[], object]


@progress.stage("timing a library's kernels", timed=True)
def best_seconds(call: Call, seconds: float, wait: Call = lambda: None) -> float:
    """The least time of a call, over batches of calls."""
    call()
    wait()
    best, count, deadline = math.inf, 1, time.perf_counter() + seconds
    while best == math.inf or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        best = min(best, (time.perf_counter() - start) / count)
        count = math.ceil(min(_BATCH_SECONDS, seconds) / best)
    return best


def best_product(product: Callable[[int], Call], seconds: float, wait: Call, largest: int = _SIZES[-1]) -> float:
    """Operations a second, over square products that grow for as long as they fit in the time."""
    best = 0.0
    for size in (each for each in _SIZES if each <= largest):
        taken = best_seconds(product(size), seconds / len(_SIZES), wait)
        best = max(best, 2 * size**3 / taken)
        # The next is eight times the work, and runs at least twice.
        if 16 * taken > seconds:
            break
    return best


def offer_numpy_products(found: Findings, seconds: float) -> None:
    import numpy as np

    def product(name: str, size: int) -> Call:
        a, b, out = np.ones((3, size, size), _TYPES[name])
        return partial(np.matmul, a, b, out=out)

    for name in ("fp64", "fp32"):
        rate = best_product(partial(product, name), seconds / 2, lambda: None, 4096)
        found.offer(f"peak.matrix.{name}", rate, f"NumPy's matrix product in {name}")


def _torch_product(name: str, device: str, size: int) -> Call:
    """Of constants, which draw less power than random values and so allow the higher clock."""
    import torch

    from solbound.runs.measure.torch_devices import fp8_type

    dtype = fp8_type(torch.device(device)) if name == "fp8" else getattr(torch, _TYPES[name])
    a, b = (torch.ones(size, size, device=device).to(dtype) for _ in range(2))
    if name == "int8":
        return partial(torch._int_mm, a, b.T)
    if name == "fp8":
        one = torch.ones((), device=device)
        return partial(torch._scaled_mm, a, b.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
    return partial(torch.mm, a, b.T, out=torch.empty_like(a))


@contextmanager
def _cuda_precision(name: str) -> Iterator[None]:
    """TF32 only where it is measured, and sums in fp16, which double the rate of GeForce cards."""
    import torch

    from solbound.runs.measure.torch_devices import tf32

    settings: Any = torch.backends.cuda.matmul
    before, settings.allow_fp16_accumulation = settings.allow_fp16_accumulation, True
    try:
        with tf32(name == "tf32", False):
            yield
    finally:
        settings.allow_fp16_accumulation = before


def _waiter(device: str) -> Call:
    import torch

    wait: Call = getattr(torch, device).synchronize
    return wait


def offer_torch_products(found: Findings, device: str, seconds: float, largest: int = 4096) -> dict[str, str]:
    """Returns the types that have no product, with PyTorch's reason."""
    names = [name for name in _TYPES if device == "cuda" or name not in ("tf32", "fp8")]
    missing = {}
    for name in names:
        try:
            with _cuda_precision(name):
                product = partial(_torch_product, name, device)
                rate = best_product(product, seconds / len(names), _waiter(device), largest)
            found.offer(f"peak.matrix.{name}", rate, f"PyTorch's matrix product in {name}")
        except (RuntimeError, TypeError, ValueError) as error:
            missing[name] = str(error).partition("\n")[0]
    return missing


def offer_torch_copies(found: Findings, device: str, size: int, seconds: float) -> None:
    import torch

    a, b = torch.ones(2, size // 8, dtype=torch.float32, device=device)
    passes: dict[str, tuple[Call, int]] = {
        "copy": (partial(b.copy_, a), 2),
        "fill": (partial(b.fill_, 1), 1),
        "sum": (a.sum, 1),
        "update in place": (a.neg_, 2),
    }
    for name, (call, times) in passes.items():
        rate = times * a.nbytes / best_seconds(call, seconds / len(passes), _waiter(device))
        found.offer("memory.bandwidth", rate, f"PyTorch's {name}, over {binary(a.nbytes)}")


def measure_with_torch(found: Findings, device: str, spare_bytes: int, seconds: float) -> None:
    # Three matrices of doubles take at most half of what is free.
    missing = offer_torch_products(found, device, 0.7 * seconds, math.isqrt(spare_bytes // 48))
    if not found.roofs:
        reason = next(iter(missing.values()), "too little memory is free")
        raise InputError(f"PyTorch ran no matrix product on {device}: {reason}")
    offer_torch_copies(found, device, min(spare_bytes // 2, 4 * 2**30), 0.2 * seconds)
    found.raise_narrow_types()
    found.warnings += [f"{name} was not measured: {reason}" for name, reason in missing.items()]


def _state_cuda_capacities(found: Findings, card: "torch._C._CudaDeviceProperties", is_amd: bool) -> None:
    found.state("memory.capacity", f"{card.total_memory >> 20} MiB", "device")
    found.state("cores", card.multi_processor_count, "device")
    if is_amd:
        found.warnings.append(
            "PyTorch does not report AMD's last cache level. No on-chip capacity is stated and the hard floor counts "
            "no traffic; give the capacity with --on-chip"
        )
        return
    found.state("on_chip.l2", f"{card.L2_cache_size >> 10} KiB", "device")
    inside = card.multi_processor_count * _BYTES_IN_CORE
    found.state("on_chip.l1", f"{inside >> 10} KiB", "derived", "At most, with registers and tensor memory.")


def measure_gpu(device: str, seconds: float) -> Findings:
    require("torch", "calibrating a GPU", "torch")
    with progress.stage("importing PyTorch"):
        import torch

    from solbound.runs.measure.torch_devices import free_bytes

    if not getattr(torch, device).is_available():
        raise InputError(f"PyTorch finds no {device} device here; --device cpu measures the processor")
    if device == "mps":
        found = Findings(f"The GPU of {machine.processor_name()}")
        measure_with_torch(found, device, torch.mps.recommended_max_memory() // 2, seconds)
        found.state("memory.capacity", f"{machine.memory_bytes() >> 20} MiB", "device")
        return found
    card = torch.cuda.get_device_properties(torch.cuda.current_device())
    found = Findings(card.name)
    measure_with_torch(found, device, free_bytes(torch.device(device)), seconds)
    _state_cuda_capacities(found, card, torch.version.hip is not None)
    torch.cuda.empty_cache()
    return found
