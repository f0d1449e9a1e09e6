"""`solbound headroom`."""

from pathlib import Path
from typing import Annotated

import typer

from solbound.cli.gates import Gates, with_gates
from solbound.cli.options import Fp32, Fp32Option, Json, OnChip, Target, with_settings
from solbound.cli.streams import output_to_stderr, tell
from solbound.measure import comparison
from solbound.render import console
from solbound.render.headroom import headroom_summary
from solbound.settings import SettingArguments


@with_settings
@with_gates
def headroom(
    target: Target,
    hw: Annotated[str | None, typer.Option(help="The device that the time is from. A trace may name its own.")] = None,
    measured: Annotated[
        str | None, typer.Option(metavar="TIME", help="Like 3.2ms or 500Hz, or a samples file.")
    ] = None,
    samples: Annotated[Path | None, typer.Option(metavar="FILE", help="Latencies: a list, a table or JSON.")] = None,
    column: Annotated[str | None, typer.Option(metavar="NAME|N|all", help="Where the samples are.")] = None,
    unit: Annotated[str | None, typer.Option(metavar="ns|us|ms|s", help="Of samples that state none.")] = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="A profiler trace of the target.")] = None,
    step: Annotated[
        str | None, typer.Option(metavar="N|NAME|all", help="The trace's step; else the steady ones.")
    ] = None,
    run: Annotated[bool, typer.Option("--run", help="Time the target on this machine.")] = False,
    compile: Annotated[bool, typer.Option("--compile", help="Run it under torch.compile.")] = False,
    runs: Annotated[int | None, typer.Option(metavar="N", help="Timed calls; by default, a second's worth.")] = None,
    on: Annotated[str | None, typer.Option(metavar="DEVICE", help="Where to run it, like cpu or cuda:1.")] = None,
    baseline_time: Annotated[str | None, typer.Option(metavar="TIME", help="Score against this time.")] = None,
    power: Annotated[
        Path | None, typer.Option(metavar="LOG", help="A tegrastats or nvidia-smi log of the run.")
    ] = None,
    as_json: Json = False,
    fp32: Fp32Option = Fp32.TF32,
    on_chip: OnChip = None,
    *,
    gates: Gates,
    settings: SettingArguments,
) -> None:
    """How far a real run is from the bounds."""
    with output_to_stderr():
        found = comparison.headroom(
            target,
            hw=hw,
            measured=measured,
            samples=samples,
            column=column,
            unit=unit,
            trace=trace,
            step=step,
            run=run,
            compile=compile,
            runs=runs,
            on=on,
            baseline_time=baseline_time,
            power=power,
            fp32=fp32.value,
            on_chip=on_chip,
            **settings,
        )
    for warning in found.warnings:
        tell("warning", warning)
    if as_json:
        print(found.to_json())
    else:
        console().print(headroom_summary(found.to_dict()))
    gates.apply(found.to_json(), as_json)
