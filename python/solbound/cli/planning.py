"""The options and the output that `compare`, `sweep` and `provision` share."""

from enum import StrEnum
from typing import Annotated

import typer

from solbound.cli.completion import device_lists


class Bound(StrEnum):
    UNFUSED = "unfused"
    FUSED = "fused"
    CACHE_AWARE = "cache_aware"
    HARD_FLOOR = "hard_floor"


class Per(StrEnum):
    ANSWER = "answer"
    TOKEN = "token"
    FIRST_TOKEN = "first-token"


BoundOption = Annotated[
    Bound, typer.Option("--bound", metavar="|".join(Bound), help="The bound that times, limits and throughputs are of.")
]
PerOption = Annotated[
    Per | None, typer.Option("--per", metavar="|".join(Per), help="What is timed of a language model; else the answer.")
]
Devices = Annotated[
    list[str] | None,
    typer.Option(
        "--hw", metavar="A,B|all", help="Devices and device files; else the whole catalog.", autocompletion=device_lists
    ),
]
