"""The `validate` command."""

import json
from enum import StrEnum
from typing import Annotated

import typer

import solbound
from solbound.cli.options import Json, Target, with_settings
from solbound.cli.streams import output_to_stderr, print_data, show
from solbound.settings import SettingArguments
from solbound.views.validate import verdict


class Mode(StrEnum):
    AUTO = "auto"
    WHOLE = "whole"
    OPERATORS = "operators"


@with_settings
def validate(
    target: Target,
    mode: Annotated[
        Mode, typer.Option(metavar="|".join(Mode), help="auto runs the whole model unless it is too big.")
    ] = Mode.AUTO,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**63 - 1, help="For weights, inputs and random draws.")
    ] = 0,
    as_json: Json = False,
    *,
    settings: SettingArguments,
) -> None:
    """Run a model beside its Loop IR, or a .loop file beside its --reference.

    Exits with 1 if they differ.
    """
    with output_to_stderr():
        validation = solbound.validate(target, mode=mode.value, seed=seed, **settings)
    if as_json:
        print_data(json.dumps(validation.to_dict()) + "\n")
    else:
        show(verdict(validation))
    raise typer.Exit(0 if validation.passed else 1)
