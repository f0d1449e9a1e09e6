"""What a validation found."""

from typing import TYPE_CHECKING

from solbound.support.formats import one_line
from solbound.views.blocks import Document, Title

if TYPE_CHECKING:
    from solbound.validation.result import Validation

_HOW = {
    "whole": "The whole model was run beside its Loop IR on the same inputs; {} tensors were compared.",
    "operators": "Checked operator by operator, not as a whole; {} distinct operators were compared.",
}


def verdict(validation: "Validation") -> Document:
    lines = [_HOW[validation.mode].format(len(validation.checks))] if validation.mode in _HOW else []
    lines += validation.notes
    if validation.passed:
        lines.append(f"The largest relative difference is {max(check.error for check in validation.checks):.1e}.")
    for check in validation.checks:
        if not check.passed:
            lines += f"{one_line(check.name)}: {check.detail}".split("\n")
    title = f"{validation.source}: {'passed' if validation.passed else 'FAILED'}"
    return {"answer": Title(title, lines)}
