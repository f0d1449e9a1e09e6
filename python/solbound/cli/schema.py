"""`solbound schema`."""

import json
from typing import Annotated

import typer

import solbound


def _kinds() -> list[str]:
    from solbound.schemas import all_schemas

    return list(all_schemas())


def schema(
    kind: Annotated[str, typer.Argument(help="An analysing command, like trace.", autocompletion=_kinds)] = "analyze",
) -> None:
    """Print the JSON Schema of a command's --json."""
    print(json.dumps(solbound.schema(kind), indent=2))
