"""`solbound system`."""

from pathlib import Path
from typing import Annotated

import typer

from solbound import systems
from solbound.cli.options import Json
from solbound.cli.streams import output_to_stderr, tell


def system(
    file: Annotated[Path, typer.Argument(help="A TOML file of processors, links, stages, rates and deadlines.")],
    as_json: Json = False,
) -> None:
    """Whether a pipeline's rates and deadlines are impossible, and what limits it. Exits with 1 if they are."""
    with output_to_stderr():
        found = systems.system(file)
    for warning in found.warnings:
        tell("warning", warning)
    print(found.to_json() if as_json else found)
    if found.impossible:
        raise typer.Exit(1)
