"""`--define` for a trace, which has an operator's tensors in order but neither their names nor its results."""

import os
from collections.abc import Mapping
from pathlib import Path

from solbound import _core
from solbound.errors import InputError, read_text
from solbound.translation.operators.fitting import solve_sizes
from solbound.validation.checking import signature_of
from solbound.validation.sources.extents import evaluate

_Tensor = tuple[str, tuple[int, ...]]


def _tensors(arguments: list[_core.RecordedArgument]) -> list[_Tensor]:
    """Those with axes, since a trace writes a number like a tensor with none."""
    typed = ((_core.recorded_type(each.type), each.shapes) for each in arguments)
    return [(dtype, tuple(shapes[0])) for dtype, shapes in typed if dtype and shapes and shapes[0]]


def _fitted(program: _core.Program, tensors: list[_Tensor]) -> str:
    """The definition's text at the sizes of one call."""
    signature = signature_of(program)
    operands = [each for each in signature.operands if each.shape]
    if len(operands) != len(tensors):
        operands = [each for each in operands if each.role != "output"]
    if len(operands) != len(tensors):
        raise InputError(f"it declares {len(operands)} inputs with axes, and the call has {len(tensors)}")
    pairs = list(zip(operands, tensors, strict=True))
    equations = [pair for operand, (_, shape) in pairs for pair in zip(operand.shape, shape, strict=False)]
    stated = dict(signature.sizes)
    sizes = solve_sizes(equations, {}, stated)
    for operand, tensor in pairs:
        own = operand.dtype, tuple(evaluate(extent, stated | sizes) for extent in operand.shape)
        if own != tensor:
            raise InputError(f"it declares '{operand.name}' as {own[0]}{list(own[1])} at these sizes")
    return program.resize(sizes).tidied().text()


def define_operators(timeline: _core.Trace, define: Mapping[str, str | os.PathLike[str]]) -> list[str]:
    """Gives each call of these operators its loops. Returns a warning for each definition."""
    for op, file in define.items():
        if file == "llm":
            raise InputError(f"a trace has no source to translate; give --define {op}=FILE.loop")
        program = _core.parse_program(read_text(Path(file)), os.fspath(file))
        lists = [each for each in timeline.argument_lists_of(op) if each >= 0]
        if not lists:
            raise InputError(f"--define names '{op}', but the trace records no call of it with shapes")
        for arguments in lists:
            tensors = _tensors(timeline.arguments_at(arguments))
            operands = ", ".join(f"{dtype}{list(shape)}" for dtype, shape in tensors)
            try:
                timeline.state(op, arguments, operands, _fitted(program, tensors))
            except InputError as error:
                raise InputError(f"{file} does not fit the call {op}({operands}): {error}") from error
    unchecked = "a trace has no values to check it on. `solbound validate` checks it against a reference."
    return [f"{os.fspath(file)} is trusted for {op}, as {unchecked}" for op, file in define.items()]
