"""The `power` command."""

from typing import Annotated

import typer

import solbound
from solbound.cli.outputs import Outputs, with_outputs


@with_outputs("power")
def power(
    log: Annotated[str, typer.Argument(help="A log of tegrastats or nvidia-smi, or a CSV of times and watts.")],
    column: Annotated[str | None, typer.Option(metavar="NAME|N", help="The power to take, of several.")] = None,
    *,
    outputs: Outputs,
) -> None:
    """Show a power log: the run's watts apart from idle, and any sign of throttling."""
    outputs.deliver(solbound.power(log, column))
