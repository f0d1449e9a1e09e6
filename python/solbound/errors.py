"""The user's mistakes, kept apart from ours."""

from importlib.util import find_spec
from pathlib import Path

from solbound._core import InputError, InternalError

__all__ = ["InputError", "InternalError", "TranslationFailed", "read_text", "require"]


class TranslationFailed(Exception):
    """No translation or definition agreed with its source, so there is no bound."""


def read_text(path: Path) -> str:
    """A user's text file, or an `InputError` that says why it cannot be read."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def require(package: str, purpose: str, extra: str) -> None:
    """Raises an `InputError` that says how to install an optional package, if it is missing."""
    if find_spec(package) is None:
        raise InputError(
            f"{purpose} needs {package}; run `pip install {package}`, or install solbound's [{extra}] extra"
        )
