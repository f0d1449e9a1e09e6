"""Named tuples and dataclasses as JSON objects, with their annotations checked on the way back."""

import dataclasses
import types
import typing
from contextlib import suppress
from functools import cache
from typing import Any

from solbound.errors import InputError

_PLAIN = (int, bool, str, types.NoneType)


def as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        return {name: as_json(getattr(value, name)) for name in _fields(type(value))}  # type: ignore[arg-type]
    return [as_json(each) for each in value] if isinstance(value, list | tuple) else value


@cache
def _fields(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _fits_core(value: object) -> bool:
    if isinstance(value, str):
        return value.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in value)
    return not isinstance(value, int) or 0 <= value < 2**63


def from_json(kind: Any, value: Any, place: str = "") -> Any:
    """Whole numbers must be from 0 to 2^63 - 1. Raises an `InputError` that names the place of a fault."""
    if kind in _PLAIN and type(value) is kind and _fits_core(value):
        return value
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        for each in parts:
            with suppress(InputError):
                return from_json(each, value, place)
    elif origin is dict and isinstance(value, dict):
        return {from_json(str, key, place): from_json(parts[1], each, f"{place}.{key}") for key, each in value.items()}
    elif origin in (list, tuple) and isinstance(value, list):
        kinds = parts[:1] * len(value) if origin is list or parts[-1] is ... else parts
        if len(kinds) == len(value):
            return origin(from_json(*each, place) for each in zip(kinds, value, strict=True))
    elif (
        origin is None
        and kind not in _PLAIN
        and isinstance(value, dict)
        and value.keys() == (fields := _fields(kind)).keys()
    ):
        return kind(**{name: from_json(each, value[name], f"{place}.{name}") for name, each in fields.items()})
    raise InputError(f"{place.lstrip('.') or 'the whole'} has the wrong form")
