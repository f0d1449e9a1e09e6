"""A whole module as an op graph."""

import re
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from solbound.capture.graph import Assumption, Role, Traced
from solbound.capture.hlo.control_flow import CONTROL_RULES
from solbound.capture.hlo.module import Instruction, Module, Shape
from solbound.capture.hlo.walker import Walker, leaves, tree_of
from solbound.capture.lax.op_graph import donation, write_op_graph
from solbound.capture.roles import OTHER_WEIGHT_NAMES, PARAMETER_NAMES, STATE_NAMES
from solbound.capture.values import Value, is_float
from solbound.errors import InputError

_ALL_INPUTS = Assumption(
    "No parameter of the module is named as a weight, so all are inputs, and work on weights alone is charged", True
)


class Captured(NamedTuple):
    traced: Traced
    walker: Walker


def _role(name: str) -> Role:
    def mentions(words: Iterable[str]) -> bool:
        return re.search(f"(?<![a-z])({'|'.join(words)})(?![a-z])", name.lower()) is not None

    if mentions(STATE_NAMES):
        return "state"
    # XLA itself calls any parameter `param`.
    return "weight" if mentions((PARAMETER_NAMES - {"param"}) | OTHER_WEIGHT_NAMES) else "input"


def _refuse_hidden_masks(elided: Iterable[Instruction]) -> None:
    """What a constant mask hides may not be charged, so its values are needed. A row of floats is taken for weights."""
    for constant in elided:
        for shape in constant.shape.leaves():
            if not is_float(shape.dtype) or sum(extent > 1 for extent in shape.extents) > 1:
                raise InputError(
                    f"the text leaves out the values of {constant.name}, {shape}, which may be a mask; give StableHLO "
                    "instead, or have XLA dump the module with --xla_dump_large_constants"
                )


def capture(module: Module, trips: int | None = None) -> Captured:
    walker, buffers = Walker(module, CONTROL_RULES, trips), []

    def argument(parameter: Instruction, shape: Shape, position: tuple[int, ...]) -> Value:
        # TensorFlow gives all of them one `op_name`.
        name = parameter.name if parameter.op_name in ("", "XLA_Args") else parameter.op_name
        value = walker.external(shape, _role(name), ".".join([name, *map(str, position)]), is_argument=True)
        if (parameter.attributes["number"], position) in module.donated and shape.size:
            buffers.append(value)
        return value

    parameters = module.called(module.entry).parameters()
    results = [
        *leaves(walker.call(module.entry, [tree_of(each.shape, partial(argument, each)) for each in parameters]))
    ]
    _refuse_hidden_masks(walker.elided)
    written = write_op_graph(walker.tape, walker.externals, results, {}, buffers)
    assumptions = [*walker.tape.assumptions, *donation(written.donated)]
    roles = [each.role for each in walker.externals if each.is_argument]
    if len(roles) > 1 and "weight" not in roles:
        assumptions.append(_ALL_INPUTS)
    return Captured(Traced(written.json, assumptions), walker)
