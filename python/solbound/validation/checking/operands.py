"""Holds a program's operands to a signature."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

from solbound import _core
from solbound.validation.checking.verdict import FaultError
from solbound.validation.reference import Operand, Signature, Sizes

_UNCHECKABLE = {
    "constant": "a 'constant kernel' counts as free, which no run can check; write a plain kernel",
    "opaque": "'opaque' defines no values; write the operation as loops",
    "random": "'random' defines no values; take the random numbers as an input",
    "empty": "'empty' defines no values; leave it out, as what nothing writes is zero",
}


def _declaration(operand: Operand) -> str:
    return f"{operand.role} {operand.name}: {operand.dtype}[{', '.join(operand.shape)}]"


def declarations(signature: Signature) -> str:
    """How a program with this signature begins."""
    lines = [f"size {name} = {value}" for name, value in signature.sizes.items()]
    taken = {*signature.sizes, *(operand.name for operand in signature.operands)}
    for operand in signature.operands:
        lines.append(_declaration(operand))
        if operand.role == "state":
            version = f"{operand.name}_new"
            while version in taken:
                version += "_"
            taken.add(version)
            lines.append(f"update {version} of {operand.name}")
    return "".join(f"{line}\n" for line in lines)


def _operands_of(outline: _core.Outline) -> list[tuple[int, Operand]]:
    """Each with its row in the outline. What is updated is a state, whatever it is called."""
    rows = outline.tensors
    updated = {row.storage for row in rows if row.role == "update"}
    found = []
    for position, row in enumerate(rows):
        if row.role in ("output", "return"):
            role = "output"
        elif row.role in ("input", "weight", "state"):
            role = "state" if row.tensor in updated else row.role.replace("state", "input")
        else:
            continue
        typed = cast("Literal['input', 'weight', 'state', 'output']", role)
        found.append((position, Operand(row.name, typed, row.dtype, tuple(row.extents))))
    return found


def signature_of(program: _core.Program) -> Signature:
    """What a program declares, for a reference that cannot tell its own shapes."""
    outline, sizes = program.outline(), _free_sizes(program)
    derived = dict(re.findall(r"^size (\S+) = (.*)$", program.text(), re.MULTILINE))

    def spelled(extent: str) -> str:
        def expand(word: re.Match[str]) -> str:
            return f"({spelled(derived[word[0]])})" if word[0] in derived.keys() - sizes else word[0]

        return re.sub(r"[\w.]+", expand, extent)

    operands = [Operand(o.name, o.role, o.dtype, tuple(map(spelled, o.shape))) for _, o in _operands_of(outline)]
    return Signature({name: outline.sizes[name] for name in sizes}, tuple(operands))


def _free_sizes(program: _core.Program) -> list[str]:
    """Those that do not follow from others."""
    return re.findall(r"^size (\S+) = \d+$", program.text(), re.MULTILINE)


def refuse_uncheckable(outline: _core.Outline, by_hand: bool) -> None:
    for feature in outline.features:
        if feature in _UNCHECKABLE:
            raise FaultError("refused", _UNCHECKABLE[feature])
    for row in outline.tensors:
        may_scale = by_hand and outline.tensors[row.storage].role != "temp"
        if row.is_sparse or (row.has_scales and not may_scale):
            word = "sparse" if row.is_sparse else "scales"
            raise FaultError("refused", f"'{word}' changes the counts of '{row.name}' but no value; leave it out")
        if row.role == "return" and not by_hand:
            raise FaultError("refused", f"'return {row.name}' adds a result; write the declared outputs and no more")


def _paired(ours: Sequence[tuple[int, Operand]], theirs: Sequence[Operand], by_hand: bool) -> dict[str, int]:
    rows = {operand.name: position for position, operand in ours}
    if len(ours) == len(theirs) and (is_named := rows.keys() == {each.name for each in theirs}) | by_hand:
        return rows if is_named else {each.name: position for (position, _), each in zip(ours, theirs, strict=True)}
    listed = ["; ".join(map(_declaration, side)) or "none" for side in ([operand for _, operand in ours], theirs)]
    raise FaultError("shape", f"the program declares {listed[0]}, but the source has {listed[1]}")


@dataclass(frozen=True)
class Binding:
    """Which of a program's tensors and sizes stand for which of the source's."""

    program: _core.Program
    signature: Signature
    rows: dict[str, int]
    """For each operand of the signature, its row in the program's outline."""
    by_hand: bool

    @staticmethod
    def of(program: _core.Program, signature: Signature, by_hand: bool) -> "Binding":
        outline = program.outline()
        ours = _operands_of(outline)
        rows: dict[str, int] = {}
        for is_output in (False, True):
            rows |= _paired(
                [pair for pair in ours if (pair[1].role == "output") == is_output],
                [operand for operand in signature.operands if (operand.role == "output") == is_output],
                by_hand,
            )
        for wanted in signature.operands:
            row, stated = outline.tensors[rows[wanted.name]], dict(ours)[rows[wanted.name]]
            # A source often cannot tell a weight from an input, and no bound does.
            same_role = stated.role == wanted.role or (by_hand and {stated.role, wanted.role} == {"input", "weight"})
            if not same_role and "state" in (stated.role, wanted.role):
                who = "source" if wanted.role == "state" else "program"
                raise FaultError("shape", f"only the {who} updates '{row.name}' in place")
            if not same_role or (stated.dtype != wanted.dtype and not row.has_scales):
                raise FaultError("shape", f"'{_declaration(stated)}' must be '{_declaration(wanted)}'")
        if not by_hand:
            for name, value in signature.sizes.items():
                if outline.sizes.get(name) != value:
                    raise FaultError("shape", f"the program must declare 'size {name} = {value}'")
        return Binding(program, signature, rows, by_hand)

    def _shapes(self, sizes: Sizes) -> dict[str, list[int]]:
        header = _core.parse_program(declarations(self.signature), "the source's signature")
        return {row.name: row.shape for row in header.resize(dict(sizes)).outline().tensors}

    def own_sizes(self, sizes: Sizes) -> dict[str, int]:
        """The program's sizes for a setting of the source's. A person may have named them otherwise."""
        chosen = dict(sizes)
        if self.by_hand:
            shapes, tensors = self._shapes(sizes), self.program.outline().tensors
            for name, row in reversed(self.rows.items()):
                chosen |= zip(reversed(tensors[row].extents), reversed(shapes[name]), strict=False)
        return {name: chosen[name] for name in _free_sizes(self.program) if name in chosen}

    def at(self, sizes: Sizes) -> _core.Program:
        """The program at a setting of the source's sizes, where its shapes must be the source's."""
        sized = self.program.resize(self.own_sizes(sizes))
        shapes, tensors = self._shapes(sizes), sized.outline().tensors
        for operand in self.signature.operands:
            if (row := tensors[self.rows[operand.name]]).shape != shapes[operand.name]:
                raise FaultError(
                    "shape",
                    f"{at_sizes(sizes)} '{row.name}' has the shape {row.shape}, but the source's is "
                    f"{shapes[operand.name]}, which is [{', '.join(operand.shape)}]",
                )
        return sized


def at_sizes(sizes: Sizes) -> str:
    return f"at {', '.join(f'{name} = {value}' for name, value in sizes.items()) or 'its only size'}"
