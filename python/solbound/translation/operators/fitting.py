"""Fits a definition to one call: which tensor is which, and what its named sizes are."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from solbound import _core
from solbound.errors import InputError
from solbound.translation.operators.calls import Call, Row, TensorArgument
from solbound.validation.checking import signature_of
from solbound.validation.reference import Operand
from solbound.validation.sources.extents import evaluate

_LARGEST_SIZE = 2**40


@dataclass(frozen=True)
class Fit:
    call: Call
    arguments: dict[str, Operand]
    """The definition's operand for some of the call's leaves: each tensor, and numbers that it takes as inputs."""
    returned: list[Operand]
    sizes: dict[str, int]
    """Those that the call decides."""
    others: dict[str, int]
    """Those that keep the definition's values."""

    def signature_row(self, program: _core.Program) -> Row:
        """The call as the core's `definition` operator, which computes it with `program`."""
        text = program.text()
        rows = _core.parse_program(text, self.call.op).outline().tensors
        given = {row.name: row.tensor for row in rows if row.role in ("input", "weight", "state")}
        made = [row.name for role in ("output", "return") for row in rows if row.role == role]
        leaves, returned = self.call.leaves, iter(self.returned)

        def source(output: TensorArgument) -> int:
            changed = [each for name, each in self.arguments.items() if leaves[name] == output]
            operand = max(changed, key=lambda each: each.role in ("state", "output")) if changed else next(returned)
            return made.index(operand.name) if operand.role == "output" else ~given[operand.name]

        def written(value: Any) -> Any:
            return (
                {"slot": value.slot, "layout": value.layout}
                if isinstance(value, TensorArgument)
                else {"float": str(value + 0)}
            )

        outputs = [each for each in self.call.outputs if each]
        arguments = {"text": text, "results": list(map(source, outputs))}
        for name, operand in self.arguments.items():
            if operand.role != "output":
                arguments[f"operand.{given[operand.name]}"] = written(leaves[name])
        return {"op": "definition", "args": arguments, "outputs": list(map(written, outputs))}


def _pair(operands: tuple[Operand, ...], call: Call) -> tuple[dict[str, Operand], list[Operand]]:
    """By name, and what is then left by order."""
    leaves, tensors = call.leaves, call.tensors
    paired = {
        each.name: each
        for each in operands
        if (each.name in tensors and (each.role != "output" or tensors[each.name] in call.outputs))
        or (isinstance(leaves.get(each.name), int | float) and each.role == "input" and not each.shape)
    }
    left = [each for each in operands if each.name not in paired]
    given, returned = [each for each in left if each.role != "output"], [each for each in left if each.role == "output"]
    unpaired = [name for name in tensors if name not in paired]
    if len(given) != len(unpaired) or len(returned) != len(call.returned):
        raise InputError(
            f"it declares {', '.join(f'{each.role} {each.name}' for each in operands)}. Declare each tensor argument "
            "by its name, and an output for each tensor that is returned"
        )
    paired |= zip(unpaired, given, strict=True)
    for name, operand in paired.items():
        if operand.role == "state" and leaves[name] not in call.outputs:
            raise InputError(f"it updates '{operand.name}', which the operator does not say that it changes")
    return paired, returned


def solve_sizes(equations: list[tuple[str, int]], known: dict[str, int], stated: dict[str, int]) -> dict[str, int]:
    """An extent that is a size decides it. So does one that rises with its only size that is still open."""
    sizes = dict(known)
    for extent, value in equations:
        if extent in stated:
            sizes.setdefault(extent, value)
    for _ in stated:
        for extent, value in equations:
            open_names = [name for name in dict.fromkeys(re.findall(r"[A-Za-z_][\w.]*", extent)) if name not in sizes]

            def at(name: str, size: int, extent: str = extent) -> int:
                return evaluate(extent, stated | sizes | {name: size})

            # One that divides, such as the size of a group, keeps the value that the definition gives it.
            rising = [name for name in open_names if at(name, _LARGEST_SIZE) > at(name, 1)]
            if len(rising) == 1:
                (name,) = rising
                sizes[name] = bisect_left(range(_LARGEST_SIZE), value, lo=1, key=lambda size: at(name, size))
    return sizes


def fit(program: _core.Program, call: Call) -> Fit:
    """Raises an `InputError` that says why, if the definition cannot stand for the call."""
    signature = signature_of(program)
    arguments, returned = _pair(signature.operands, call)
    pairs = [(arguments[name], held) for name, held in call.tensors.items()]
    pairs += zip(returned, call.returned, strict=True)
    stated = dict(signature.sizes)
    known = {name: value for name, value in call.leaves.items() if name in stated and type(value) is int}
    equations = [pair for operand, held in pairs for pair in zip(operand.shape, held.shape, strict=False)]
    sizes = solve_sizes(equations, known, stated)
    for operand, held in pairs:
        shape = tuple(evaluate(extent, stated | sizes) for extent in operand.shape)
        if (operand.dtype, shape) != (held.dtype, held.shape):
            raise InputError(
                f"'{operand.name}' is {operand.dtype}[{', '.join(operand.shape)}], which is {list(shape)} here, but "
                f"the call's is {held.dtype}{list(held.shape)}"
            )
    return Fit(call, arguments, returned, sizes, {name: stated[name] for name in stated if name not in sizes})
