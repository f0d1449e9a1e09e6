"""The calls of an opaque operator, as an op graph has them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from solbound.validation.sources.runnable import ir_name

Row = dict[str, Any]


class TensorArgument(NamedTuple):
    """A tensor of a call."""

    dtype: str
    shape: tuple[int, ...]
    slot: int
    layout: int


@dataclass(frozen=True)
class Call:
    op: str
    arguments: dict[str, Any]
    """By the operator's names, with each tensor as a `TensorArgument`."""
    outputs: list[TensorArgument | None]
    """What it returns, and then the arguments that it changes."""

    @staticmethod
    def of(signature: Row, layouts: list[Row]) -> "Call":
        def read(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(read, value))
            if not isinstance(value, dict):
                return value
            if "float" in value:
                return float(value["float"])
            layout = layouts[value["layout"]]
            return TensorArgument(layout["dtype"], tuple(layout["shape"]), value["slot"], value["layout"])

        arguments = {name: read(value) for name, value in signature["args"].items()}
        return Call(signature["op"], arguments, read(signature["outputs"]))

    @property
    def leaves(self) -> dict[str, Any]:
        """The arguments by names that Loop IR allows. Item k of a list `xs` is `xs_k`."""

        def walk(name: str, value: Any) -> Iterator[tuple[str, Any]]:
            if isinstance(value, list):
                for position, item in enumerate(value):
                    yield from walk(f"{name}_{position}", item)
            else:
                yield name, value

        found: dict[str, Any] = {}
        for argument in self.arguments.items():
            for name, value in walk(*argument):
                found[ir_name(name, found)] = value
        return found

    def with_leaves(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments, with other values for some of the `leaves`."""
        items = iter((self.leaves | dict(values)).values())

        def rebuilt(value: Any) -> Any:
            return list(map(rebuilt, value)) if isinstance(value, list) else next(items)

        return {name: rebuilt(value) for name, value in self.arguments.items()}

    @property
    def tensors(self) -> dict[str, TensorArgument]:
        return {name: value for name, value in self.leaves.items() if isinstance(value, TensorArgument)}

    @property
    def returned(self) -> list[TensorArgument]:
        return [each for each in self.outputs if each and each not in self.tensors.values()]

    @property
    def key(self) -> str:
        """The same for calls that differ only in where their tensors lie."""
        leaves = {
            name: value[:2] if isinstance(value, TensorArgument) else value for name, value in self.leaves.items()
        }
        return json.dumps([self.op, leaves, [each[:2] for each in self.returned]])

    def __str__(self) -> str:
        def shown(value: Any) -> str:
            return f"{value.dtype}{list(value.shape)}" if isinstance(value, TensorArgument) else repr(value)

        arguments = ", ".join(f"{name}: {shown(value)}" for name, value in self.leaves.items())
        return f"{self.op}({arguments}) -> ({', '.join(map(shown, self.returned))})"
