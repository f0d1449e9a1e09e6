"""Saved results, and what changed between two of them."""

import os
from pathlib import Path
from typing import Protocol

from solbound import _core
from solbound.errors import InputError, read_text
from solbound.result import Result
from solbound.support.structured import parse_json


class _HasJson(Protocol):
    def to_json(self) -> str: ...


Saved = _core.SavedResult | _HasJson | str | os.PathLike[str]


class Difference(Result):
    """What changed from one result to another."""

    kind = "diff"


def read_result(saved: Saved) -> _core.SavedResult:
    if isinstance(saved, _core.SavedResult):
        return saved
    if not isinstance(saved, str | os.PathLike):
        return _core.SavedResult.read(saved.to_json())
    text = read_text(Path(saved))
    try:
        # For its limit on nesting, which the core follows by recursion.
        parse_json(text)
    except InputError as error:
        raise InputError(f"{saved} is cut off or is no result ({error}); save one with --save or --json") from error
    try:
        return _core.SavedResult.read(text)
    except InputError as error:
        raise InputError(f"{saved}: {error}") from error


def diff(before: Saved, after: Saved) -> Difference:
    """Compares two results of `analyze`, `headroom` or `trace`, or the files that hold their JSON."""
    return Difference(_core.difference_json(read_result(before), read_result(after)))
