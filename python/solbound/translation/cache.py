"""Translations that passed, kept so that a model is asked only once. What is read here is always checked again."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

from solbound.support.files import cache_folder, write_whole

_VERSION = 1


class Entry(NamedTuple):
    reply: str
    model: str
    attempts: int


def entry_path(*key: str) -> Path:
    folder = cache_folder() / "translations"
    return folder / f"{hashlib.sha256(json.dumps([_VERSION, *key]).encode()).hexdigest()}.json"


def read_entry(path: Path) -> Entry | None:
    """One that is missing, damaged or of another version is a miss."""
    try:
        stored = json.loads(path.read_bytes())
        entry = Entry(*(stored[name] for name in Entry._fields))
        return entry if stored["version"] == _VERSION and list(map(type, entry)) == [str, str, int] else None
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def write_entry(path: Path, entry: Entry) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_whole(path, json.dumps({"version": _VERSION, **entry._asdict()}))
