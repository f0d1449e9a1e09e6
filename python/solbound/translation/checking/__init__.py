"""Whether a program computes what its source does, and counts no more than that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from solbound import _core
from solbound.errors import InputError
from solbound.settings import Settings
from solbound.translation.checking import limits
from solbound.translation.checking.dormant import dormant_fault, dormant_switches, refuse_single_points
from solbound.translation.checking.operands import Binding, at_sizes, declarations, refuse_uncheckable, signature_of
from solbound.translation.checking.values import (
    FLOATS,
    compare_setting,
    refuse_untelling,
    telling_settings,
    working_type,
)
from solbound.translation.checking.verdict import FaultError, Kind, Verdict
from solbound.translation.reference import Reference, Sample, Signature, Sizes
from solbound.validation.result import Check

__all__ = ["Verdict", "check_program", "declarations", "declared_by", "signature_of"]

_MOST_NARROWINGS = 16
_MOST_BEYOND = 2**31


@contextmanager
def _blamed(kind: Kind, where: str = "") -> Iterator[None]:
    """The core's errors inside are the program's. Those of the reference, outside, are the user's."""
    try:
        yield
    except InputError as error:
        raise FaultError(kind, f"{where} {error}".strip()) from error


class _Trial:
    def __init__(self, text: str, file: str, reference: Reference, seed: int, by_hand: bool) -> None:
        self.text, self.reference, self.seed = text, reference, seed
        self.settings: list[list[Sample]] = []
        signature = reference.signature
        limits.check_length(text)
        limits.rehearse(text, [{}], lift=True)
        with _blamed("syntax"):
            program = _core.parse_program(text, file)
        with _blamed("structure"):
            refuse_uncheckable(program.outline(), by_hand)
            self.binding = Binding.of(program, signature, by_hand)
            if by_hand:
                limits.rehearse(text, [self.binding.own_sizes(signature.sizes)], lift=True)
            for sized in self._full(self.binding):
                sized.verify()

    @staticmethod
    def _full(binding: Binding) -> list[_core.Program]:
        """A person's file may state other sizes than its source, and is analysed at those."""
        return [binding.at(binding.signature.sizes), *[binding.program] * binding.by_hand]

    def _lopsided(self, groups: Sequence[Sequence[Sample]]) -> list[Sizes]:
        """Each size that varies at its full value, and the others small, as `--size` may set them later."""
        small, full = groups[0][0].sizes, self.binding.signature.sizes
        varied = [name for name in small if any(group[0].sizes[name] != small[name] for group in groups)]
        return [{**small, name: full[name]} for name in varied]

    def run(self, beyond: int) -> list[Check]:
        """Compares at the settings that are new."""
        samples = self.reference.samples(self.seed, beyond)
        refuse_untelling(samples, self.binding.signature)
        known = [group[0].sizes for group in self.settings]
        groups = [group for group in telling_settings(samples) if group[0].sizes not in known]
        if not self.settings and not groups:
            raise FaultError("reference", "the source's results are constant at each size, which checks nothing")
        settings = [*(group[0].sizes for group in groups), *self._lopsided(self.settings + groups)]
        limits.rehearse(self.text, [self.binding.own_sizes(each) for each in settings])
        checks = []
        for group in groups:
            where = at_sizes(group[0].sizes)
            with _blamed("structure", where):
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

    def dormant(self, binding: Binding) -> list[_core.IndexPredicate]:
        large = self._full(binding)
        for sizes in self._lopsided(self.settings):
            # The source may have no meaning there, as with a window longer than its sequence.
            with suppress(InputError, FaultError):
                (sized := binding.at(sizes)).verify()
                large.append(sized)
        with _blamed("structure"):
            run = [binding.at(group[0].sizes) for group in self.settings]
            extents = [extent for each in run for row in each.outline().tensors for extent in row.shape]
            return dormant_switches(run, large, max(extents, default=0))

    def _holds_with(self, types: dict[int, str]) -> bool:
        changed = replace(self.binding, program=self.binding.program.with_types(types))
        with suppress(FaultError):
            for group in self.settings:
                compare_setting(changed, group)
            return not self.dormant(changed)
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


def _passed(trial: _Trial, checks: list[Check]) -> Verdict:
    binding, notes = trial.binding, []
    program, tensors = binding.at(binding.signature.sizes), binding.program.outline().tensors
    if narrower := trial.narrower_temps():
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
    with _blamed("structure"):
        _core.lift(program, Settings().type_changes())
    return Verdict("passed", "", program, _checked_on(trial.settings, trial.reference), tuple(checks), tuple(notes))


def declared_by(text: str, file: str) -> Signature:
    """The signature of a person's file. One that is not Loop IR is bad input, not a failed check."""
    try:
        limits.check_length(text)
        limits.rehearse(text, [{}])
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
        trial = _Trial(text, file, reference, seed, by_hand)
        checks = trial.run(beyond=0)
        switches = trial.binding.program.index_predicates()
        refuse_single_points(switches, FLOATS[working_type(reference.signature)].rounding, text)
        # Just past a threshold, the few terms that it changes in a long sum would drown in rounding.
        if beyond := int(min(2 * max((each.threshold for each in switches), default=0), _MOST_BEYOND)):
            checks += trial.run(beyond)
        if dormant := trial.dormant(trial.binding):
            raise dormant_fault(dormant[0], text)
        return _passed(trial, checks)
    except FaultError as fault:
        return Verdict(fault.kind, str(fault))
