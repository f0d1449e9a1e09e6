"""The user's mistakes, kept apart from ours."""

from pathlib import Path

from solbound._core import InputError, InternalError

__all__ = ["InputError", "InternalError", "read_text"]


def read_text(path: Path) -> str:
    """A user's text file, or an `InputError` that says why it cannot be read."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error
