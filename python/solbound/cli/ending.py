"""How a command ends when it is cut short: by Ctrl-C, or by a standard output that takes no more."""

import errno
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from solbound.errors import InputError
from solbound.support.interrupts import unswallowed

_GRACE_SECONDS = 3

# A worker's signals are not ours.
os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


def _watch(signals: int) -> None:
    with os.fdopen(signals, "rb", buffering=0) as numbers:
        while number := numbers.read(1):
            if number[0] == signal.SIGINT:
                time.sleep(_GRACE_SECONDS)
                os._exit(128 + signal.SIGINT)


@contextmanager
def _leaving_if_unheeded() -> Iterator[None]:
    """Python raises `KeyboardInterrupt` only between calls of native code, and a model may ignore it for ever."""
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    usual = signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(signals,), daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(usual)
        os.close(wake)


def _discard_output() -> None:
    """Python would try again as it exits, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@contextmanager
def ending() -> Iterator[None]:
    """Around the whole program. The statuses are those that a shell gives to a process that the signal has killed."""
    try:
        with _leaving_if_unheeded(), unswallowed():
            try:
                yield
            except SystemExit as leaving:
                # typer and rich both answer a closed pipe with status 1, which here means that a check failed.
                if isinstance(leaving.__context__, BrokenPipeError):
                    raise leaving.__context__ from None
                print(end="", flush=True)
                raise
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        _discard_output()
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _discard_output()
        raise InputError(f"cannot write {error.filename or 'the output'}: {error.strerror}") from error
