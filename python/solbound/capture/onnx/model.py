"""One capture: gives a model its inputs, walks it, and writes the op graph."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from solbound.capture.graph import Traced
from solbound.capture.onnx.control import tensors_in
from solbound.capture.onnx.files import element_type
from solbound.capture.onnx.kernels import write_op_graph
from solbound.capture.onnx.lazy_tape import External
from solbound.capture.onnx.sizes import Dimension, Sizes, dimensions
from solbound.capture.onnx.walker import Walker
from solbound.capture.values import Array, Value, is_float
from solbound.errors import InputError
from solbound.settings import Settings

_CACHE_NAME = re.compile("past|cache", re.IGNORECASE)


class Input(NamedTuple):
    code: int
    """ONNX's element type."""
    shape: tuple[int, ...]
    fixed: int | None
    """The value that --size gives to an input of one integer or boolean."""


class Captured(NamedTuple):
    traced: Traced
    externals: list[External]
    """External k is tensor k of the lowered program."""
    results: list[Value]
    walker: Walker


def find_inputs(model: onnx.ModelProto, settings: Settings) -> tuple[dict[str, Input], Sizes]:
    stored = {each.name for each in model.graph.initializer}
    declared = {each.name: each.type for each in model.graph.input if each.name not in stored}
    shapes: dict[str, list[Dimension]] = {}
    for name, kind in declared.items():
        if (shape := dimensions(name, kind)) is None:
            raise InputError(f"the input '{name}' is not a tensor with a shape; export the model with one for it")
        # Some exporters write an open batch size as 0, which would make a model with no work.
        shapes[name] = [f"{name}.0", *shape[1:]] if shape[:1] == [0] else shape
    sizes = Sizes(settings, list(shapes.values()))
    extents = {name: found for name, shape in shapes.items() if (found := sizes.resolve(shape)) is not None}
    single = [name for name, shape in extents.items() if math.prod(shape) == 1 and name in settings.sizes]
    whole = [name for name in single if not is_float(element_type(declared[name].tensor_type.elem_type))]
    fixed = dict(zip(whole, sizes.resolve(whole) or (), strict=True))
    if unset := [name for name in shapes if name not in extents]:
        shown = f"{unset[0]} is [{', '.join(map(str, shapes[unset[0]]))}]"
        problem = sizes.unknown() or f"the model has dimensions that are not set ({shown})"
        raise InputError(f"{problem}; give {sizes.options_for(shapes.values())}")
    return {
        name: Input(kind.tensor_type.elem_type, extents[name], fixed.get(name)) for name, kind in declared.items()
    }, sizes


def _uses(graph: onnx.GraphProto) -> tuple[Counter[str], set[str]]:
    """How often one run reads each tensor's elements, and the tensors that are read to make an output."""
    reads = Counter(each.name for each in graph.output)
    returned, feeding = set(reads), set[str]()
    for node in reversed(graph.node):
        inner = [_uses(each.g) for each in node.attribute if each.HasField("g")]
        if node.op_type == "If":
            reads += inner[0][0] | inner[-1][0] if inner else Counter()
            feeding.update(*(each for _, each in inner))
        else:
            for repeated, _ in inner:
                reads += repeated + repeated
        if node.op_type not in ("Shape", "Size"):
            reads.update(node.input)
        if not returned.isdisjoint(node.output):
            (returned if node.op_type == "Identity" else feeding).update(node.input)
    return reads, feeding


def capture(
    model: onnx.ModelProto, path: Path, settings: Settings, values: Mapping[str, Array] | None = None
) -> Captured:
    """With `values` for inputs, the branches, trips and shapes that those decide are followed."""
    inputs, sizes = find_inputs(model, settings)
    walker = Walker(model, path, sizes, settings.trips)
    reads, feeding = _uses(model.graph)
    given = {}
    for name, (code, shape, fixed) in inputs.items():
        if fixed is not None:
            given[name] = walker.tape.literal(np.full(shape, fixed), element_type(code))
            continue
        load: Callable[[], Array] | None = partial(values.__getitem__, name) if values and name in values else None
        value = given[name] = walker.tape.external(External("input", name, load), element_type(code), shape)
        walker.codes[value.storage] = code
        if _CACHE_NAME.search(name) and reads[name] == 1 and name in feeding:
            walker.tape.caches.add(value)
    results = tensors_in(walker.run(given))
    if values is None and (problem := sizes.unknown()):
        raise InputError(problem)
    op_graph, externals = write_op_graph(walker.tape, results)
    return Captured(Traced(op_graph, list(walker.tape.assumptions)), externals, results, walker)
