"""The commands on one model: `analyze`, `curve`, `save`, `ir` and `export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import solbound
from solbound.cli.batch import deliver_batch
from solbound.cli.completion import among
from solbound.cli.help import SEVERAL
from solbound.cli.options import Fp32, Fp32Option, Hw, OnChip, Target, device_option, named_inputs, with_settings
from solbound.cli.outputs import Outputs, with_outputs
from solbound.cli.streams import output_to_stderr, print_program, tell
from solbound.errors import InputError
from solbound.settings import SettingArguments
from solbound.support.files import Destination
from solbound.views.analyze import breakdown

_SCHEMES = ("data", "tensor", "pipeline", "expert")


class By(StrEnum):
    KERNEL = "kernel"
    MODULE = "module"


class Format(StrEnum):
    ACCELFORGE = "accelforge"
    TIMELOOP = "timeloop"
    DOT = "dot"


def _several(metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=SEVERAL, **more)


@with_settings
@with_outputs("analyze")
def analyze(
    target: Target,
    hw: Hw,
    by: Annotated[
        By | None,
        typer.Option(metavar="|".join(By), help="Show a row for each kernel or module. The JSON always has both."),
    ] = None,
    fp32: Fp32Option = Fp32.TF32,
    on_chip: OnChip = None,
    devices: Annotated[int | None, _several("N", "How many such devices share the workload.")] = None,
    parallel: Annotated[
        str | None,
        _several(
            "SCHEME", "data, tensor, pipeline or expert, or like tensor=8,data=4.", autocompletion=among(_SCHEMES)
        ),
    ] = None,
    interconnect: Annotated[
        str | None, _several("RATE", "What one device can send, like 50GB/s; for one scheme, like data=50GB/s.")
    ] = None,
    microbatches: Annotated[int | None, _several("M", "For a pipeline. By default, the best number.")] = None,
    *,
    outputs: Outputs,
    settings: SettingArguments,
) -> None:
    """The least time that a workload could take on a device."""
    from solbound.targets.kinds import is_problem

    device = solbound.load_device(hw).with_on_chip(on_chip)
    if is_problem(Path(target)):
        if (by, outputs.table, devices, parallel, interconnect, microbatches) != (None,) * 6:
            option = "--by" if by else "--table" if outputs.table else "--devices"
            raise InputError(f"{option} needs one workload of the problem, as in {target}#LABEL")
        failures = deliver_batch(solbound.batch(target, device, fp32=fp32.value, **settings), outputs)
        raise typer.Exit(2 if failures else 0)
    with output_to_stderr():
        report = solbound.analyze(
            target,
            hw=device,
            fp32=fp32.value,
            devices=devices,
            parallel=parallel,
            interconnect=interconnect,
            microbatches=microbatches,
            **settings,
        )
    if by is not None:
        outputs.table = outputs.table or f"{by}s"
    outputs.deliver(report, None if by is None else breakdown(report.to_dict(), by))


@with_settings
@with_outputs("curve")
def curve(
    target: Target,
    hw: Annotated[str | None, device_option("Mark this device's capacity.")] = None,
    on_chip: Annotated[
        list[str] | None, typer.Option(metavar="SIZE", help="A further capacity, like 3MiB. Repeatable.")
    ] = None,
    *,
    outputs: Outputs,
    settings: SettingArguments,
) -> None:
    """Proven and attainable memory traffic against on-chip capacity, with the knees."""
    device = None if hw is None else solbound.load_device(hw)
    with output_to_stderr():
        found = solbound.load(target, **settings).curve(device, on_chip=on_chip or ())
    outputs.deliver(found)


@with_settings
def save(
    ctx: typer.Context,
    target: Target,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="Like model.solbound.")],
    resizable: Annotated[bool, typer.Option(help="Capture a model by name for other sizes too.")] = True,
    *,
    settings: SettingArguments,
) -> None:
    """Write a workload to one file, which every command takes with no framework installed."""
    from solbound.targets.captured import coverage
    from solbound.targets.opening import one_call
    from solbound.targets.saved import check_name, is_saved

    file = Destination(output, named_inputs(ctx, "output"), is_result=is_saved(output))
    check_name(output)
    with output_to_stderr(), one_call():
        workload = solbound.load(target, **settings)
        content = workload._packed(resizable)
    file.write(content)
    tell("wrote", str(output))
    if workload._origin and workload._is_by_name:
        tell("note", "\n  ".join(["it has the passes of these sizes:", *coverage(workload._origin[0].pieces)]))


@with_settings
def ir(
    target: Target,
    einsum: Annotated[bool, typer.Option("--einsum", help="Print the einsum graph: what the results need.")] = False,
    *,
    settings: SettingArguments,
) -> None:
    """Print a workload as Loop IR, or its einsum graph."""
    with output_to_stderr():
        workload = solbound.load(target, **settings)
    print_program(workload.einsum_graph() if einsum else workload.loop_ir())


@with_settings
def export(
    ctx: typer.Context,
    target: Target,
    form: Annotated[
        Format,
        typer.Option(
            "--format", metavar="|".join(Format), help="An AccelForge workload, Timeloop problems or Graphviz."
        ),
    ],
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write to this file.")] = None,
    *,
    settings: SettingArguments,
) -> None:
    """Write the einsum graph for another tool."""
    file = None if output is None else Destination(output, named_inputs(ctx, "output"))
    with output_to_stderr():
        written = solbound.load(target, **settings).export(form.value)
    if file is None:
        print_program(written)
    else:
        file.write(written)
