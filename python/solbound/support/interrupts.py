"""Stopping work on the main thread: on Ctrl-C, and after a time."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class _Overdue(BaseException):
    """Not an `Exception`, which the code that it is to stop may catch."""


def _can_handle_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def unswallowed() -> Iterator[None]:
    """Ctrl-C leaves as a `KeyboardInterrupt`, even if the code inside catches it or turns it into another error."""
    usual = signal.getsignal(signal.SIGINT)
    if not (callable(usual) and _can_handle_signals()):
        yield
        return
    was_pressed = False

    def note(number: int, frame: FrameType | None) -> None:
        nonlocal was_pressed
        try:
            usual(number, frame)
        except KeyboardInterrupt:
            was_pressed = True
            raise

    try:
        signal.signal(signal.SIGINT, note)
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if was_pressed and not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt


@contextmanager
def time_limit(seconds: float, error: Exception) -> Iterator[None]:
    """Raises `error` after that long. There is no limit off the main thread, or if the program uses alarms itself."""
    if not _can_handle_signals() or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:
        yield
        return
    is_overdue = False

    def stop(_number: int, _frame: FrameType | None) -> None:
        nonlocal is_overdue
        is_overdue = True
        raise _Overdue

    signal.signal(signal.SIGALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        if is_overdue:
            raise error from None
