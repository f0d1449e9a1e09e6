"""`solbound hw`."""

import json
from typing import Annotated

import typer

import solbound
from solbound.cli.completion import devices
from solbound.cli.help import Command, Group
from solbound.cli.options import Json
from solbound.cli.streams import show
from solbound.views.hw import device_details, device_list

_LIST, _SHOW = "solbound hw list", "solbound hw show h100-sxm"

app = typer.Typer(
    cls=Group,
    help="List the catalog of devices, or show one.",
    epilog=f"{_LIST}\n{_SHOW}",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command("list", cls=Command, epilog=_LIST)
def list_command(as_json: Json = False) -> None:
    """List the devices that --hw knows."""
    catalog = [device.to_dict() for device in solbound.list_devices()]
    if as_json:
        print(json.dumps(catalog))
    else:
        show(device_list(catalog))


@app.command("show", cls=Command, epilog=_SHOW)
def show_command(
    device: Annotated[str, typer.Argument(help="A catalog name, a device file, or `local`.", autocompletion=devices)],
    as_json: Json = False,
) -> None:
    """Show each figure of a device, with its source."""
    fields = solbound.load_device(device).to_dict()
    if as_json:
        print(json.dumps(fields))
    else:
        show(device_details(fields))
