"""Results go to standard output, and everything else to standard error."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from solbound.support import progress
from solbound.support.formats import one_line, printable
from solbound.views.blocks import Document


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """For the time that the user's code runs. Covers what native code and child processes print."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)


def tell(kind: str, message: str) -> None:
    """A warning is one line, whatever names it holds. An error may quote the lines at fault."""
    print(f"{kind}: {one_line(message) if kind == 'warning' else printable(message)}", file=sys.stderr)


def show(document: Document) -> None:
    from solbound.views.writers.terminal import console, write

    write(document, console())


def print_data(text: str) -> None:
    """In UTF-8, as a file would have it, whatever the locale."""
    sys.stdout.flush()
    with progress.hidden(), open(sys.stdout.fileno(), "wb", closefd=False) as stream:
        stream.write(text.encode(errors="backslashreplace"))


def print_program(text: str) -> None:
    """A file or a pipe gets the names in it exactly, so that it can be read back. A terminal must not act on them."""
    print_data(printable(text) if sys.stdout.isatty() else text)
