"""The line on a terminal that says what a command is doing, once it has run for a while."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext

DELAY_SECONDS = 2.0


def status_line() -> AbstractContextManager[None]:
    """Around a command. Shows the stages of `support.progress`."""
    if sys.stdout is None or not os.isatty(2) or os.environ.get("TERM") in ("dumb", "unknown"):
        return nullcontext()
    from solbound.cli.status.relay import relayed

    return relayed(DELAY_SECONDS)
