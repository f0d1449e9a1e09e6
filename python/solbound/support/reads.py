"""Hears which files this process reads, whoever's code reads them."""

import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import source_from_cache
from typing import Any
from urllib.parse import unquote, urlsplit

_DECLARED = "solbound.read"
_is_unheard = ContextVar("is_unheard", default=False)
_listeners: "list[weakref.ref[Listener]]" = []


class Listener:
    """Its methods are called from inside `open` and the like, so they must raise nothing."""

    def listen(self) -> None:
        """From now on, for as long as this object lives; in forked processes too."""
        _install()
        _listeners[:] = [*(each for each in _listeners if each() is not None), weakref.ref(self)]

    def on_read(self, path: str) -> None:
        """The file need not exist."""

    def on_write(self, path: str) -> None:
        """Is called before the file changes."""


def declare_read(path: str | os.PathLike[str]) -> None:
    """For an input that Python does not open here: native code or another process does, or it is only referred to."""
    sys.audit(_DECLARED, path)


@contextmanager
def unheard() -> Iterator[None]:
    """For a look at files that does not make them inputs."""
    token = _is_unheard.set(True)
    try:
        yield
    finally:
        _is_unheard.reset(token)


def _opened(path: Any, _mode: object, flags: int) -> tuple[list[Any], list[Any]]:
    keeps_content = flags & os.O_ACCMODE != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL)
    return [path] * keeps_content, [path] * bool(flags & (os.O_WRONLY | os.O_CREAT))


def _database(name: Any) -> tuple[list[Any], list[Any]]:
    written = os.fsdecode(name)
    return [unquote(urlsplit(written).path) if written.startswith("file:") else written], []


# By audit event, the files that its arguments say are read and written.
_EVENTS: dict[str, Any] = {
    _DECLARED: lambda path: ([path], []),
    "open": _opened,
    "os.rename": lambda _old, new, *_: ([], [new]),
    # Only an extension module has its file here. Others are opened.
    "import": lambda _name, file, *_: ([file], []),
    "ctypes.dlopen": lambda name: ([name], []),
    "sqlite3.connect": _database,
}


def _paths(given: list[Any]) -> Iterator[str]:
    for path in (os.fsdecode(each) for each in given if isinstance(each, str | bytes | os.PathLike)):
        if path.endswith(".pyc"):
            # A module's source is not opened once it has been compiled.
            with suppress(ValueError):
                path = source_from_cache(path)
        yield path


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or _is_unheard.get():
        return
    with unheard(), suppress(TypeError, ValueError):
        read, written = _EVENTS[event](*arguments)
        for listener in filter(None, [each() for each in _listeners]):
            for path in _paths(read):
                listener.on_read(path)
            for path in _paths(written):
                listener.on_write(path)


@cache
def _install() -> None:
    """A hook cannot be removed and slows Python a little, so there is none until something listens."""
    sys.addaudithook(_hear)
