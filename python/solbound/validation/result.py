"""What a validation found."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from solbound import _core

Mode = Literal["auto", "whole", "operators"]


def fits_executor(program: _core.Program) -> bool:
    """Whether it runs in well under a minute on one core."""
    products, points, peak_bytes = program.execution_cost()
    return products <= 5e10 and points <= 1e9 and peak_bytes <= 2**30


@dataclass(frozen=True)
class Check:
    """One comparison: of an output, or of an operator."""

    name: str
    passed: bool
    detail: str
    error: float = 0.0
    """The largest difference, relative to the element plus the root mean square of its tensor."""
    is_rounding: bool = False
    """A failure that shows nothing, because the result is so sensitive that rounding decides it."""


def worst_of(checks: Iterable[Check]) -> Check:
    return max(checks, key=lambda check: (not check.passed, check.error))


def of_operator(name: str, shapes: Sequence[Sequence[int]], checks: Iterable[Check]) -> Check:
    """One check for all the outputs of an operator that ran on operands of these shapes."""
    worst, shown = worst_of(checks), ", ".join(str(list(each)) for each in shapes[:4]) or "no operands"
    return Check(name, worst.passed, f"on {shown}: {worst.detail}", worst.error)


@dataclass(frozen=True)
class Validation:
    """From `validate`: whether Loop IR computes what its source does, with each comparison that was made."""

    source: str
    mode: Literal["whole", "operators", "reference"]
    """`whole` ran the model end to end. `operators` ran each distinct operator alone, at reduced sizes. `reference` ran
    a `.loop` file beside a source."""
    checks: list[Check]
    notes: tuple[str, ...] = ()
    """What a `.loop` file was checked on, and what was taken as stated."""

    @property
    def passed(self) -> bool:
        """Whether something was compared, and all of it agreed."""
        return bool(self.checks) and all(check.passed for check in self.checks)

    def to_dict(self) -> dict[str, Any]:
        """What `solbound validate --json` prints."""
        checks = [asdict(check) for check in self.checks]
        return {
            "schema": 1,
            "workload": {"source": self.source},
            "passed": self.passed,
            "mode": self.mode,
            "checks": checks,
            "notes": list(self.notes),
        }


def in_mode(
    source: str,
    mode: Mode,
    is_possible: Callable[[], bool],
    whole: Callable[[], list[Check]],
    operators: Callable[[], list[Check]],
) -> Validation:
    """`auto` checks the whole model if that `is_possible`, and else its operators."""
    if mode == "whole" or (mode == "auto" and is_possible()):
        checks = whole()
        # Once rounding has spoilt one tensor, those computed from it show nothing either.
        if mode == "whole" or not any(check.is_rounding for check in checks):
            return Validation(source, "whole", checks)
    return Validation(source, "operators", operators())
