"""`solbound diff`."""

from pathlib import Path
from typing import Annotated

import typer

import solbound
from solbound.cli.gates import FailUnder, Gates, MaxRegression
from solbound.cli.outputs import Outputs, with_outputs


@with_outputs("diff")
def diff(
    before: Annotated[Path, typer.Argument(help="A saved result of headroom, trace or analyze.")],
    after: Annotated[Path, typer.Argument(help="A later one.")],
    fail_under: FailUnder = None,
    max_regression: MaxRegression = None,
    *,
    outputs: Outputs,
) -> None:
    """What changed between two saved results, by cause and by kernel."""
    from solbound.runs.baselines import read_result

    gates = Gates(None, before, fail_under, max_regression)
    later = read_result(after)
    assert gates.baseline is not None
    outputs.deliver(solbound.diff(gates.baseline, later))
    gates.check(later)
