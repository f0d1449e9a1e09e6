"""Keeps a program that nobody has read from taking the machine."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from solbound import _core
from solbound.errors import InternalError
from solbound.validation.checking.verdict import FaultError
from solbound.validation.reference import Sizes

MOST_CHARACTERS = 2**16
MOST_SECONDS = 20
MOST_BYTES = 2**30
MOST_EFFORT = 2e9
"""Scalar operations in one run. That takes seconds."""


def check_length(text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise FaultError("limit", f"the program has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}")


def dry_run(text: str, settings: Sequence[Sizes], *, lift: bool = False) -> None:
    """Parses and verifies in a child process, which can be stopped. What ends in time there is safe to do here."""
    job = {"core": _core.__file__, "text": text, "settings": [dict(each) for each in settings], "lift": lift}
    job |= {"bytes": 2 * MOST_BYTES, "seconds": MOST_SECONDS}
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("dry_run.py"))]
    too_intricate = (
        f"the program cannot be analysed within {MOST_SECONDS} s and {2 * MOST_BYTES >> 30} GiB; "
        "write fewer statements, with simpler guards and subscripts"
    )
    try:
        child = subprocess.run(
            command, input=json.dumps(job), capture_output=True, text=True, timeout=MOST_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        raise FaultError("limit", too_intricate) from None
    if child.returncode < 0 or "MemoryError" in child.stderr:
        raise FaultError("limit", too_intricate)
    if child.returncode != 0:
        raise InternalError(f"the check's child process failed: {child.stderr.strip().splitlines()[-1:]}")


def excess_cost(program: _core.Program) -> str | None:
    """Why it may not be run, if so."""
    effort, peak_bytes = program.execution_effort(), program.execution_cost()[2]
    if effort <= MOST_EFFORT and peak_bytes <= MOST_BYTES:
        return None
    return (
        f"the program takes {effort:.1e} operations and {peak_bytes / 2**20:,.0f} MiB, and the limits are "
        f"{MOST_EFFORT:.0e} and {MOST_BYTES >> 20:,} MiB; write extents with the named sizes, not with numbers"
    )
