"""The pieces that schemas are written with. Every field is described, and an object allows no others."""

from collections.abc import Iterable
from typing import Any

Schema = dict[str, Any]
_OPTIONAL = "optional"


def text(meaning: str) -> Schema:
    return {"description": meaning, "type": "string"}


def flag(meaning: str) -> Schema:
    return {"description": meaning, "type": "boolean"}


def signed(meaning: str) -> Schema:
    return {"description": meaning, "type": "number"}


def number(meaning: str) -> Schema:
    return signed(meaning) | {"minimum": 0}


def count(meaning: str) -> Schema:
    return number(meaning) | {"type": "integer"}


def word(meaning: str, words: Iterable[str]) -> Schema:
    return {"description": meaning, "enum": list(words)}


def each(meaning: str, item: Schema) -> Schema:
    return {"description": meaning, "type": "array", "items": item}


def texts(meaning: str) -> Schema:
    return each(meaning, {"type": "string"})


def by_name(meaning: str, value: Schema, names: Iterable[str] | None = None) -> Schema:
    """An object whose keys are data."""
    keys = {} if names is None else {"propertyNames": {"enum": list(names)}}
    return {"description": meaning, "type": "object", "additionalProperties": value, **keys}


def record(meaning: str, /, **fields: Schema) -> Schema:
    return {
        "description": meaning,
        "type": "object",
        "properties": {name: {k: v for k, v in field.items() if k != _OPTIONAL} for name, field in fields.items()},
        "required": [name for name, field in fields.items() if _OPTIONAL not in field],
        "additionalProperties": False,
    }


def optional(field: Schema) -> Schema:
    """A field of a record that may be absent."""
    return field | {_OPTIONAL: True}


def either(meaning: str, *forms: Schema) -> Schema:
    return {"description": meaning, "anyOf": list(forms)}


def or_null(schema: Schema) -> Schema:
    if "enum" in schema:
        return schema | {"enum": [*schema["enum"], None]}
    if "$ref" in schema:
        return either(schema["description"], schema, {"type": "null"})
    return schema | {"type": [schema["type"], "null"]}


def shared(name: str, definition: Schema, meaning: str | None = None) -> Schema:
    """A use of something that is defined once in the finished schema."""
    return {"description": meaning or definition["description"], "$ref": (name, definition)}


def finished(title: str, schema: Schema) -> Schema:
    """A document that stands alone, with all that is shared under `$defs`."""
    definitions: dict[str, Schema] = {}

    def resolved(part: Any) -> Any:
        match part:
            case tuple((name, definition)):
                definitions[name] = resolved(definition)
                return f"#/$defs/{name}"
            case dict():
                return {key: resolved(value) for key, value in part.items()}
            case list():
                return list(map(resolved, part))
        return part

    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": title}
    return {**head, **resolved(schema), "$defs": definitions}
