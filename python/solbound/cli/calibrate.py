"""`solbound calibrate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import solbound
from solbound.cli.options import Json, choice
from solbound.cli.streams import print_data, show, tell
from solbound.views.hw import device_details


def calibrate(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here, and leave `local` as it is.")
    ] = None,
    device: Annotated[str, choice(["cpu", "cuda", "mps"], "What to measure. ROCm goes by cuda.")] = "cpu",
    seconds: Annotated[float, typer.Option(metavar="N", help="About how long to measure for.")] = 10,
    as_json: Json = False,
) -> None:
    """Measure this machine's peak rates and bandwidth, for --hw local."""
    from solbound.support.machine import calibration_path

    fields = solbound.calibrate(output, device=device, seconds=seconds).to_dict()
    if as_json:
        print_data(json.dumps(fields) + "\n")
    else:
        show(device_details(fields))
    for warning in fields["calibration"]["warnings"]:
        tell("warning", warning)
    tell("wrote", f"{output or calibration_path()}; use it with --hw {output or 'local'}")
