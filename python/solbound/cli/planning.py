"""The options and the output that `compare`, `sweep` and `provision` share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from solbound.cli.streams import tell
from solbound.errors import InputError
from solbound.files import write_whole
from solbound.planning import Comparison, Grid


class Bound(StrEnum):
    UNFUSED = "unfused"
    FUSED = "fused"
    CACHE_AWARE = "cache_aware"
    HARD_FLOOR = "hard_floor"


class Per(StrEnum):
    ANSWER = "answer"
    TOKEN = "token"
    FIRST_TOKEN = "first-token"


BoundOption = Annotated[Bound, typer.Option("--bound", help="The bound that times, limits and throughputs are of.")]
PerOption = Annotated[Per | None, typer.Option("--per", help="What is timed of a language model; else the answer.")]
Devices = Annotated[
    list[str] | None, typer.Option("--hw", metavar="A,B|all", help="Devices and device files; else the whole catalog.")
]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
Output = Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write to a .csv or .json file.")]


def pairs(written: list[str] | None, option: str, example: str) -> dict[str, str]:
    found = {}
    for each in written or []:
        name, _, value = (part.strip() for part in each.partition("="))
        if not (name and value) or name in found:
            raise InputError(f"{option} takes a name and a value like {example}, once for each name, not '{each}'")
        found[name] = value
    return found


def output_form(as_json: bool, as_csv: bool, output: Path | None) -> str | None:
    """None is the terminal's table."""
    if as_json and as_csv:
        raise InputError("give one of --json and --csv")
    if as_json or as_csv:
        return "json" if as_json else "csv"
    if output is not None and output.suffix.lower() not in (".csv", ".json"):
        raise InputError(f"{output} ends in neither .csv nor .json; give --csv or --json")
    return None if output is None else output.suffix.lower()[1:]


def deliver(result: Comparison | Grid, form: str | None, output: Path | None) -> None:
    for warning in result.warnings:
        tell("warning", warning)
    text = result.to_csv() if form == "csv" else f"{result.to_json() if form == 'json' else result}\n"
    if output is None:
        print(text, end="")
    else:
        write_whole(output, text)
