"""The files and packages that a result rests on, so that a change to any of them is noticed."""

import hashlib
import os
import site
import stat
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from solbound.batches.installation import PACKAGE, package_versions

_MOST_HASHED_BYTES = 64 << 20
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), PACKAGE)
# What is read from these is covered by versions, or is the system's.
_LIBRARIES = tuple(f"{folder}/" for folder in (*_INSTALLED, "/proc", "/sys", "/etc", "/usr/lib", "/usr/share"))


def stamp(path: str) -> str | None:
    """A digest of the content, or the size and time of a large file or a pipe. None if it cannot be read."""
    try:
        status = Path(path).stat()
        if status.st_size > _MOST_HASHED_BYTES or not stat.S_ISREG(status.st_mode):
            return f"{status.st_size}@{status.st_mtime_ns}"
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except (OSError, ValueError):
        return None


@dataclass(frozen=True)
class Inputs:
    files: dict[str, str | None]
    """The stamp of each, by the path that it was opened with."""
    packages: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(paths: Iterable[str]) -> "Inputs":
        return Inputs({path: stamp(path) for path in paths})


class Recording:
    """Notes what this process reads from now on. It cannot be undone, so it is for a workload's own process."""

    def __init__(self, own_files: list[str]) -> None:
        self._own = Inputs.of(own_files).files
        self._read: dict[str, str | None] = {}
        self._written: set[str] = set()
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.rename":
            self._written.add(os.fsdecode(arguments[1]))
        elif event == "open" and not isinstance(arguments[0], int):
            path = os.fsdecode(arguments[0])
            if arguments[2] & (os.O_WRONLY | os.O_CREAT):
                self._written.add(path)
            else:
                self._note(path)

    def _note(self, path: str) -> None:
        if path.endswith(".pyc"):
            with suppress(ValueError):
                path = source_from_cache(path)
        if path.startswith(_LIBRARIES) or ".dist-info/" in path or path in self._read or path in self._own:
            return
        # A file that is missing now may be there next time. These two raise nothing, which a hook must not.
        if os.path.isfile(path) or not os.path.exists(path):  # noqa: PTH110, PTH113
            # Stamping opens the file, and so comes here again.
            self._read[path] = None
            self._read[path] = stamp(path)

    def forget_neighbours(self, folder: Path) -> None:
        """The caller may have imported a model's modules before they were edited. Others that it holds are noted."""
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(file, str) or file.startswith(_LIBRARIES) or name in ("__main__", "__mp_main__"):
                continue
            top = folder / name.partition(".")[0]
            if file == f"{top}.py" or (file.startswith(f"{top}/") and file.endswith(".py")):
                del sys.modules[name]
            else:
                self._note(file)

    def inputs(self, with_packages: bool) -> Inputs:
        """What the workload wrote itself is no input."""
        files = {path: found for path, found in self._read.items() if path not in self._written} | self._own
        versions = package_versions() if with_packages else {}
        return Inputs(files, {name: version for name, version in versions.items() if name in sys.modules})
