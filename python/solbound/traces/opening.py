"""Tells a profiler's file by its content, and hands it to its reader."""

import gzip
import os
from pathlib import Path

from solbound import _core
from solbound.errors import InputError

_CHUNK_BYTES = 1 << 20


def open_trace(path: str | os.PathLike[str]) -> _core.Trace:
    """The timeline in a profiler's file."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            return _core.read_json_trace(lambda: stream.read1(_CHUNK_BYTES))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
