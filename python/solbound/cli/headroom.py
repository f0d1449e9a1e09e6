"""`solbound headroom`."""

from pathlib import Path
from typing import Annotated

import typer

import solbound
from solbound.cli.gates import Gates, with_gates
from solbound.cli.options import (
    Fp32,
    Fp32Option,
    OnChip,
    Step,
    Target,
    TracedDevice,
    choice,
    device_option,
    with_settings,
)
from solbound.cli.outputs import Outputs, with_outputs
from solbound.cli.streams import output_to_stderr
from solbound.settings import SettingArguments


@with_settings
@with_gates
@with_outputs("headroom")
def headroom(
    target: Target,
    hw: Annotated[str | None, device_option("The device that the time is from. A trace may name its own.")] = None,
    measured: Annotated[
        str | None, typer.Option(metavar="TIME", help="Like 3.2ms or 500Hz, or a samples file.")
    ] = None,
    samples: Annotated[Path | None, typer.Option(metavar="FILE", help="Latencies: a list, a table or JSON.")] = None,
    column: Annotated[str | None, typer.Option(metavar="NAME|N|all", help="Where the samples are.")] = None,
    unit: Annotated[str | None, choice(["ns", "us", "ms", "s"], "Of samples that state none.")] = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="A profiler trace of the target.")] = None,
    step: Step = None,
    device: TracedDevice = None,
    run: Annotated[bool, typer.Option("--run", help="Time the target on this machine.")] = False,
    compile: Annotated[bool, typer.Option("--compile", help="Run it under torch.compile.")] = False,
    runs: Annotated[int | None, typer.Option(metavar="N", help="Timed calls; by default, a second's worth.")] = None,
    on: Annotated[str | None, typer.Option(metavar="DEVICE", help="Where to run it, like cpu or cuda:1.")] = None,
    baseline_time: Annotated[str | None, typer.Option(metavar="TIME", help="Score against this time.")] = None,
    power: Annotated[
        Path | None, typer.Option(metavar="LOG", help="A tegrastats or nvidia-smi log of the run.")
    ] = None,
    fp32: Fp32Option = Fp32.TF32,
    on_chip: OnChip = None,
    *,
    outputs: Outputs,
    gates: Gates,
    settings: SettingArguments,
) -> None:
    """How far a real run is from the bounds."""
    gates.check_apart(outputs)
    with output_to_stderr():
        found = solbound.headroom(
            target,
            hw=hw,
            measured=measured,
            samples=samples,
            column=column,
            unit=unit,
            trace=trace,
            step=step,
            device=device,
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
    gates.deliver(found, outputs)
