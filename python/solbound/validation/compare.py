"""Whether what the IR gives agrees with a tensor from the source."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from solbound.validation.result import Check

Values = NDArray[np.float64]
TOLERANCES = {8: 1e-7, 4: 1e-3, 2: 5e-2, 1: 0.25}
"""By the bytes of the narrowest floating type in the program."""
_NOISE = 1e-3
"""A tensor below this share of the largest, such as a gradient that cancels, is held to that size's tolerance."""
_CHUNK = 2**20


class Pair(NamedTuple):
    name: str
    got: Values
    """From the IR, flat."""
    wanted: Values
    """From the source. A complex tensor has a last axis for its two parts."""
    is_exact: bool
    """Of a whole-number or boolean type."""


def _root_mean_square(values: Values) -> float:
    finite = values[np.isfinite(values)]
    return float(np.linalg.norm(finite) / np.sqrt(max(finite.size, 1)))


def _compare(pair: Pair, tolerance: float, scale: float) -> Check:
    name, got, wanted, is_exact = pair
    if got.size != wanted.size:
        return Check(name, False, f"the IR gives {got.size} elements, the source {wanted.size}")
    flat = wanted.reshape(-1)
    if flat.size > 1 and np.isnan(flat).all():
        return Check(name, False, "the source gives only NaN, which checks nothing")
    worst, place = 0.0, 0
    for start in range(0, flat.size, _CHUNK):
        ours, theirs = got[start : start + _CHUNK], flat[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.abs(ours - theirs) / (np.abs(theirs) + scale), nan=1e300, posinf=1e300)
        errors[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
        if errors.max() > worst:
            worst, place = float(errors.max()), start + int(errors.argmax())
    if worst <= (0 if is_exact else tolerance):
        return Check(name, True, f"{flat.size} elements agree", worst)
    position = [int(each) for each in np.unravel_index(place, wanted.shape)]
    return Check(name, False, f"at {position} the IR gives {got[place]:.7g}, the source {flat[place]:.7g}", worst)


def compare(pairs: Sequence[Pair], float_bytes: Iterable[int]) -> list[Check]:
    """`float_bytes` are the sizes of all the floating types that the program uses."""
    tolerance = TOLERANCES[min(float_bytes, default=8)]
    sized = [(pair, _root_mean_square(pair.wanted)) for pair in pairs]
    largest = max((size for pair, size in sized if not pair.is_exact), default=0)
    return [_compare(pair, tolerance, max(size, _NOISE * largest) or _NOISE) for pair, size in sized]


def nudged(values: Values, epsilon: float) -> Values:
    """The values with other last bits, in a floating type of that precision."""
    # Wide types gather rounding errors inside each operator too. Narrow ones compute wide and round once.
    step = epsilon * (8 if epsilon < 1e-6 else 1)
    factors: Values = 1 + step * np.random.default_rng(0).choice((-1, 1), values.shape)
    return values * factors


def excuse_rounding(check: Check, pair: Pair, from_nudged: Values) -> Check:
    """Marks a failure where the two sides differ by little more than the IR does from itself on nudged inputs."""
    if check.passed or pair.got.size != pair.wanted.size:
        return check
    with np.errstate(all="ignore"):
        if not np.abs(pair.got - pair.wanted.reshape(-1)).max() <= 10 * np.abs(pair.got - from_nudged).max():
            return check
    return replace(check, is_rounding=True, detail=f"{check.detail}, but rounding alone moves it that far")
