"""Runs a program on a reference's samples, and decides whether rounding explains the differences."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from solbound import _core
from solbound.errors import InputError
from solbound.translation.checking.operands import Binding, at_sizes
from solbound.translation.checking.verdict import FaultError
from solbound.translation.reference import Sample, Signature
from solbound.validation.compare import TOLERANCES, Values
from solbound.validation.result import Check


class Float(NamedTuple):
    size: int
    """In bytes."""
    rounding: float
    """What one operator may be off by. Narrow types compute wide and round once; the others gather errors."""
    least: float = 0.0
    """The step between its smallest numbers."""


FLOATS = {
    "f4": Float(1, 2**-2, 2**-1),
    "f8e5m2": Float(1, 2**-3, 2**-16),
    "f8e4m3": Float(1, 2**-4, 2**-9),
    "bf16": Float(2, 2**-8, 2**-126),
    "f16": Float(2, 2**-11, 2**-24),
    "f32": Float(4, 2**-20, 2**-126),
    "f64": Float(8, 2**-33),
}
_NUDGES = 8
_LEAST_SLICE = 8


def working_type(signature: Signature) -> str:
    """The narrowest type that the source can be taken to compute in."""
    used = {operand.dtype for operand in signature.operands}
    return next((name for name, each in FLOATS.items() if each.size > 1 and name in used), "f32")


def _run(program: _core.Program, binding: Binding, given: Mapping[str, Values]) -> dict[str, Values]:
    tensors = program.outline().tensors
    feeds = {tensors[binding.rows[name]].tensor: np.ascontiguousarray(values) for name, values in given.items()}
    outputs, states = program.execute(feeds)
    order = [row for role in ("output", "return") for row, each in enumerate(tensors) if each.role == role]
    results = {}
    for name, row in binding.rows.items():
        if row in order or row in states:
            results[name] = (outputs[order.index(row)] if row in order else states[row]).reshape(tensors[row].shape)
    return results


def _distance(got: Values, wanted: Values) -> Values:
    """Infinite where only one is NaN."""
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    return np.where(same, 0, np.nan_to_num(np.abs(got - wanted), nan=np.inf, posinf=np.inf))


def _magnitudes(values: Values) -> Values:
    return np.where(np.isfinite(values), np.abs(values), 0)


def _typical(magnitudes: Values) -> float:
    """Unlike a mean, a few huge elements do not raise it."""
    return float(np.quantile(magnitudes[magnitudes > 0], 0.75)) if magnitudes.any() else 0.0


def _local_scale(magnitudes: Values) -> Values:
    """For each element, the size of the smallest row, column or plane that it is in."""
    scale = np.full(magnitudes.shape, _typical(magnitudes))
    for axis, extent in enumerate(magnitudes.shape):
        if magnitudes.size >= _LEAST_SLICE * extent > 0:
            others = tuple(each for each in range(magnitudes.ndim) if each != axis)
            largest = magnitudes.max(axis=others, keepdims=True)
            scale = np.minimum(scale, np.where(largest > 0, largest, np.inf))
    return scale


class _Comparison:
    """Of the program and the source, on one sample."""

    def __init__(self, binding: Binding, sample: Sample) -> None:
        self.binding, self.sample = binding, sample
        self.types = {operand.name: operand.dtype for operand in binding.signature.operands}
        self.working = FLOATS[working_type(binding.signature)]
        self.given = {name: np.asarray(values, np.float64) for name, values in sample.given.items()}
        # Terms that cancel, as in x * (1 + tanh(x)), leave an error of the inputs' size in a far smaller result.
        floats = (values for name, values in self.given.items() if self.types[name] in FLOATS)
        self.given_scale = max((_typical(_magnitudes(values)) for values in floats), default=0.0)
        sized = binding.at(sample.sizes)
        # A quantised operand holds what the source's does.
        sized = sized.with_types({row: self.types[name] for name, row in binding.rows.items() if name in self.given})
        self.wide = sized.with_types({row.tensor: "f64" for row in sized.outline().tensors if row.dtype in FLOATS})
        try:
            self.written = _run(sized, binding, self.given)
        except InputError as error:
            raise FaultError("value", f"{at_sizes(sample.sizes)} {error}") from error
        self.exact = self._run_wide(self.given)
        self.spreads: dict[str, Values] = {}

    def _run_wide(self, given: Mapping[str, Values]) -> dict[str, Values]:
        try:
            return _run(self.wide, self.binding, given)
        except InputError:
            # Other rounding took a computed subscript out of range, so this run excuses nothing.
            return self.written

    def _spread(self, name: str) -> Values:
        """How far each element moves when the inputs move by a rounding error."""
        for seed in range(0 if self.spreads else _NUDGES):
            random, given = np.random.default_rng(seed), dict(self.given)
            for operand, values in given.items():
                if self.types[operand] in FLOATS:
                    given[operand] = values * (1 + self.working.rounding * random.choice((-1, 1), values.shape))
            for result, values in self._run_wide(given).items():
                moved = _magnitudes(values - self.exact[result])
                self.spreads[result] = np.maximum(self.spreads.get(result, 0), moved)
        return self.spreads[name]

    def _fault(self, name: str, wrong: NDArray[np.bool_], hint: str = "") -> FaultError:
        place = tuple(np.argwhere(wrong)[0])
        own = self.binding.program.outline().tensors[self.binding.rows[name]].name
        wanted = np.asarray(self.sample.results[name], np.float64).reshape(wrong.shape)
        return FaultError(
            "value",
            f"{at_sizes(self.sample.sizes)} {own}[{', '.join(map(str, place))}] is {self.written[name][place]:.8g}, "
            f"but the source gives {wanted[place]:.8g}; {np.count_nonzero(wrong)} of {wrong.size} differ{hint}",
        )

    def judge(self, name: str) -> tuple[float, FaultError | None]:
        """Raises on a difference that rounding does not explain.

        Returns the largest relative difference, and the fault that it would be if nothing were excused.
        """
        wanted = np.asarray(self.sample.results[name], np.float64).reshape(self.written[name].shape)
        as_written = _distance(self.written[name], wanted)
        error = np.minimum(as_written, _distance(self.exact[name], wanted))
        if (own := FLOATS.get(self.types[name])) is None:
            if error.any():
                raise self._fault(name, error > 0)
            return 0.0, None
        magnitudes = _magnitudes(wanted)
        scale = _typical(magnitudes)
        last_place = 2 * own.rounding * magnitudes + max(own.least, self.working.least)
        allowed = last_place + self.working.rounding * (magnitudes + 2 * scale + self.given_scale)
        if (as_written > allowed).any():
            allowed = allowed + 1.5 * self._spread(name)
        if (wrong := error > allowed).any():
            raise self._fault(name, wrong)
        if (wrong := as_written > 4 * allowed).any():
            raise self._fault(name, wrong, ", only because the type of a temp is too narrow")
        loose = error > last_place + TOLERANCES[self.working.size] * (magnitudes + _local_scale(magnitudes))
        largest = float(np.nan_to_num(error / (magnitudes + scale)).max(initial=0))
        return largest, self._fault(name, loose) if loose.any() else None


def _is_telling(results: Sequence[Values]) -> bool:
    values = np.concatenate([np.asarray(each, np.float64).reshape(-1) for each in results])
    finite = values[np.isfinite(values)]
    return finite.size > 0 and (finite.min() < finite.max() or (values.size == 1 and finite[0] != 0))


def refuse_untelling(samples: Sequence[Sample], signature: Signature) -> None:
    results = [operand for operand in signature.operands if operand.role in ("output", "state")]
    if not samples or not results:
        raise FaultError("reference", "the source gives no results, which checks nothing")
    for result in results:
        if not _is_telling([sample.results[result.name] for sample in samples]):
            raise FaultError(
                "reference",
                f"the source's '{result.name}' is always constant, empty or NaN, which checks nothing",
            )


def telling_settings(samples: Sequence[Sample]) -> list[list[Sample]]:
    """The samples by setting, but for settings where the source gives nothing that could be missed."""
    groups: dict[tuple[tuple[str, int], ...], list[Sample]] = {}
    for sample in samples:
        groups.setdefault(tuple(sample.sizes.items()), []).append(sample)
    return [
        group
        for group in groups.values()
        if any(_is_telling([sample.results[name] for sample in group]) for name in group[0].results)
    ]


def compare_setting(binding: Binding, samples: Sequence[Sample]) -> list[Check]:
    """Raises on a difference.

    The program's own sensitivity widens the tolerance, so a chaotic one could excuse itself. Hence each result must
    also agree without that excuse on some sample, and there each row and column is held to its own size.
    """
    checks = []
    with np.errstate(all="ignore"):
        comparisons = [_Comparison(binding, sample) for sample in samples]
        for name in comparisons[0].written:
            judged = [(each, *each.judge(name)) for each in comparisons]
            telling = [fault for each, _, fault in judged if _is_telling([each.sample.results[name]])]
            if telling and telling[0] is not None and all(telling):
                raise telling[0]
            elements = sum(each.written[name].size for each in comparisons)
            detail = f"{elements} elements agree {at_sizes(samples[0].sizes)}"
            checks.append(Check(name, True, detail, max(error for _, error, _ in judged)))
    return checks
