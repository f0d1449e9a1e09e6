"""Checks a `.loop` file that a person or a coding agent wrote."""

from pathlib import Path

from solbound.errors import read_text
from solbound.translation.checking import check_program, declared_by
from solbound.translation.reference import Sizes
from solbound.translation.sources import open_reference
from solbound.validation.result import Check, Validation


def validate(source: str, reference: str, sizes: Sizes, seed: int) -> Validation:
    text = read_text(Path(source))
    opened = open_reference(reference, sizes, declared_by(text, source))
    verdict = check_program(text, opened, seed, file=source, by_hand=True)
    if not verdict.passed:
        return Validation(source, "reference", [Check(verdict.kind, False, verdict.fault)])
    return Validation(source, "reference", list(verdict.checks), (verdict.checked_on, *verdict.notes))
