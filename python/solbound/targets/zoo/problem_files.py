"""The two files of a SOL-ExecBench or FlashInfer-Bench problem, read and checked."""

import ast
import json
import operator
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from solbound.errors import InputError, read_text
from solbound.support.structured import parse_json

DEFINITION, WORKLOADS = "definition.json", "workload.jsonl"
_KINDS = {dict: "an object", list: "a list", str: "a string", int: "a whole number", float: "a number"}
_LARGEST = 2**62
# A uuid that tells a reader nothing, unlike "decode".
_MACHINE_MADE = re.compile(r"[\da-f-]{8,}", re.IGNORECASE)
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, exponent: float(base) ** exponent if abs(exponent) > 64 else base**exponent,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


@dataclass(frozen=True)
class Fields:
    """A JSON object that knows where it is, for messages."""

    values: dict[str, Any]
    place: str
    path: str = ""

    @staticmethod
    def parse(text: str, file: Path, line: int | None = None) -> "Fields":
        place = f"{file}:{line}" if line else str(file)
        try:
            values = parse_json(text)
        except InputError as error:
            if isinstance(cause := error.__cause__, json.JSONDecodeError):
                raise InputError(f"{file}:{line or cause.lineno}:{cause.colno}: not valid JSON: {cause.msg}") from error
            raise InputError(f"{place}: {error}") from error
        if not isinstance(values, dict):
            raise InputError(f"{place}: expected a JSON object")
        return Fields(values, place)

    def __iter__(self) -> Iterator[str]:
        return iter(self.values)

    def error(self, key: str, complaint: str) -> InputError:
        return InputError(f"{self.place}: {self.path}{key} {complaint}")

    def get(self, key: str, kind: type, required: bool = True) -> Any:
        value = self.values.get(key)
        if value is None and required:
            raise self.error(key, f"is missing; it must be {_KINDS[kind]}")
        if value is not None and type(value) not in ((bool, int, float) if kind is float else (kind,)):
            raise self.error(key, f"must be {_KINDS[kind]}, not {json.dumps(value)[:60]}")
        return value

    def choice(self, key: str, choices: Collection[str]) -> str:
        value: str = self.get(key, str)
        if value not in choices:
            raise self.error(key, f"is '{value}'; it must be one of {', '.join(choices)}")
        return value

    def object(self, key: str, required: bool = True) -> "Fields":
        return Fields(self.get(key, dict, required) or {}, self.place, f"{self.path}{key}.")


def read_definition(folder: Path) -> Fields:
    return Fields.parse(read_text(folder / DEFINITION), folder / DEFINITION)


def _workload(text: str, file: Path, line: int) -> Fields:
    """FlashInfer-Bench has each workload inside a trace."""
    fields = Fields.parse(text, file, line)
    return fields.object("workload") if "workload" in fields.values else fields


class Listed(NamedTuple):
    """A line of the workloads' file."""

    label: str
    """What follows # in its name."""
    line: int
    text: str
    uuid: str
    axes: dict[str, int]


def axes_text(axes: Mapping[str, int]) -> str:
    return ",".join(f"{name}={value}" for name, value in axes.items())


def list_workloads(folder: Path) -> list[Listed]:
    """Each is labelled by its name or else its axes. A damaged line is listed too, to cost only its own report."""
    file = folder / WORKLOADS
    listed, uuids = [], set()
    for number, text in enumerate(read_text(file).split("\n"), 1):
        if text.strip():
            uuid, axes = "", {}
            with suppress(InputError):
                fields = _workload(text, file, number)
                given = fields.object("axes", required=False).values
                axes = {name: value for name, value in given.items() if name.isidentifier() and type(value) is int}
                uuid = fields.get("uuid", str)
            if uuid in uuids or uuid.isdecimal() or "#" in uuid:
                uuid = ""
            uuids.add(uuid)
            name = "" if _MACHINE_MADE.fullmatch(uuid) else uuid
            listed.append(Listed(name or axes_text(axes) or uuid or str(number), number, text, uuid, axes))
    if not listed:
        raise InputError(f"{file} has no workload; each line must be an object with axes and inputs")
    # Workloads with the same axes differ in their inputs.
    counts = Counter(frozenset(each.axes.items()) for each in listed)
    return [
        each._replace(label=f"{each.label}@{each.line}")
        if counts[frozenset(each.axes.items())] > 1 and each.label == axes_text(each.axes)
        else each
        for each in listed
    ]


def matching(listed: Sequence[Listed], label: str) -> list[Listed]:
    """By its label, uuid or line number, a start of its uuid, or some of its axes in any order."""
    axes = set(label.replace(" ", "").split(","))
    return (
        [each for each in listed if label and label in (each.uuid, str(each.line))]
        or [each for each in listed if label == each.label]
        or [each for each in listed if each.uuid.startswith(label) and len(label) > 3]
        or [each for each in listed if each.axes and axes <= set(axes_text(each.axes).split(","))]
    )


def find_workload(folder: Path, label: str) -> Listed:
    listed = list_workloads(folder)
    if len(found := matching(listed, label)) != 1:
        raise InputError(
            f"{folder / WORKLOADS} has {len(found) or 'no'} workloads named '{label}'; give the axes, uuid or line "
            f"number of one, as in {folder}#{(found or listed)[0].label}"
        )
    return found[0]


def with_axes(source: str) -> str:
    """For a reader: a workload that goes by a name gets its axes after that. Any other source stays as it is."""
    folder, _, label = source.rpartition("#")
    with suppress(InputError):
        if folder and "=" not in label and (axes := find_workload(Path(folder), label).axes):
            return f"{source} ({axes_text(axes)})"
    return source


def read_workload(folder: Path, label: str) -> Fields:
    found = find_workload(folder, label)
    return _workload(found.text, folder / WORKLOADS, found.line)


def _evaluate(node: ast.expr, axes: Mapping[str, int]) -> Fraction:
    match node:
        case ast.Constant(int() | float() as number):
            value = Fraction(str(number))
        case ast.Name(name) if name in axes:
            value = Fraction(axes[name])
        case ast.Name(name):
            raise ValueError(f"'{name}' is not an axis that has a value by then")
        case ast.UnaryOp(op, operand) if type(op) in _ARITHMETIC:
            value = _ARITHMETIC[type(op)](_evaluate(operand, axes))
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            value = Fraction(_ARITHMETIC[type(op)](_evaluate(left, axes), _evaluate(right, axes)))
        case _:
            raise ValueError("only numbers, axes and + - * / // % ** are allowed")
    if abs(value) > _LARGEST:
        raise ValueError("it is too large")
    return value


def _extent(fields: Fields, key: str, expression: object, axes: Mapping[str, int]) -> int:
    if isinstance(expression, str) and expression in axes:
        return axes[expression]
    try:
        value = _evaluate(ast.parse(str(expression).strip(), mode="eval").body, axes)
    except ZeroDivisionError as error:
        raise fields.error(key, f"has '{expression}', which divides by zero") from error
    except (SyntaxError, ValueError, TypeError, OverflowError) as error:
        raise fields.error(key, f"has '{expression}', which is not a size: {error.args[0]}") from error
    if value.denominator != 1 or value < 0:
        raise fields.error(key, f"has '{expression}', which comes to {value}; a size is a whole number from 0")
    return int(value)


def resolve_axes(definition: Fields, workload: Fields) -> dict[str, int]:
    """A workload may also give values that are no axis, which custom inputs read."""
    declared, given = definition.object("axes", required=False), workload.object("axes", required=False)
    kinds = {name: declared.object(name).choice("type", ("const", "var", "expr")) for name in declared}
    axes = {
        name: _extent(given, name, given.get(name, int), {})
        for name in [*given, *(name for name in kinds if kinds[name] == "var")]
    }
    for name in sorted((name for name in kinds if kinds[name] != "var"), key=lambda name: kinds[name] == "expr"):
        axis = declared.object(name)
        key, kind = ("value", int) if kinds[name] == "const" else ("expression", str)
        value = _extent(axis, key, axis.get(key, kind), axes)
        if axes.setdefault(name, value) != value:
            raise given.error(name, f"is {axes[name]}, but the definition fixes it at {value}")
    return axes


def shape_of(tensor: Fields, axes: Mapping[str, int]) -> tuple[int, ...] | None:
    """None for a Python scalar."""
    if "shape" not in tensor.values:
        raise tensor.error("shape", "is missing; it must be a list of axes, or null for a scalar")
    shape = tensor.get("shape", list, required=False)
    return None if shape is None else tuple(_extent(tensor, "shape", each, axes) for each in shape)
