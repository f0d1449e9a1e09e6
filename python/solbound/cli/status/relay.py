"""A process that draws the status line, and through which the command's output reaches the terminal.

A thread would stand still while native code holds the GIL, and could not erase the line before native code or a child
process prints. The command writes to a pseudo-terminal, so what it runs still finds a terminal there.
"""

import os
import select
import signal
import stat
import termios
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

from solbound.cli.status.screen import Screen
from solbound.support import progress

# A request is a line that starts with one of these. The last two are answered with a byte.
_SHOW, _HOLD, _HIDE = "s", "h", "x"
_TICK_SECONDS = 0.1
# More than a pseudo-terminal holds. With no limit, a child that prints for ever would keep a request waiting.
_MOST_READS = 64


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


class _Relay:
    """The life of that process. It ends when all who can write to it have gone."""

    def __init__(self, output: int, requests: int, answers: int, delay: float) -> None:
        self._output, self._requests, self._answers, self._delay = output, requests, answers, delay
        self._screen = Screen(2)
        self._started = self._hidden_until = time.monotonic()
        self._mode, self._text, self._unread = _SHOW, "", b""
        self._sources = [output, requests]
        self._is_interrupted = False

    def run(self) -> None:
        signal.signal(signal.SIGINT, self._interrupt)
        signal.signal(signal.SIGWINCH, lambda *_: termios.tcsetwinsize(self._output, termios.tcgetwinsize(2)))
        os.set_blocking(self._output, False)
        due = time.monotonic()
        while self._sources:
            patience = max(due - time.monotonic(), 0) if self._mode == _SHOW else None
            ready = select.select(self._sources, [], [], patience)[0]
            self._pass_on()
            if self._requests in ready:
                self._obey()
            if self._mode == _SHOW and time.monotonic() >= due:
                self._draw()
                due = time.monotonic() + _TICK_SECONDS

    def _interrupt(self, *_: object) -> None:
        self._is_interrupted = True

    def _pass_on(self) -> None:
        for _ in range(_MOST_READS * (self._output in self._sources)):
            try:
                output = os.read(self._output, 1 << 16)
            except BlockingIOError:
                return
            except OSError:
                # Linux's way to say that the last writer has gone.
                output = b""
            if not output:
                self._sources.remove(self._output)
                return
            self._screen.pass_on(output)

    def _obey(self) -> None:
        received = os.read(self._requests, 1 << 16)
        *lines, self._unread = (self._unread + received).split(b"\n")
        for line in lines:
            if self._mode == _HIDE:
                self._hidden_until = time.monotonic() + self._delay
            self._mode, self._text = chr(line[0]), line[1:].decode(errors="replace")
            if self._mode != _SHOW:
                self._pass_on()
                self._draw()
                with suppress(BrokenPipeError):
                    os.write(self._answers, b".")
        if not received:
            self._mode = _HIDE
            self._pass_on()
            self._screen.erase()
            self._sources.remove(self._requests)
            os.close(self._answers)

    def _draw(self) -> None:
        now = time.monotonic()
        seconds = now - self._started
        if self._mode == _HIDE or self._is_interrupted:
            self._screen.erase()
        # After its results a command is about to end, and their reader may be printing them.
        elif seconds >= self._delay and (self._text or now >= self._hidden_until):
            self._screen.draw(f"[{_clock(seconds)}] {self._text or 'working'}")


def _live(output: int, requests: int, answers: int, delay: float) -> NoReturn:
    try:
        # It outlasts the command, to erase the line and to pass on the last words.
        for number in (signal.SIGTERM, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)
        # The reader of a pipe waits until every copy of it is closed.
        os.dup2(2, 1)
        _Relay(output, requests, answers, delay).run()
    finally:
        os._exit(0)


class _Connection:
    """The command's end, which is a `progress.Display`. A command goes on if the relay does not."""

    def __init__(self, requests: int, answers: int) -> None:
        self._requests, self._answers = requests, answers
        self._is_open = True
        # Results that pass through the relay erase the line themselves, and those for a file need not.
        self._has_reader = stat.S_IFMT(os.fstat(1).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)
        # The relay learns of the command's death when the last copy is closed.
        os.register_at_fork(after_in_child=self._drop)

    def show(self, text: str) -> None:
        with suppress(OSError):
            self._send(_SHOW + text)

    def hold(self, text: str | None) -> None:
        if text is None and not self._has_reader:
            return
        with suppress(OSError):
            self._send(_HIDE if text is None else _HOLD + text)
            os.read(self._answers, 1)

    def close(self) -> None:
        """Returns when the line is erased, and all output so far is on the terminal."""
        if self._is_open:
            self._is_open = False
            os.close(self._requests)
            with os.fdopen(self._answers, "rb") as answers:
                answers.read()

    def _send(self, request: str) -> None:
        # No terminal is wider, and a pipe takes this much in one piece.
        os.write(self._requests, request.encode()[: select.PIPE_BUF - 1] + b"\n")

    def _drop(self) -> None:
        if self._is_open:
            self._is_open = False
            os.close(self._requests)
            os.close(self._answers)


def _start(delay: float, stack: ExitStack) -> _Connection:
    """Starts the relay, and sends to it the streams that go to the terminal until `stack` is closed."""
    with ExitStack() as ours:
        output, stand_in = os.openpty()
        ours.callback(os.close, output)
        ours.callback(os.close, stand_in)
        modes = termios.tcgetattr(stand_in)
        # The real terminal translates the ends of lines.
        modes[1] &= ~termios.OPOST
        termios.tcsetattr(stand_in, termios.TCSANOW, modes)
        termios.tcsetwinsize(stand_in, termios.tcgetwinsize(2))
        requests, to_relay = os.pipe()
        ours.callback(os.close, requests)
        from_relay, answers = os.pipe()
        ours.callback(os.close, answers)
        connection = _Connection(to_relay, from_relay)
        stack.callback(connection.close)
        # Python warns of the thread that waits for Ctrl-C, which holds no lock that the relay needs.
        with warnings.catch_warnings(action="ignore"):
            if os.fork() == 0:
                os.close(stand_in)
                _live(output, requests, answers, delay)
        for stream in [each for each in (1, 2) if os.isatty(each) and os.path.sameopenfile(each, 2)]:
            terminal = os.dup(stream)
            stack.callback(os.close, terminal)
            stack.callback(os.dup2, terminal, stream)
            os.dup2(stand_in, stream)
    return connection


@contextmanager
def relayed(delay: float) -> Iterator[None]:
    """With no pseudo-terminal or process to spare, the command runs without a status line."""
    with ExitStack() as stack:
        with suppress(OSError, termios.error):
            stack.enter_context(progress.shown_on(_start(delay, stack)))
        yield
