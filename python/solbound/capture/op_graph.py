"""The tape as the op graph that the core reads."""

import json
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch

from solbound.capture.replay import history, reads_data
from solbound.capture.tape import Layout, Node, Ref, Step, Storage, instances
from solbound.errors import InputError

_TYPES = {
    "bool": "bool",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz"), "f8e4m3"),
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), "f8e5m2"),
    **dict.fromkeys(("float8_e8m0fnu", "float4_e2m1fn_x2"), "u8"),
}
_MASKING = {"tril", "triu", "eq", "ne", "lt", "le", "gt", "ge"}


def _type_name(dtype: torch.dtype) -> str:
    name = str(dtype.to_real()).removeprefix("torch.")
    if name not in _TYPES:
        raise InputError(f"tensors of type {dtype} are not supported")
    return _TYPES[name]


def _layout_json(layout: Layout) -> dict[str, Any]:
    dtype, shape, strides, offset = layout
    if dtype.is_complex:
        shape, strides, offset = (*shape, 2), (*(2 * stride for stride in strides), 1), 2 * offset
    return {
        "dtype": _type_name(dtype),
        "shape": shape,
        "strides": strides,
        "offset": offset,
        "complex": dtype.is_complex,
    }


class _Numbering(dict[Any, int]):
    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return self[key]


class _Writer:
    def __init__(self) -> None:
        self.storages = _Numbering()
        self.layouts = _Numbering()
        self.signatures = _Numbering()
        self.kernels = _Numbering()
        self.nodes: list[list[int]] = []

    def add(self, step: Step, is_constant: bool) -> None:
        kernel = self.kernels[step.name, step.site, is_constant]
        for position, node in enumerate(step.nodes):
            slots = _Numbering()
            arguments = {name: self._argument(value, slots) for name, value in node.arguments.items()}
            signature = json.dumps({"op": node.op, "args": arguments, "outputs": self._argument(node.outputs, slots)})
            self.nodes.append(
                [self.signatures[signature], kernel, int(position == 0), *(self.storages[each] for each in slots)]
            )

    def _argument(self, value: Any, slots: _Numbering) -> Any:
        if isinstance(value, Ref):
            return {"slot": slots[value.storage], "layout": self.layouts[value.layout]}
        if isinstance(value, list | tuple):
            return [self._argument(item, slots) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if isinstance(value, torch.dtype):
            return _type_name(value)
        return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def _operands(nodes: list[Node], written: set[Storage]) -> list[Storage]:
    """The storages that the nodes use before they make them. Adds those that they write to `written`."""
    found = []
    for node in nodes:
        found += [ref.storage for ref in instances(node.arguments, Ref) if ref.storage not in written]
        written.update(ref.storage for ref in node.outputs if ref is not None)
    return found


def _mask_steps(storage: Storage, writer: Step | None) -> list[Step]:
    """The steps that made a mask from constants before the run; none if the storage is data."""
    if storage.is_argument or storage.is_parameter:
        return []
    steps = history([writer])
    is_mask = any(node.op in _MASKING for step in steps for node in step.nodes) and not any(map(reads_data, steps))
    return steps if is_mask else []


@dataclass(frozen=True)
class OpGraph:
    json: str
    externals: list[Storage]
    """External k is tensor k of the lowered program."""


def write_op_graph(earlier: list[Step], steps: list[Step], results: list[Ref], declared: list[Storage]) -> OpGraph:
    """`earlier` built the model and `steps` are its run. `declared` storages exist even if it leaves them alone."""
    writers = {ref.storage: step for step in earlier for ref in instances([node.outputs for node in step.nodes], Ref)}
    written: set[Storage] = set()
    used = [storage for step in steps for storage in _operands(step.nodes, written)]
    used += [
        storage
        for step in steps
        for storage, writer in step.inputs.items()
        if storage in written and (writer is None or storage in writers)
    ]
    used += [ref.storage for ref in results if ref.storage not in written]
    existing = dict.fromkeys([*declared, *used])

    masks = {storage: _mask_steps(storage, writers.get(storage)) for storage in existing if storage not in written}
    # A mask whose making involves another tensor of the model stays data, and so that tensor can too.
    plain = {storage for storage in existing if not masks.get(storage)}
    constant = [made for made in masks.values() if all(plain.isdisjoint(step.inputs) for step in made)]
    constant_steps = {step for made in constant for step in made}
    externals = [storage for storage in existing if writers.get(storage) not in constant_steps]

    writer = _Writer()
    for step in earlier:
        if step in constant_steps:
            writer.add(step, is_constant=True)
    for step in steps:
        writer.add(step, is_constant=False)

    def role(storage: Storage) -> str:
        return (
            "input" if storage.is_argument else "state" if storage in written and not storage.is_parameter else "weight"
        )

    # Each of these can add rows to the tables that come before it in the file.
    external_rows = [{"storage": writer.storages[each], "role": role(each), "name": each.name} for each in externals]
    result_rows = [[writer.storages[ref.storage], writer.layouts[ref.layout]] for ref in results]
    storage_rows = [writer.layouts[each.layout] for each in writer.storages]
    tables = {
        "version": 1,
        "layouts": [_layout_json(each) for each in writer.layouts],
        "storages": storage_rows,
        "externals": external_rows,
        "signatures": json.loads(f"[{','.join(writer.signatures)}]"),
        "kernels": [
            {"name": name, **site._asdict(), "constant": is_constant} for name, site, is_constant in writer.kernels
        ],
        "nodes": writer.nodes,
        "results": result_rows,
    }
    return OpGraph(json.dumps(tables, separators=(",", ":")), externals)
