"""What a check of a program found."""

from dataclasses import dataclass
from typing import Literal

from solbound import _core
from solbound.validation.result import Check

Kind = Literal["passed", "syntax", "refused", "shape", "structure", "value", "dormant", "limit", "reference"]
"""`refused` changes counts without changing values, and `structure` is what the verifier finds. `dormant` is a part
that no run reached. `reference` is no fault of the program: its reference checks nothing."""


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    fault: str = ""
    """What is wrong and where, for whoever wrote the program."""
    program: _core.Program | None = None
    """At the full size, and with nothing that would raise its bound unseen. Only if it passed."""
    checked_on: str = ""
    checks: tuple[Check, ...] = ()
    """One for each result, if it passed."""
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return self.kind == "passed"


class FaultError(Exception):
    """Ends a check."""

    def __init__(self, kind: Kind, fault: str) -> None:
        super().__init__(fault)
        self.kind = kind
