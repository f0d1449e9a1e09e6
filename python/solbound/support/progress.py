"""Says what long work is doing. It is silent, and next to free, unless the command line has set a display."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from typing import Protocol

from solbound.support.formats import one_line

_TIMED_REDRAW_SECONDS = 1.0


class Display(Protocol):
    def show(self, text: str) -> None:
        """Returns at once, and the display keeps its clock running. The text is empty if no stage is open."""

    def hold(self, text: str | None) -> None:
        """Returns when the text is drawn, or for None erased. The display then rests until the next call."""


_display: Display | None = None
_stages: list["Stage"] = []


class Stage(ContextDecorator):
    """Open inside a `with`, or a function that it decorates. Stages nest, and the display names all that are open."""

    def __init__(self, doing: str | None, timed: bool) -> None:
        self._doing, self._timed = doing, timed
        self._reached = ""
        self._drawn_at = 0.0

    def __enter__(self) -> "Stage":
        if _display and threading.current_thread() is threading.main_thread():
            _stages.append(self)
            self._redraw()
        return self

    def __exit__(self, *_: object) -> None:
        if self in _stages:
            _stages.remove(self)
            self._redraw()

    def advance(self, done: int, total: int) -> None:
        """Shown as "3 of 10"."""
        self._reach(f", {done:,} of {total:,}")

    def advance_share(self, done: float, total: float) -> None:
        """Shown as "30%". A total of 0 is unknown, like the size of a pipe."""
        if total > 0:
            self._reach(f", {min(int(100 * done / total), 100)}%")

    def _reach(self, reached: str) -> None:
        is_due = time.monotonic() - self._drawn_at >= _TIMED_REDRAW_SECONDS if self._timed else reached != self._reached
        self._reached = reached
        if is_due and self in _stages:
            self._redraw()

    def _redraw(self) -> None:
        assert _display
        text = ": ".join(dict.fromkeys(one_line(f"{each._doing}{each._reached}") for each in _stages))
        if any(each._doing is None for each in _stages):
            _display.hold(None)
        elif any(each._timed for each in _stages):
            _display.hold(text)
        else:
            _display.show(text)
        self._drawn_at = time.monotonic()


def stage(doing: str, *, timed: bool = False) -> Stage:
    """As in `with stage("capturing model.py"):`.

    While a `timed` stage is open the display works only inside this module's calls, so call them between measurements.
    """
    return Stage(doing, timed)


def hidden() -> Stage:
    """Around the printing of results, which may reach the terminal through another program."""
    return Stage(None, timed=False)


def _silence() -> None:
    global _display
    _display = None
    _stages.clear()


@contextmanager
def shown_on(display: Display) -> Iterator[None]:
    """Only the main thread of this process is heard."""
    global _display
    _display = display
    try:
        yield
    finally:
        _silence()


os.register_at_fork(after_in_child=_silence)
