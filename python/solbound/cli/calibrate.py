"""`solbound calibrate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from solbound.cli.options import Json
from solbound.cli.streams import tell
from solbound.machine import calibration_path
from solbound.measure import calibration
from solbound.render import console
from solbound.render.device import device_details


def calibrate(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write here, and leave `local` as it is.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="cpu|cuda|mps", help="What to measure. ROCm goes by cuda.")] = "cpu",
    seconds: Annotated[float, typer.Option(metavar="N", help="About how long to measure for.")] = 10,
    as_json: Json = False,
) -> None:
    """Measure this machine's roofs, for --hw local."""
    fields = calibration.calibrate(output, device=device, seconds=seconds).to_dict()
    if as_json:
        print(json.dumps(fields))
    else:
        console().print(device_details(fields))
    for warning in fields["calibration"]["warnings"]:
        tell("warning", warning)
    tell("wrote", f"{output or calibration_path()}; use it with --hw {output or 'local'}")
