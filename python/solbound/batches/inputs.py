"""The files, packages and environment variables that a result rests on, so that a change to any of them is noticed."""

import hashlib
import os
import site
import stat
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from solbound.batches.environment import FRAMEWORK_SETTINGS, digest, watch_environment
from solbound.support.installation import PACKAGE, package_versions
from solbound.support.reads import Listener, declare_read

_MOST_HASHED_BYTES = 64 << 20
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), PACKAGE)
# What is read from these is covered by versions, or is the system's.
_LIBRARIES = tuple(f"{folder}/" for folder in (*_INSTALLED, "/proc", "/sys", "/etc", "/usr/lib", "/usr/share"))


def fingerprint(path: str) -> str | None:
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
    """The fingerprint of each, by the path that it was opened with."""
    packages: dict[str, str] = field(default_factory=dict)
    variables: list[str] = field(default_factory=list)
    salt: str = ""
    values: str = ""
    """The digest of the variables' values."""

    @staticmethod
    def of(paths: Iterable[str]) -> "Inputs":
        return Inputs({path: fingerprint(path) for path in paths})


@lru_cache(1)
def _users_modules(_guard: int, _loaded: int) -> dict[str, str]:
    """The files of the loaded modules that are not installed. It holds for a guard's children until more are loaded."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {
        name: file
        for name, file in files.items()
        if isinstance(file, str) and not file.startswith(_LIBRARIES) and name not in ("__main__", "__mp_main__")
    }


def survey_modules() -> None:
    """For a guard to do before it forks: a child that looks at every module has to copy thousands of pages."""
    _users_modules(os.getpid(), len(sys.modules))


class Recording(Listener):
    """Notes what this process reads from now on. It is for a workload's own process."""

    def __init__(self, own_files: list[str]) -> None:
        self._own = Inputs.of(own_files).files
        self._read: dict[str, str | None] = {}
        self._written: set[str] = set()
        self._environment = dict(os.environ)
        self._variables = watch_environment()
        self.listen()

    def on_write(self, path: str) -> None:
        self._written.add(path)

    def on_read(self, path: str) -> None:
        if path.startswith(_LIBRARIES) or ".dist-info/" in path or path in self._read or path in self._own:
            return
        # A file that is missing now may be there next time. These two raise nothing, which a hook must not.
        if os.path.isfile(path) or not os.path.exists(path):  # noqa: PTH110, PTH113
            self._read[path] = fingerprint(path)

    def unload_sibling_modules(self, folder: Path) -> None:
        """The caller may have imported a model's modules before they were edited. Others that it holds are noted."""
        for name, file in _users_modules(os.getppid(), len(sys.modules)).items():
            top = folder / name.partition(".")[0]
            if file == f"{top}.py" or (file.startswith(f"{top}/") and file.endswith(".py")):
                del sys.modules[name]
            else:
                declare_read(file)

    def inputs(self, with_packages: bool, salt: str) -> Inputs:
        """What the workload wrote itself is no input."""
        files = {path: found for path, found in self._read.items() if path not in self._written} | self._own
        versions = package_versions() if with_packages else {}
        loaded = {name: version for name, version in versions.items() if name in sys.modules}
        names = ["*"] if "*" in self._variables else sorted({*self._variables, *FRAMEWORK_SETTINGS * with_packages})
        return Inputs(files, loaded, names, salt, digest(names, salt, self._environment))
