"""Whether what the IR gives agrees with a tensor from the source."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from solbound.validation.result import Check

Values = NDArray[np.float64]
_TOLERANCES = {8: 1e-7, 4: 1e-3, 2: 5e-2, 1: 0.25}
"""By the bytes of the narrowest floating type in the program."""
_NOISE = 1e-3
"""A tensor below this share of the largest, such as a gradient that cancels, is held to that size's tolerance."""
_CHUNK = 2**20


def as_values(tensor: torch.Tensor) -> Values:
    tensor = tensor.detach().cpu()
    # A conjugate view is only a flag on the same memory, and the memory is what the IR computes.
    tensor = tensor.conj() if tensor.is_conj() else tensor
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.to(torch.float64, memory_format=torch.contiguous_format, copy=True).numpy()


def _root_mean_square(values: Values) -> float:
    finite = values[np.isfinite(values)]
    return float(np.linalg.norm(finite) / np.sqrt(max(finite.size, 1)))


def _is_exact(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def _compare(name: str, got: Values, expected: torch.Tensor, tolerance: float, least_scale: float) -> Check:
    wanted = as_values(expected)
    if got.size != wanted.size:
        return Check(name, False, f"the IR gives {got.size} elements, the source {wanted.size}")
    flat = wanted.reshape(-1)
    if flat.size > 1 and np.isnan(flat).all():
        return Check(name, False, "the source gives only NaN, which checks nothing")
    scale = max(_root_mean_square(flat), least_scale) or _NOISE
    worst, place = 0.0, 0
    for start in range(0, flat.size, _CHUNK):
        ours, theirs = got[start : start + _CHUNK], flat[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.abs(ours - theirs) / (np.abs(theirs) + scale), nan=1e300, posinf=1e300)
        errors[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
        if errors.max() > worst:
            worst, place = float(errors.max()), start + int(errors.argmax())
    if worst <= (0 if _is_exact(expected) else tolerance):
        return Check(name, True, f"{flat.size} elements agree", worst)
    position = [int(each) for each in np.unravel_index(place, wanted.shape)]
    return Check(name, False, f"at {position} the IR gives {got[place]:.7g}, the source {flat[place]:.7g}", worst)


def compare(pairs: list[tuple[str, Values, torch.Tensor]], types: Iterable[torch.dtype]) -> list[Check]:
    """Each pair is a name, the IR's values and the source's tensor. `types` are all that the program uses."""
    tolerance = _TOLERANCES[
        min((each.to_real().itemsize for each in types if each.to_real().is_floating_point), default=8)
    ]
    largest = max((_root_mean_square(as_values(tensor)) for _, _, tensor in pairs if not _is_exact(tensor)), default=0)
    return [_compare(name, got, tensor, tolerance, _NOISE * largest) for name, got, tensor in pairs]


def is_rounding(got: Values, nudged: Values, expected: torch.Tensor) -> bool:
    """Whether the two sides differ by little more than `nudged`, from inputs with other last bits, does."""
    wanted = as_values(expected).reshape(-1)
    with np.errstate(all="ignore"):
        return got.size == wanted.size and bool(np.abs(got - wanted).max() <= 10 * np.abs(got - nudged).max())
