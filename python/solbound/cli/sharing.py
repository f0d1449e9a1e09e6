"""The options for several devices, which every command that plans or bounds a model takes."""

from typing import Annotated, Any

import typer

from solbound.cli.completion import among
from solbound.cli.help import SEVERAL
from solbound.cli.options import Command, choice, with_shared

_SCHEMES = ["data", "tensor", "pipeline", "expert", "context", "fsdp", "zero1", "zero2"]


def several(form: str, meaning: str, **more: Any) -> Any:
    return typer.Option(metavar=form, help=meaning, rich_help_panel=SEVERAL, **more)


Count = Annotated[int | None, several("N", "How many such devices share the workload.")]
Parallel = Annotated[
    str | None,
    several("SCHEME", f"{', '.join(_SCHEMES)}, or like tensor=8,data=4.", autocompletion=among(_SCHEMES)),
]
Interconnect = Annotated[
    str | None, several("RATE", "What one device can send, like 50GB/s; for one scheme, like data=50GB/s.")
]
Node = Annotated[str | None, several("N|NAME", "The devices in a node, or a preset like dgx-h100.")]
Network = Annotated[str | None, several("RATE", "What one device can send to other nodes.")]
MostDevices = Annotated[int | None, several("N", "The most devices that a search tries.")]


def _sharing(
    devices: Count = None,
    parallel: Parallel = None,
    interconnect: Interconnect = None,
    node: Node = None,
    network: Network = None,
    microbatches: Annotated[int | None, several("M", "For a pipeline. By default, the best number.")] = None,
    accumulate: Annotated[int | None, several("N", "The parts of each replica's batch in a training step.")] = None,
    checkpoint: Annotated[
        str | None, choice(["full", "selective", "none"], "Compute each layer again, or all but its products.", SEVERAL)
    ] = None,
    schedule: Annotated[
        str | None, several("NAME", "Of a pipeline in training: 1f1b, gpipe, interleaved=V or zero-bubble.")
    ] = None,
) -> dict[str, Any]:
    return {name: value for name, value in locals().items() if value is not None}


def with_sharing(command: Command) -> Command:
    """Gives a command these options, which it receives as its parameter `sharing`."""
    return with_shared(command, "sharing", _sharing)
