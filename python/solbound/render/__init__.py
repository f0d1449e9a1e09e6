"""Results as terminal text."""

import io

from rich.console import Console, RenderableType


def console(stderr: bool = False) -> Console:
    """Prints names from users' files as they are, never as markup."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = 120
    return made


def as_text(renderable: RenderableType) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=120, markup=False, highlight=False, emoji=False).print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
