"""`solbound compare`."""

from pathlib import Path
from typing import Annotated

import typer

from solbound import planning
from solbound.cli.options import Fp32, Fp32Option, Json, Target, with_settings
from solbound.cli.planning import Bound, BoundOption, Csv, Devices, Output, PerOption, deliver, output_form, pairs
from solbound.cli.streams import output_to_stderr
from solbound.settings import SettingArguments


@with_settings
def compare(
    target: Target,
    hw: Devices = None,
    price: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PRICE", help="Dollars an hour, like h200=3.50/h, or to buy. Repeatable."),
    ] = None,
    prices: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of devices and prices.")] = None,
    bound: BoundOption = Bound.CACHE_AWARE,
    per: PerOption = None,
    as_json: Json = False,
    as_csv: Csv = False,
    output: Output = None,
    fp32: Fp32Option = Fp32.TF32,
    *,
    settings: SettingArguments,
) -> None:
    """One workload on several devices: bound, fit, and throughput per watt and per dollar."""
    form = output_form(as_json, as_csv, output)
    with output_to_stderr():
        found = planning.compare(
            target,
            hw=",".join(hw or ["all"]),
            prices=pairs(price, "--price", "h200=3.50/h"),
            price_file=prices,
            bound=bound.value,
            per=per.value if per else None,
            fp32=fp32.value,
            **settings,
        )
    deliver(found, form, output)
