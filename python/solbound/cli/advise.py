"""`solbound advise`."""

from pathlib import Path
from typing import Annotated

import typer

import solbound
from solbound.cli.options import Capture, Fp32, Fp32Option, OnChip, Step, Target, device_option, with_settings
from solbound.cli.outputs import Outputs, with_outputs
from solbound.cli.sharing import with_sharing
from solbound.cli.streams import output_to_stderr
from solbound.settings import SettingArguments
from solbound.sharing import SharingArguments
from solbound.views.advise import in_detail


@with_settings
@with_sharing
@with_outputs("advise")
def advise(
    target: Target,
    hw: Annotated[str | None, device_option("A device from `solbound hw list`. A trace may name its own.")] = None,
    measured: Annotated[str | None, typer.Option(metavar="TIME", help="A run's time, which caps the savings.")] = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Rank by this profiler trace's times.")] = None,
    capture: Capture = None,
    step: Step = None,
    top: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Show N exact changes and N others, in full; else one screen."),
    ] = None,
    launch: Annotated[str | None, typer.Option(metavar="TIME", help="A launch's cost, if not the device's.")] = None,
    prune: Annotated[str | None, typer.Option(metavar="SHARE", help="How much to prune; 25% by default.")] = None,
    near: Annotated[str | None, typer.Option(metavar="SHARE", help="Stop this near the limit; 10% by default.")] = None,
    least: Annotated[str | None, typer.Option(metavar="SHARE", help="The least saving listed; 1% by default.")] = None,
    fp32: Fp32Option = Fp32.TF32,
    on_chip: OnChip = None,
    *,
    outputs: Outputs,
    sharing: SharingArguments,
    settings: SettingArguments,
) -> None:
    """What to optimise, ranked by the time that it would save."""
    with output_to_stderr():
        found = solbound.advise(
            target,
            hw=hw,
            measured=measured,
            trace=trace,
            capture=capture or None,
            step=step,
            launch=launch,
            prune=prune,
            near=near,
            least=least,
            fp32=fp32.value,
            on_chip=on_chip,
            **sharing,
            **settings,
        )
    outputs.deliver(found, None if top is None else in_detail(found.to_dict(), top))
