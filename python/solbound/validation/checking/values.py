"""Runs a program on a reference's samples, and compares the results."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from solbound import _core
from solbound.errors import InputError
from solbound.validation.checking.operands import Binding, at_sizes
from solbound.validation.checking.verdict import FaultError
from solbound.validation.reference import Sample, Signature
from solbound.validation.result import Check
from solbound.validation.rounding import FLOATS, Mask, Values, compare_written, sensitivity, typical_size

_PERTURBED_RUNS = 8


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


class _Comparison:
    """Of the program and the source, on one sample."""

    def __init__(self, binding: Binding, sample: Sample) -> None:
        self.binding, self.sample = binding, sample
        self.types = {operand.name: operand.dtype for operand in binding.signature.operands}
        self.working = working_type(binding.signature)
        self.given = {name: np.asarray(values, np.float64) for name, values in sample.given.items()}
        self.floats = [name for name in self.given if self.types[name] in FLOATS]
        self.input_size = max((typical_size(self.given[name]) for name in self.floats), default=0.0)
        sized = binding.at(sample.sizes)
        # A quantised operand holds what the source's does.
        sized = sized.with_types({row: self.types[name] for name, row in binding.rows.items() if name in self.given})
        self.wide = sized.with_types({row.tensor: "f64" for row in sized.outline().tensors if row.dtype in FLOATS})
        try:
            self.written = _run(sized, binding, self.given)
        except InputError as error:
            raise FaultError("value", f"{at_sizes(sample.sizes)} {error}") from error
        self.exact = self._run_wide(self.given)

    def _run_wide(self, given: Mapping[str, Values]) -> dict[str, Values]:
        try:
            return _run(self.wide, self.binding, given)
        except InputError:
            # Other rounding took a computed subscript out of range, so this run widens no tolerance.
            return self.written

    @cached_property
    def _moves(self) -> dict[str, Values]:
        changes = dict.fromkeys(self.floats, FLOATS[self.working].rounding)
        results = list(self.exact.values())
        moves = sensitivity(lambda given: self._run_wide(given).values(), self.given, results, changes, _PERTURBED_RUNS)
        return dict(zip(self.exact, moves, strict=True))

    def _fault(self, name: str, wrong: Mask, hint: str = "") -> FaultError:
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

        Returns the largest relative difference, and the fault that it would be without the allowance for sensitivity.
        """
        wanted = np.asarray(self.sample.results[name], np.float64).reshape(self.written[name].shape)
        found = compare_written(
            wanted,
            self.written[name],
            self.exact[name],
            dtype=self.types[name],
            working=self.working,
            input_size=self.input_size,
            moves=lambda: self._moves[name],
        )
        if found.wrong.any():
            raise self._fault(name, found.wrong)
        if found.too_narrow.any():
            raise self._fault(name, found.too_narrow, ", only because the type of a temp is too narrow")
        return found.largest, self._fault(name, found.loose) if found.loose.any() else None


def _is_informative(results: Sequence[Values]) -> bool:
    values = np.concatenate([np.asarray(each, np.float64).reshape(-1) for each in results])
    finite = values[np.isfinite(values)]
    return finite.size > 0 and (finite.min() < finite.max() or (values.size == 1 and finite[0] != 0))


def refuse_uninformative(samples: Sequence[Sample], signature: Signature) -> None:
    results = [operand for operand in signature.operands if operand.role in ("output", "state")]
    if not samples or not results:
        raise FaultError("reference", "the source gives no results, which checks nothing")
    for result in results:
        if not _is_informative([sample.results[result.name] for sample in samples]):
            raise FaultError(
                "reference",
                f"the source's '{result.name}' is always constant, empty or NaN, which checks nothing",
            )


def informative_settings(samples: Sequence[Sample]) -> list[list[Sample]]:
    """The samples by setting, but for settings where the source gives nothing that could be missed."""
    groups: dict[tuple[tuple[str, int], ...], list[Sample]] = {}
    for sample in samples:
        groups.setdefault(tuple(sample.sizes.items()), []).append(sample)
    return [
        group
        for group in groups.values()
        if any(_is_informative([sample.results[name] for sample in group]) for name in group[0].results)
    ]


def compare_setting(binding: Binding, samples: Sequence[Sample]) -> list[Check]:
    """Raises on a difference.

    The program's own sensitivity widens the tolerance, so a chaotic one could pass by that alone. Hence each result
    must also agree without that allowance on some sample, and there each row and column is held to its own size.
    """
    checks = []
    with np.errstate(all="ignore"):
        comparisons = [_Comparison(binding, sample) for sample in samples]
        for name in comparisons[0].written:
            judged = [(each, *each.judge(name)) for each in comparisons]
            informative = [fault for each, _, fault in judged if _is_informative([each.sample.results[name]])]
            if informative and informative[0] is not None and all(informative):
                raise informative[0]
            elements = sum(each.written[name].size for each in comparisons)
            detail = f"{elements} elements agree {at_sizes(samples[0].sizes)}"
            checks.append(Check(name, True, detail, max(error for _, error, _ in judged)))
    return checks
