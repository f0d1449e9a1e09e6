"""What a validation found."""

from rich.console import Group, RenderableType
from rich.text import Text

from solbound.render.formats import printable
from solbound.validation import Validation

_HOW = {
    "whole": "The whole model was run beside its Loop IR on the same inputs; {} tensors were compared.",
    "operators": "Checked operator by operator, not as a whole; {} distinct operators were compared.",
}


def verdict(validation: Validation) -> RenderableType:
    lines = [_HOW[validation.mode].format(len(validation.checks))] if validation.mode in _HOW else []
    lines += [printable(note) for note in validation.notes]
    if validation.passed:
        lines.append(f"The largest relative difference is {max(check.error for check in validation.checks):.1e}.")
    for check in validation.checks:
        if not check.passed:
            lines += map(printable, f"{check.name}: {check.detail}".split("\n"))
    title = printable(f"{validation.source}: {'passed' if validation.passed else 'FAILED'}")
    return Group(Text(title, style="bold"), *lines)
