"""A terminal that a status line shares with other output."""

import os
import re
import select
import sys
import termios
from contextlib import suppress

_ERASE = b"\r\x1b[K"
_STYLE = re.compile(rb"\x1b\[[0-9;?]*[mhlK]")
# For the "^C" that the terminal echoes. A line that has wrapped cannot be erased.
_SPARE_COLUMNS = 3


def _fitted(text: str, columns: int) -> str:
    """Any letter beyond ASCII may take two columns."""
    used = 0
    for position, letter in enumerate(text):
        used += 1 if letter.isascii() else 2
        if used > columns:
            return text[: max(position - 3, 0)] + "..."
    return text


class Screen:
    def __init__(self, terminal: int) -> None:
        self._terminal = terminal
        self._drawn = b""
        self._is_line_free = True
        self._usually_echoes = self._echoes()

    def pass_on(self, output: bytes) -> None:
        self.erase()
        self._write(output)
        # A progress bar of the user's own ends by writing spaces over itself.
        if text := _STYLE.sub(b"", output).rstrip(b"\r"):
            self._is_line_free = text.endswith(b"\n") or (text.rpartition(b"\r")[2].isspace() and b"\r" in text)

    def draw(self, text: str) -> None:
        """Does nothing while the line is another's: one that is not finished, a shell's, or a prompt for a password."""
        if not self._is_line_free or self._is_in_background() or (self._usually_echoes and not self._echoes()):
            return
        encoding = sys.stderr.encoding
        columns = (os.get_terminal_size(self._terminal).columns or 80) - _SPARE_COLUMNS
        line = _fitted(text.encode(encoding, "backslashreplace").decode(encoding), columns).encode(encoding)
        if line != self._drawn:
            self._write(_ERASE + line)
            self._drawn = line

    def erase(self) -> None:
        if self._drawn and not self._is_in_background():
            self._write(_ERASE)
        self._drawn = b""

    def _echoes(self) -> bool:
        return bool(termios.tcgetattr(self._terminal)[3] & termios.ECHO)

    def _is_in_background(self) -> bool:
        with suppress(OSError):
            return os.tcgetpgrp(self._terminal) not in (0, os.getpgrp())
        return False

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._terminal, data) :]
            except BlockingIOError:
                # Another program may have left the terminal non-blocking.
                select.select([], [self._terminal], [])
