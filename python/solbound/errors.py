"""The user's mistakes, kept apart from ours."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import webencodings  # type: ignore[import-untyped]

from solbound._core import InputError, InternalError

__all__ = ["InputError", "InternalError", "TranslationFailed", "naming", "ran_out_of_memory", "read_text", "require"]

# How C++, PyTorch's allocator and the dynamic loader say it, in errors of other types.
_NO_MEMORY = ("std::bad_alloc", "can't allocate memory", "Cannot allocate memory", "failed to map segment from shared")


class TranslationFailed(Exception):
    """No translation or definition agreed with its source, so there is no bound."""


def ran_out_of_memory(error: BaseException | None) -> bool:
    """Whether that is the error, or what led to it."""
    while error is not None:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return True
        if isinstance(error, RuntimeError | ImportError | OSError) and any(each in str(error) for each in _NO_MEMORY):
            return True
        error = error.__cause__
    return False


def read_text(path: Path, most_bytes: int = 2**28) -> str:
    """A user's text file, or an `InputError` that says why it cannot be read. UTF-16 is known by its mark."""
    try:
        with path.open("rb") as file:
            # A pipe or a device has no size until it is read.
            content = None if path.stat().st_size > most_bytes else file.read(most_bytes + 1)
        if content is None or len(content) > most_bytes:
            raise InputError(f"{path} is larger than {most_bytes >> 20} MiB, the limit for such a file")
        text: str = webencodings.decode(content, "utf-8", errors="strict")[0]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        way_out = "save a spreadsheet as CSV" if error.object.startswith(b"PK\3\4") else "save it as UTF-8"
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); {way_out}") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def require(package: str, purpose: str, extra: str) -> None:
    """Raises an `InputError` that says how to install an optional package, if it is missing."""
    if find_spec(package) is None:
        raise InputError(
            f"{purpose} needs {package}; run `pip install {package}`, or install solbound's [{extra}] extra"
        )


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts the option, key or file at fault in front of an error's message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
