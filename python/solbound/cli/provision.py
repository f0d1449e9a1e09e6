"""`solbound provision`."""

from typing import Annotated

import typer

from solbound import planning
from solbound.cli.options import Fp32, Fp32Option, Json, Target, with_settings
from solbound.cli.planning import Devices, PerOption
from solbound.cli.streams import output_to_stderr, tell
from solbound.render import console
from solbound.render.provision import provision_summary, screening
from solbound.settings import SettingArguments


@with_settings
def provision(
    target: Target,
    time: Annotated[str, typer.Option("--target", metavar="TIME", help="Like 20ms, or a rate like 500Hz.")],
    efficiency: Annotated[
        str | None, typer.Option(metavar="SHARE", help="What software reaches of the speed of light, like 60%.")
    ] = None,
    hw: Devices = None,
    per: PerOption = None,
    on_chip: Annotated[
        str | None, typer.Option(metavar="SIZE", help="The capacity to plan with; else the largest of the devices'.")
    ] = None,
    as_json: Json = False,
    fp32: Fp32Option = Fp32.TF32,
    *,
    settings: SettingArguments,
) -> None:
    """The least hardware that could meet a target, and the devices that are ruled out."""
    with output_to_stderr():
        found = planning.provision(
            target,
            target=time,
            efficiency=efficiency,
            hw=",".join(hw or ["all"]),
            per=per.value if per else None,
            fp32=fp32.value,
            on_chip=on_chip,
            **settings,
        )
    for warning in found.warnings:
        tell("warning", warning)
    fields = found.to_dict()
    if as_json:
        print(found.to_json())
        if all(each["ruled_out"] for each in fields["devices"]):
            tell("note", screening(fields))
    else:
        console().print(provision_summary(fields))
