"""Fits this machine's terms for estimates to the times of a few of PyTorch's kernels."""

import math
import statistics
import timeit
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from solbound import _core
from solbound.hardware import Device, load_device, written_term
from solbound.runs.measure.calibration_roofs import Findings
from solbound.support import progress
from solbound.workload import load

_LENDER = "a100-80gb"
"""Each search starts from its terms, and those that are not measured stay as they are."""
_OF_EXPERT_KERNELS = ("expert_time", "expert_share", "unpack_share")
_STEPS = (4, 2, 1.4, 1.2, 1.1, 1.05)
_ROUNDS = 2
_STARTS = {"spread": 1.3, "other_spread": 1.5, "scan_share": 1, "factorisation_share": 0.5}


class _Probe(NamedTuple):
    terms: tuple[str, ...]
    """Those that it is fitted by."""
    function: Callable[..., Any]
    shapes: list[tuple[int, ...]]
    is_half: bool = False


class _Timed(NamedTuple):
    terms: tuple[str, ...]
    kernels: _core.WorkloadKernels
    seconds: float


def _probes(is_processor: bool) -> Iterator[_Probe]:
    import torch
    from torch.nn import functional

    batch, side = (4, 1) if is_processor else (128, 8)
    least = "kernel_time" if is_processor else "launch_time"
    images = [(batch, 64, 56, 56), (batch, 128, 28, 28), (batch, 256, 14, 14)]
    yield from (_Probe((least,), each, [(8, 8)] * 2) for each in (torch.add, functional.linear))
    yield _Probe((least,), functional.conv2d, [(1, 4, 4, 4), (4, 4, 1, 1)])
    for shape in (*images, (4 * batch, 64, 112, 112)):
        streams = ("bandwidth_share", "tile_intensity") if is_processor else ("bandwidth_share",)
        yield _Probe(streams, torch.add, [shape] * 2)
        yield _Probe(streams, functional.silu, [shape])
    rows = (batch * 256, 512)
    yield _Probe(("reduction_share",), partial(functional.layer_norm, normalized_shape=(512,)), [rows])
    yield _Probe(("reduction_share",), partial(torch.softmax, dim=-1), [rows])
    yield _Probe(("reduction_share",), partial(torch.mean, dim=(2, 3)), [images[0]])
    yield from (_Probe(("scan_share",), partial(torch.cumsum, dim=axis), [rows]) for axis in (0, 1))
    yield _Probe(("factorisation_share",), lambda matrix: torch.linalg.inv_ex(matrix).inverse, [(640 * side,) * 2])
    for m, n, k in ((512, 512, 512), (800, 1536, 384), (200, 256, 1024)):
        yield _Probe(("vector_share",), functional.linear, [(m * side, k * side), (n * side, k * side)])
    yield _Probe(("product_share",), functional.linear, [(256 * side**2, 512 * side), (512 * side,) * 2], True)
    attention = functional.scaled_dot_product_attention
    yield _Probe(("attention_share",), attention, [(batch, 8, 256, 64)] * 3, not is_processor)
    for image in images:
        channels, dense = image[1], ("convolution_share", "layout_passes")
        yield _Probe(
            dense, partial(functional.conv2d, padding=1), [image, (channels, channels, 3, 3)], not is_processor
        )
        yield _Probe(dense, functional.conv2d, [image, (4 * channels, channels, 1, 1)], not is_processor)
        depthwise = partial(functional.conv2d, padding=1, groups=channels)
        yield _Probe(("depthwise_share",), depthwise, [image, (channels, 1, 3, 3)], not is_processor)


def _usual_seconds(call: Callable[[], object], wait: Callable[[], object], seconds: float) -> float:
    """The median over batches of calls, which a GPU may queue."""

    def batch(count: int) -> float:
        return timeit.timeit(lambda: ([call() is None for _ in range(count)], wait()), number=1) / count

    once = min(batch(1), batch(1))
    return statistics.median(batch(max(int(seconds / 5 / once), 1)) for _ in range(5))


@progress.stage("timing PyTorch's kernels", timed=True)
def _timed(device: str, seconds: float) -> list[_Timed]:
    import torch

    from solbound.runs.measure.torch_devices import tf32

    probes, found = list(_probes(device == "cpu")), []
    half: torch.dtype = torch.bfloat16 if device == "cpu" else torch.float16
    for terms, function, shapes, is_half in probes:
        # A device may lack a type or the memory, and then the term keeps its first value.
        with suppress(RuntimeError), torch.no_grad(), tf32(False, False):
            inputs = tuple(
                torch.randn(each, device=device, dtype=half if is_half else torch.float32) for each in shapes
            )
            taken = _usual_seconds(
                partial(function, *inputs), getattr(torch, device).synchronize, seconds / len(probes)
            )
            shapes_alone = tuple(each.to("meta") for each in inputs)
            found.append(_Timed(terms, _core.WorkloadKernels(load(_wrapped(function), shapes_alone)._core), taken))
    return found


def _wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: function(*inputs)


def _fitted(roofs: dict[str, Any], terms: dict[str, float], timed: list[_Timed]) -> dict[str, float]:
    """One term at a time, by ever smaller steps."""

    def misfit(name: str, value: float) -> float:
        own = [each for each in timed if name in each.terms]
        stated = {key: written_term(key, each) for key, each in (terms | {name: value}).items()}
        device = Device(roofs | {"estimate": stated})._core
        estimated = _core.estimated_seconds([each.kernels for each in own], device, "ieee")[::6]
        return sum(math.log(likely / each.seconds) ** 2 for likely, each in zip(estimated, own, strict=True))

    names = list(dict.fromkeys(name for each in timed for name in each.terms))
    for name in names * _ROUNDS:
        least, most = (1e-4, 1) if name.endswith("_share") else (1e-9, 1) if name.endswith("_time") else (1, 1e4)
        for step in _STEPS:
            tried = (min(max(terms[name] * factor, least), most) for factor in (1, step, 1 / step))
            terms[name] = min(tried, key=partial(misfit, name))
    return {name: terms[name] for name in names}


def fit_estimates(found: Findings, roofs: dict[str, Any], device: str, seconds: float) -> None:
    """`roofs` is the device file so far."""
    lender = load_device(_LENDER).to_dict()["figures"]
    terms = {
        key.removeprefix("estimate."): each["value"] for key, each in lender.items() if key.startswith("estimate.")
    }
    terms |= _STARTS
    if device == "cpu":
        terms = {name: value for name, value in terms.items() if name not in _OF_EXPERT_KERNELS}
        # A processor launches nothing, and has no tiles to wait for.
        terms |= {"launch_time": 1e-9, "attention_tile_time": 1e-9, "tile_intensity": 2}
    fitted = _fitted(roofs, terms, _timed(device, seconds))
    for name, value in terms.items():
        found.state(f"estimate.{name}", written_term(name, value), "fitted" if name in fitted else "unsourced")
