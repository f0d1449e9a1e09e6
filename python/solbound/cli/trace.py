"""The `trace` command."""

from pathlib import Path
from typing import Annotated

import typer

import solbound
from solbound.cli.gates import Gates, with_gates
from solbound.cli.options import Capture, Fp32, Fp32Option, PowerColumn, Step, TracedDevice, device_option, pairs
from solbound.cli.outputs import Outputs, with_outputs
from solbound.errors import InputError


@with_gates
@with_outputs("trace")
def trace(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="A profiler's trace, or one for each rank.")],
    hw: Annotated[str | None, device_option("In place of the device that the trace names.")] = None,
    capture: Capture = None,
    define: Annotated[
        list[str] | None, typer.Option(metavar="OP=FILE.loop", help="Give a custom operator its loops. Repeatable.")
    ] = None,
    step: Step = None,
    device: TracedDevice = None,
    power: Annotated[Path | None, typer.Option(metavar="LOG", help="A power log of the same run.")] = None,
    power_column: PowerColumn = None,
    fp32: Fp32Option = Fp32.TF32,
    *,
    outputs: Outputs,
    gates: Gates,
) -> None:
    """Compare a profiler's trace with its bound, and split the gap into causes."""
    gates.check_apart(outputs)
    found = solbound.trace(
        files,
        hw,
        capture=capture,
        define=pairs(define, "--define", "OP=FILE.loop"),
        step=step,
        device=device,
        fp32=fp32.value,
        power=power,
        power_column=power_column,
    )
    if found._fields["hardware"] is None:
        unknown, *others = found.warnings
        outputs.deliver(found, warnings=others)
        raise InputError(unknown)
    gates.deliver(found, outputs)
