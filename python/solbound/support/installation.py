"""What is installed, as far as it can change a number."""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

from solbound import _core

PACKAGE = Path(__file__).parents[1]


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)).hexdigest()[:12]


@cache
def release() -> str:
    """The version, with a digest of the Python code and the catalog. Two builds of one source agree on it."""
    files = sorted(path for pattern in ("*.py", "*.toml") for path in PACKAGE.rglob(pattern))
    return f"{metadata.version('solbound')}+{_digest(files)}"


@cache
def build() -> str:
    return f"{release()}.{_digest([Path(_core.__file__)])}"


def package_versions() -> dict[str, str]:
    """From the names of the `.dist-info` folders, which is a hundred times as quick as reading them."""
    folders = (folder for entry in reversed(sys.path) for folder in Path(entry).glob("*.dist-info"))
    return {name.lower(): version for name, _, version in (folder.stem.partition("-") for folder in folders)}
