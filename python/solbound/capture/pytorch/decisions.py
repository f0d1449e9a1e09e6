"""Which of the values that Python reads could send the run down another path on other inputs.

No other path is ever run to find out, since a branch that the given inputs do not take may save or delete files.
"""

import ast
import linecache
import math
import sys
from collections.abc import Sequence
from functools import lru_cache
from types import FrameType
from typing import NamedTuple

from torch.optim.optimizer import _get_value

from solbound.capture.pytorch.replay import history, is_random
from solbound.capture.pytorch.tape import Ref, Step, Storage
from solbound.capture.user_code import call_user, shown

_LOGGING = {"print", "warn", "warning", "warning_once", "info", "debug", "error", "log", "add_scalar"}
_TESTS_FINITE = {"isnan", "isinf", "isposinf", "isneginf"}


class HostRead(NamedTuple):
    """Python has taken a value or a shape from a tensor that depends on data."""

    ref: Ref
    writer: Step | None
    source: str
    position: int
    """The number of steps on the tape then."""
    may_steer: bool
    """False if the code only checks or logs it."""


def _is_logging(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name in _LOGGING
    return False


def _only_checks(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.If):
        return isinstance(statement, ast.Assert | ast.Raise | ast.Pass) or _is_logging(statement)
    ends = statement.body[-1:] + statement.orelse[-1:]
    return any(isinstance(each, ast.Raise) for each in ends) or all(map(_is_inert, statement.body + statement.orelse))


def _is_inert(statement: ast.stmt) -> bool:
    return all(_only_checks(each) for each in ast.walk(statement) if isinstance(each, ast.stmt))


@lru_cache(maxsize=64)
def _checking_lines(source: str) -> set[int]:
    """The lines that hold nothing but an assertion, a test that guards an error, or a message."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # The file has changed since it was loaded.
        return set()
    lines: dict[bool, set[int]] = {True: set(), False: set()}
    for each in ast.walk(tree):
        if isinstance(each, ast.stmt):
            last = each.body[0].lineno - 1 if hasattr(each, "body") else each.end_lineno or 0
            lines[_only_checks(each)].update(range(each.lineno, max(last, each.lineno) + 1))
    return lines[True] - lines[False]


def caller_may_steer() -> bool:
    """Judges the statements on the stack, out to the first of the user's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not call_user.__code__:
        file = frame.f_code.co_filename
        # An optimiser reads its step count for the bias correction.
        if frame.f_code is _get_value.__code__ or frame.f_lineno in _checking_lines("".join(linecache.getlines(file))):
            return False
        if shown(file):
            break
        frame = frame.f_back
    return True


def _is_foregone(step: Step) -> bool:
    """Data are taken to be finite, and a uniform draw is never below a drop rate of zero."""
    if step.name in _TESTS_FINITE:
        return True
    if step.name in ("eq", "ne"):
        return bool(step.args[1] == step.args[0] or step.args[1] in (math.inf, -math.inf))
    if step.name in ("lt", "le", "gt", "ge"):
        draw = step.inputs[step.args[0].storage]
        return draw is not None and draw.name == "rand" and step.args[1] == 0
    return False


def first_decision(reads: Sequence[HostRead], steps: Sequence[Step]) -> HostRead | None:
    """The first read that may steer the run and can differ between runs. Weights that no step changes cannot."""
    own = set(steps)
    written = {ref.storage for step in steps for ref in step.outputs if ref is not None}
    fixed: set[Step] = set()

    def varies(storage: Storage, writer: Step | None) -> bool:
        return writer not in own and (storage.is_argument or storage.is_state or storage in written)

    for read in reads:
        if not read.may_steer:
            continue
        causes = history([read.writer], lambda step: step not in own or step in fixed or _is_foregone(step))
        if varies(read.ref.storage, read.writer) or any(
            is_random(step) or any(varies(*each) for each in step.inputs.items()) for step in causes
        ):
            return read
        fixed.update(causes)
    return None
