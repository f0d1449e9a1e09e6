"""Users' TOML and JSON, within limits."""

import json
import re
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from solbound.errors import InputError, naming, read_text

_MOST_TOML_BYTES = 2**20
MOST_LEVELS = 32
TOO_DEEP = f"it is nested more than {MOST_LEVELS} levels deep, which is the limit"
# tomllib takes time and memory by the square of the number of parts in a key.
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(f"(?:{_KEY_PART}){{{MOST_LEVELS}}}")


def _parsed(text: str, parse: Callable[[str], Any], language: str) -> Any:
    try:
        whole = parse(text)
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"not valid {language}: {error}") from error
    level = [whole] if isinstance(whole, dict | list) else []
    for _ in range(MOST_LEVELS):
        members = (member for each in level for member in (each.values() if isinstance(each, dict) else each))
        level = [member for member in members if isinstance(member, (dict, list))]
    if level:
        raise InputError(TOO_DEEP)
    return whole


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, _MOST_TOML_BYTES)
    with naming(path):
        if _LONG_KEY.search(text):
            raise InputError(TOO_DEEP)
        tables: dict[str, Any] = _parsed(text, tomllib.loads, "TOML")
    return tables


def parse_json(text: str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    return _parsed(text, partial(json.loads, object_hook=object_hook), "JSON")
