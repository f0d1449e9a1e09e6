"""Who wrote the Loop IR that a bound rests on, where capture did not."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field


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


def with_provenance(result: str, translations: Sequence[Provenance]) -> str:
    """The JSON of a report or a curve, with its `translations` and their warnings."""
    if not translations:
        return result
    fields = json.loads(result)
    fields["translations"] = list(map(asdict, translations))
    if "warnings" in fields:
        fields["warnings"] += [f"The translation of {each.source}: {w}" for each in translations for w in each.warnings]
    return json.dumps(fields, separators=(",", ":"))
