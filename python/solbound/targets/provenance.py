"""Who wrote the Loop IR that a bound rests on, where capture did not."""

from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Provenance:
    source: str
    """The file or the operator that was translated."""
    model: str | None = None
    file: str | None = None
    attempts: int | None = None
    cached: bool = False
    checked_on: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_check(self, checked_on: str, warnings: Iterable[str]) -> None:
        self.checked_on = list(dict.fromkeys([*self.checked_on, checked_on]))
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))
