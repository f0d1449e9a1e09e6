"""Writing results to files."""

import codecs
import mmap
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from solbound.errors import InputError
from solbound.support.reads import Listener, unheard

# What is read of a folder that is given as a model or a problem.
_READ_IN_FOLDERS = ("config.json", "definition.json", "workload.jsonl")
_HEAD_BYTES = 1 << 16


def _files_named(word: str) -> Iterator[Path]:
    """In an argument such as FILE, FILE.py:NAME, FOLDER#LABEL, OPERATOR=FILE or FILE,FILE."""
    for part in {word, *re.split("[:=,#]", word)} - {""}:
        yield from (Path(part, inside) for inside in ("", *_READ_IN_FOLDERS))


def _standard_stream(path: Path) -> int | None:
    """Standard output or error, if that is what the path leads to."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _replaces(path: Path, source: object) -> InputError:
    return InputError(f"writing {path} would replace the input {source}; name another file")


def check_destination(path: Path, inputs: Iterable[str | os.PathLike[str]] = ()) -> None:
    """Refuses, before any long work, a place that cannot be written or that one of the `inputs` names."""
    folder = Path(os.path.realpath(path)).parent
    try:
        if path.is_dir() or not folder.is_dir():
            raise InputError(f"cannot write {path}: name a file in a folder that exists")
        if _standard_stream(path) is not None or (path.exists() and not path.is_file()):
            return
        if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise InputError(f"cannot write {path}: it or its folder is read-only")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    for source in (each for word in inputs for each in _files_named(os.fspath(word))):
        with suppress(OSError, ValueError):
            if source.samefile(path):
                raise _replaces(path, source)


def _replace(final: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=final.parent, prefix=".solbound-") as folder:
        draft = Path(folder) / "draft"
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            # Or a crash could leave the new name on an empty file. A full disk may show only now.
            os.fsync(file.fileno())
        if final.exists():
            shutil.copymode(final, draft)
        draft.replace(final)


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SOLBOUND_CACHE") or base / "solbound")


def write_whole(path: Path, text: str | bytes) -> None:
    """The file gets all of the text, or stays as it was. A symbolic link is followed, and stays."""
    check_destination(path)
    content = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    try:
        if (descriptor := _standard_stream(path)) is not None:
            sys.stdout.flush()
            with os.fdopen(descriptor, "wb", closefd=False) as stream:
                stream.write(content)
        elif path.exists() and not path.is_file():
            # A device or a pipe must not be replaced.
            path.write_bytes(content)
        else:
            _replace(Path(os.path.realpath(path)), content)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _is_binary(path: Path) -> bool:
    try:
        with unheard(), path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except OSError:
        return False
    except UnicodeDecodeError:
        return True
    return b"\0" in head


class Destination(Listener):
    """A file that a command will write, unless anything reads it in the meantime, under any name.

    Make it before the work starts. What can be refused at once is: see `check_destination`.
    """

    def __init__(self, path: Path, inputs: Iterable[str | os.PathLike[str]] = (), is_result: bool = False) -> None:
        """`is_result` says that a file which is there already is known to be an earlier result."""
        check_destination(path, inputs)
        self.path = path
        # Shared with forked processes, so that a read counts even if the reader is killed.
        self._read_as = mmap.mmap(-1, mmap.PAGESIZE)
        if path.is_file() and _standard_stream(path) is None:
            # A model's native code reads weights and images unheard. No earlier result looks like those.
            if not is_result and _is_binary(path):
                raise InputError(f"{path} is not text, so it may be an input; name another file, or remove it first")
            self._status = path.stat()
            self.listen()

    def on_read(self, path: str) -> None:
        with suppress(OSError, ValueError):
            if os.path.samestat(Path(path).stat(), self._status):
                self._read_as[:] = os.fsencode(path)[-mmap.PAGESIZE :].ljust(mmap.PAGESIZE, b"\0")

    def check(self) -> None:
        """Refuses a file that has been read."""
        if source := self._read_as[:].rstrip(b"\0"):
            raise _replaces(self.path, os.fsdecode(source))

    def write(self, text: str | bytes) -> None:
        self.check()
        write_whole(self.path, text)
