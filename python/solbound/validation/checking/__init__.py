"""Whether a program computes what its source does, and counts no more than that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from solbound import _core
from solbound.errors import InputError
from solbound.settings import Settings
from solbound.validation.checking import limits
from solbound.validation.checking.operands import Binding, at_sizes, declarations, refuse_uncheckable, signature_of
from solbound.validation.checking.unreached import refuse_single_points, unreached_fault, unreached_predicates
from solbound.validation.checking.values import (
    compare_setting,
    informative_settings,
    refuse_uninformative,
    working_type,
)
from solbound.validation.checking.verdict import FaultError, Kind, Verdict
from solbound.validation.reference import Reference, Sample, Signature, Sizes
from solbound.validation.result import Check
from solbound.validation.rounding import FLOATS

__all__ = ["Verdict", "check_program", "declarations", "declared_by", "signature_of"]

_MOST_NARROWINGS = 16
_MOST_BEYOND = 2**31


@contextmanager
def _reported_as(kind: Kind, where: str = "") -> Iterator[None]:
    """The core's errors inside are the program's. Those of the reference, outside, are the user's."""
    try:
        yield
    except InputError as error:
        raise FaultError(kind, f"{where} {error}".strip()) from error


class _Checker:
    def __init__(self, text: str, file: str, reference: Reference, seed: int, by_hand: bool) -> None:
        self.text, self.reference, self.seed = text, reference, seed
        self.settings: list[list[Sample]] = []
        signature = reference.signature
        limits.check_length(text)
        limits.dry_run(text, [{}], lift=True)
        with _reported_as("syntax"):
            program = _core.parse_program(text, file)
        with _reported_as("structure"):
            refuse_uncheckable(program.outline(), by_hand)
            self.binding = Binding.of(program, signature, by_hand)
            if by_hand:
                limits.dry_run(text, [self.binding.own_sizes(signature.sizes)], lift=True)
            for sized in self._full(self.binding):
                sized.verify()

    @staticmethod
    def _full(binding: Binding) -> list[_core.Program]:
        """A person's file may state other sizes than its source, and is analysed at those."""
        return [binding.at(binding.signature.sizes), *[binding.program] * binding.by_hand]

    def _one_size_full(self, groups: Sequence[Sequence[Sample]]) -> list[Sizes]:
        """Each size that varies at its full value, and the others small, as `--size` may set them later."""
        small, full = groups[0][0].sizes, self.binding.signature.sizes
        varied = [name for name in small if any(group[0].sizes[name] != small[name] for group in groups)]
        return [{**small, name: full[name]} for name in varied]

    def run(self, beyond: int) -> list[Check]:
        """Compares at the settings that are new."""
        samples = self.reference.samples(self.seed, beyond)
        refuse_uninformative(samples, self.binding.signature)
        known = [group[0].sizes for group in self.settings]
        groups = [group for group in informative_settings(samples) if group[0].sizes not in known]
        if not self.settings and not groups:
            raise FaultError("reference", "the source's results are constant at each size, which checks nothing")
        settings = [*(group[0].sizes for group in groups), *self._one_size_full(self.settings + groups)]
        limits.dry_run(self.text, [self.binding.own_sizes(each) for each in settings])
        checks = []
        for group in groups:
            where = at_sizes(group[0].sizes)
            with _reported_as("structure", where):
                sized = self.binding.at(group[0].sizes)
                sized.verify()
                excess = limits.excess_cost(sized)
            # A reference may afford more than the executor. What is left out counts as not reached.
            if excess and len(self.settings) >= 2:
                continue
            if excess:
                raise FaultError("limit", f"{where} {excess}")
            checks += compare_setting(self.binding, group)
            self.settings.append(group)
        return checks

    def unreached(self, binding: Binding) -> list[_core.IndexPredicate]:
        large = self._full(binding)
        for sizes in self._one_size_full(self.settings):
            # The source may have no meaning there, as with a window longer than its sequence.
            with suppress(InputError, FaultError):
                (sized := binding.at(sizes)).verify()
                large.append(sized)
        with _reported_as("structure"):
            run = [binding.at(group[0].sizes) for group in self.settings]
            extents = [extent for each in run for row in each.outline().tensors for extent in row.shape]
            return unreached_predicates(run, large, max(extents, default=0))

    def _holds_with(self, types: dict[int, str]) -> bool:
        changed = replace(self.binding, program=self.binding.program.with_types(types))
        with suppress(FaultError):
            for group in self.settings:
                compare_setting(changed, group)
            return not self.unreached(changed)
        return False

    def narrower_temps(self) -> dict[int, str]:
        """The temps that are wider than the operands and need not be. They would move work to a slower peak."""
        working = working_type(self.binding.signature)
        wide = {
            row.tensor: working
            for row in self.binding.program.outline().tensors
            if row.role == "temp" and row.dtype in FLOATS and FLOATS[row.dtype].size > FLOATS[working].size
        }
        if not wide or self._holds_with(wide):
            return wide
        kept: dict[int, str] = {}
        for tensor in list(wide)[:_MOST_NARROWINGS]:
            if self._holds_with(kept | {tensor: working}):
                kept[tensor] = working
        return kept


def _checked_on(settings: Sequence[Sequence[Sample]], reference: Reference) -> str:
    runs = sum(map(len, settings))
    where = "; ".join(at_sizes(group[0].sizes) for group in settings)
    return f"It agrees with {reference.description} in {runs} {'run' if runs == 1 else 'runs'}: {where}."


def _passed(checker: _Checker, checks: list[Check]) -> Verdict:
    binding, notes = checker.binding, []
    program, tensors = binding.at(binding.signature.sizes), binding.program.outline().tensors
    if narrower := checker.narrower_temps():
        names, dtype = ", ".join(tensors[each].name for each in narrower), working_type(binding.signature)
        notes.append(
            f"It also agrees with {names} in {dtype}, which may lower its bounds."
            if binding.by_hand
            else f"{names}: narrowed to {dtype}, the type of the operands, with which it also agrees."
        )
    if scaled := [row.name for row in tensors if row.has_scales and row.role != "update"]:
        notes.append(f"The quantisation of {', '.join(scaled)} is taken as stated.")
    if not binding.by_hand:
        program = program.with_types(narrower).without_contract_marks()
    with _reported_as("structure"):
        _core.lift(program, Settings().type_changes())
    return Verdict("passed", "", program, _checked_on(checker.settings, checker.reference), tuple(checks), tuple(notes))


def declared_by(text: str, file: str) -> Signature:
    """The signature of a person's file. One that is not Loop IR is bad input, not a failed check."""
    try:
        limits.check_length(text)
        limits.dry_run(text, [{}])
    except FaultError as fault:
        raise InputError(f"{file}: {fault}") from fault
    return signature_of(_core.parse_program(text, file))


def check_program(
    text: str, reference: Reference, seed: int = 0, *, file: str = "program", by_hand: bool = False
) -> Verdict:
    """Holds a whole program against a reference. Only a reference that cannot be run raises.

    Args:
        text: Loop IR. It is parsed, and never run as anything else.
        reference: What it must compute.
        seed: For the reference's inputs.
        file: What messages call the text.
        by_hand: A person wrote it, so it may name things otherwise and state quantisation, and is not rewritten.
    """
    try:
        checker = _Checker(text, file, reference, seed, by_hand)
        checks = checker.run(beyond=0)
        predicates = checker.binding.program.index_predicates()
        refuse_single_points(predicates, FLOATS[working_type(reference.signature)].rounding, text)
        # Just past a threshold, the few terms that it changes in a long sum would drown in rounding.
        if beyond := int(min(2 * max((each.threshold for each in predicates), default=0), _MOST_BEYOND)):
            checks += checker.run(beyond)
        if unreached := checker.unreached(checker.binding):
            raise unreached_fault(unreached[0], text)
        return _passed(checker, checks)
    except FaultError as fault:
        return Verdict(fault.kind, str(fault))
