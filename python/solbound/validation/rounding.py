"""The one judge of whether rounding explains a difference between Loop IR's result and its source's.

Captured IR comes from lowerings that have their own tests, and may be a deep model in which errors add up, so
`compare_captured` holds each tensor to its type's tolerance. Written IR may be wrong in one term of a sum, so
`compare_written` holds each element to a few rounding errors. Past that, both ask how sensitive the result is.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from solbound.validation.result import Check

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]
Key = TypeVar("Key")


class Float(NamedTuple):
    size: int
    """In bytes."""
    tolerance: float
    """What a whole program may be off by, relative to its result."""
    rounding: float
    """What one operator may be off by. Narrow types compute wide and round once; the others gather errors."""
    perturbation: float
    """A relative change that alters the last bits of any value."""
    least: float = 0.0
    """The step between its smallest numbers."""


FLOATS = {
    "f4": Float(1, 0.25, 2**-2, 2**-1, 2**-1),
    "f8e5m2": Float(1, 0.25, 2**-3, 2**-2, 2**-16),
    "f8e4m3": Float(1, 0.25, 2**-4, 2**-3, 2**-9),
    "bf16": Float(2, 5e-2, 2**-8, 2**-7, 2**-126),
    "f16": Float(2, 5e-2, 2**-11, 2**-10, 2**-24),
    "f32": Float(4, 1e-3, 2**-20, 2**-20, 2**-126),
    "f64": Float(8, 1e-7, 2**-33, 2**-49),
}
_NOISE = 1e-3
"""A tensor below this share of the largest, such as a gradient that cancels, is held to that size's tolerance."""
_CHUNK = 2**20
_LEAST_SLICE = 8


class Pair(NamedTuple):
    name: str
    got: Values
    """From the IR, flat."""
    wanted: Values
    """From the source. A complex tensor has a last axis for its two parts."""
    dtype: str


def _distance(got: Values, wanted: Values) -> Values:
    """Infinite where only one is NaN."""
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.where(same, 0, np.nan_to_num(np.abs(got - wanted), nan=np.inf, posinf=np.inf))


def _magnitudes(values: Values) -> Values:
    return np.where(np.isfinite(values), np.abs(values), 0)


def _root_mean_square(values: Values) -> float:
    finite = values[np.isfinite(values)]
    return float(np.linalg.norm(finite) / np.sqrt(max(finite.size, 1)))


def typical_size(values: Values) -> float:
    """Unlike a mean, a few huge elements do not raise it."""
    magnitudes = _magnitudes(values)
    return float(np.quantile(magnitudes[magnitudes > 0], 0.75)) if magnitudes.any() else 0.0


def _local_scale(magnitudes: Values) -> Values:
    """For each element, the size of the smallest row, column or plane that it is in."""
    scale = np.full(magnitudes.shape, typical_size(magnitudes))
    for axis, extent in enumerate(magnitudes.shape):
        if magnitudes.size >= _LEAST_SLICE * extent > 0:
            others = tuple(each for each in range(magnitudes.ndim) if each != axis)
            largest = magnitudes.max(axis=others, keepdims=True)
            scale = np.minimum(scale, np.where(largest > 0, largest, np.inf))
    return scale


def sensitivity(
    run: Callable[[Mapping[Key, Values]], Iterable[Values]],
    inputs: Mapping[Key, Values],
    results: Sequence[Values],
    changes: Mapping[Key, float],
    trials: int,
) -> list[Values]:
    """How far each element of `results` moves when some inputs move up or down by their relative `changes`."""
    moves: list[Values] = [np.zeros(each.shape) for each in results]
    for seed in range(trials):
        random, perturbed = np.random.default_rng(seed), dict(inputs)
        for key, change in changes.items():
            perturbed[key] = inputs[key] * (1 + change * random.choice((-1, 1), inputs[key].shape))
        for move, before, after in zip(moves, results, run(perturbed), strict=True):
            np.maximum(move, _magnitudes(after - before), out=move)
    return moves


def _within_tolerance(pair: Pair, tolerance: float, scale: float) -> Check:
    name, got, wanted, dtype = pair
    if got.size != wanted.size:
        return Check(name, False, f"the IR gives {got.size} elements, the source {wanted.size}")
    flat = wanted.reshape(-1)
    if flat.size > 1 and np.isnan(flat).all():
        return Check(name, False, "the source gives only NaN, which checks nothing")
    worst, place = 0.0, 0
    for start in range(0, flat.size, _CHUNK):
        ours, theirs = got[start : start + _CHUNK], flat[start : start + _CHUNK]
        errors = np.nan_to_num(_distance(ours, theirs) / (_magnitudes(theirs) + scale), posinf=1e300)
        if errors.max() > worst:
            worst, place = float(errors.max()), start + int(errors.argmax())
    if worst <= (tolerance if dtype in FLOATS else 0):
        return Check(name, True, f"{flat.size} elements agree", worst)
    position = [int(each) for each in np.unravel_index(place, wanted.shape)]
    return Check(name, False, f"at {position} the IR gives {got[place]:.7g}, the source {flat[place]:.7g}", worst)


def compare_captured(
    run: Callable[[Mapping[int, Values]], Sequence[Pair]],
    inputs: Mapping[int, Values],
    input_types: Mapping[int, str],
    types: Iterable[str],
) -> list[Check]:
    """`run` executes the IR, and pairs its results with the source's. `types` are all those that the program uses.

    A failure is marked `is_rounding` if the two sides differ by little more than the IR does from itself.
    """
    pairs = run(inputs)
    tolerance = max(FLOATS[each].tolerance for each in ("f64", *types) if each in FLOATS)
    sized = [(pair, _root_mean_square(pair.wanted)) for pair in pairs]
    largest = max((size for pair, size in sized if pair.dtype in FLOATS), default=0)
    with np.errstate(all="ignore"):
        checks = [_within_tolerance(pair, tolerance, max(size, _NOISE * largest) or _NOISE) for pair, size in sized]
        if all(check.passed for check in checks):
            return checks
        changes = {key: FLOATS[dtype].perturbation for key, dtype in input_types.items() if dtype in FLOATS}
        results = [pair.got for pair in pairs]
        moves = sensitivity(lambda given: (pair.got for pair in run(given)), inputs, results, changes, trials=1)
        for at, (check, (_, got, wanted, _), move) in enumerate(zip(checks, pairs, moves, strict=True)):
            if not check.passed and got.size == wanted.size and np.abs(got - wanted.ravel()).max() <= 10 * move.max():
                detail = f"{check.detail}, but rounding alone moves it that far"
                checks[at] = replace(check, is_rounding=True, detail=detail)
    return checks


class Differences(NamedTuple):
    wrong: Mask
    """Rounding does not explain these."""
    too_narrow: Mask
    """These are far off in the types that the program states."""
    loose: Mask
    """These would be wrong without the allowance for the program's own sensitivity."""
    largest: float
    """Relative to the element plus the typical size of its tensor."""


def compare_written(
    wanted: Values,
    as_typed: Values,
    in_double: Values,
    *,
    dtype: str,
    working: str,
    input_size: float,
    moves: Callable[[], Values],
) -> Differences:
    """Holds a result against the source's, from runs of the program in its own types and in double precision.

    `working` is the type that the source computes in, and `moves` gives the result's `sensitivity`. Terms that cancel,
    as in x * (1 + tanh(x)), leave an error of the typical `input_size` in a far smaller result.
    """
    typed_error = _distance(as_typed, wanted)
    error = np.minimum(typed_error, _distance(in_double, wanted))
    if dtype not in FLOATS:
        return Differences(error > 0, np.zeros(error.shape, bool), error > 0, 0.0)
    own, computed = FLOATS[dtype], FLOATS[working]
    magnitudes, scale = _magnitudes(wanted), typical_size(wanted)
    last_place = 2 * own.rounding * magnitudes + max(own.least, computed.least)
    allowed = last_place + computed.rounding * (magnitudes + 2 * scale + input_size)
    if (typed_error > allowed).any():
        allowed = allowed + 1.5 * moves()
    loose = error > last_place + computed.tolerance * (magnitudes + _local_scale(magnitudes))
    largest = float(np.nan_to_num(error / (magnitudes + scale)).max(initial=0))
    return Differences(error > allowed, typed_error > 4 * allowed, loose, largest)


def with_ties_settled(got: Values, wanted: Values) -> Values:
    """Of a quantised tensor. A value half way between two steps may go to either, so a few may be one step off."""
    is_near = np.abs(got - wanted.ravel()) == 1
    return np.where(is_near & (is_near.sum() <= 1 + got.size / 100), wanted.ravel(), got)


def is_repeated(first: Values, second: Values) -> bool:
    """Whether two runs of one source agree. Threads may add in any order, so the last bits are free."""
    return np.allclose(first, second, 1e-5, 1e-6 * _magnitudes(first).max(initial=0), equal_nan=True)
