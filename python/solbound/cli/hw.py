"""`solbound hw`."""

import json
from typing import Annotated

import typer

from solbound.cli.options import Json
from solbound.hardware import list_devices, load_device
from solbound.render import console
from solbound.render.device import device_details, device_list

app = typer.Typer(help="The device catalog.", no_args_is_help=True, rich_markup_mode=None)


@app.command("list")
def list_command(as_json: Json = False) -> None:
    """List the devices that --hw knows."""
    devices = [device.to_dict() for device in list_devices()]
    if as_json:
        print(json.dumps(devices))
    else:
        console().print(device_list(devices))


@app.command()
def show(
    device: Annotated[str, typer.Argument(help="A catalog name, a device file, or `local`.")], as_json: Json = False
) -> None:
    """Show each figure of a device, with its source."""
    fields = load_device(device).to_dict()
    if as_json:
        print(json.dumps(fields))
    else:
        console().print(device_details(fields))
