"""The `power` command."""

import json
from typing import Annotated

import typer

from solbound.cli.options import Json
from solbound.measure.power import power_section, read_power_log
from solbound.render import console
from solbound.render.power import power_summary


def power(
    log: Annotated[str, typer.Argument(help="A log of tegrastats or nvidia-smi, or a CSV of times and watts.")],
    as_json: Json = False,
) -> None:
    """Show a power log: the run's watts apart from idle, and any sign of throttling."""
    section = power_section(read_power_log(log))
    if as_json:
        print(json.dumps({"schema": 1, "power": section}))
    else:
        console().print(power_summary(section))
