"""Users' TOML and JSON, within limits."""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from solbound.errors import InputError, naming, read_text

_MOST_TOML_BYTES = 2**20
_MOST_LEVELS = 32
_TOO_DEEP = f"it is nested more than {_MOST_LEVELS} levels deep, which is the limit"
# tomllib takes time and memory by the square of the number of parts in a key.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(f"(?:{_KEY_PART}){{{_MOST_LEVELS}}}")


def _parsed(text: str, parse: Callable[[str], Any], language: str) -> Any:
    try:
        whole = parse(text)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"not valid {language}: {error}") from error
    level = [whole] if isinstance(whole, dict | list) else []
    for _ in range(_MOST_LEVELS):
        members = (member for each in level for member in (each.values() if isinstance(each, dict) else each))
        level = [member for member in members if isinstance(member, (dict, list))]
    if level:
        raise InputError(_TOO_DEEP)
    return whole


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, _MOST_TOML_BYTES)
    with naming(path):
        if _LONG_KEY.search(text):
            raise InputError(_TOO_DEEP)
        tables: dict[str, Any] = _parsed(text, tomllib.loads, "TOML")
    return tables


def parse_json(text: str) -> Any:
    return _parsed(text, json.loads, "JSON")
