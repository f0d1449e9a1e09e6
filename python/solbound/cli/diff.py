"""`solbound diff`."""

from pathlib import Path
from typing import Annotated

import typer

from solbound import baselines
from solbound.cli.gates import FailUnder, Gates, MaxRegression
from solbound.cli.options import Json
from solbound.cli.streams import tell
from solbound.render import console
from solbound.render.diff import difference_summary


def diff(
    before: Annotated[Path, typer.Argument(help="A saved result of headroom, trace or analyze.")],
    after: Annotated[Path, typer.Argument(help="A later one.")],
    as_json: Json = False,
    fail_under: FailUnder = None,
    max_regression: MaxRegression = None,
) -> None:
    """What changed between two saved results, by cause and by kernel."""
    gates = Gates(None, before, fail_under, max_regression)
    later = baselines.read_result(after)
    assert gates.baseline is not None
    difference = baselines.diff(gates.baseline, later)
    for warning in difference.to_dict()["warnings"]:
        tell("warning", warning)
    if as_json:
        print(difference.to_json())
    else:
        console().print(difference_summary(difference.to_dict()))
    gates.check(later)
