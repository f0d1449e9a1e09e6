"""The `trace` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from solbound.cli.gates import Gates, with_gates
from solbound.cli.options import Fp32, Fp32Option, Json
from solbound.cli.streams import tell
from solbound.errors import InputError
from solbound.measure.power import power_section, read_power_log
from solbound.render import console
from solbound.render.gap import trace_summary
from solbound.render.power import power_summary
from solbound.traces import report


@with_gates
def trace(
    file: Annotated[Path, typer.Argument(help="A trace of the PyTorch profiler, XLA, Nsight or rocprofv3.")],
    hw: Annotated[str | None, typer.Option("--hw", help="In place of the device that the trace names.")] = None,
    step: Annotated[
        str | None, typer.Option(metavar="N|NAME|all", help="One step, counted from 1, or the whole file.")
    ] = None,
    device: Annotated[int | None, typer.Option(metavar="N", help="One of several devices, counted from 0.")] = None,
    power: Annotated[Path | None, typer.Option(metavar="LOG", help="A power log of the same run.")] = None,
    fp32: Fp32Option = Fp32.TF32,
    as_json: Json = False,
    *,
    gates: Gates,
) -> None:
    """Hold a profiler's trace against its bound, and split the gap into causes."""
    log = None if power is None else read_power_log(power)
    fields = report.trace(file, hw, step=step, device=device, fp32=fp32.value).to_dict()
    if log is not None:
        flops = 2 * fields["window"]["macs"]
        fields["power"] = power_section(log, fields["gap"]["measured_seconds"] or None, flops or None)
    text = json.dumps(fields)
    if as_json:
        print(text)
    else:
        console().print(trace_summary(fields))
        if log is not None:
            console().print("", power_summary(fields["power"]))
    is_unknown = fields["hardware"] is None
    for warning in fields["warnings"][is_unknown:]:
        tell("warning", warning)
    if is_unknown:
        raise InputError(fields["warnings"][0])
    gates.apply(text, as_json)
