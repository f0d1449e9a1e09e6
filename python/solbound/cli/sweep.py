"""`solbound sweep`."""

from typing import Annotated

import typer

from solbound import planning
from solbound.cli.options import Fp32, Fp32Option, Hw, Json, OnChip, Target, with_settings
from solbound.cli.planning import Bound, BoundOption, Csv, Output, PerOption, deliver, output_form, pairs
from solbound.cli.streams import output_to_stderr, tell
from solbound.render.sweep import grid_answer
from solbound.settings import SettingArguments


@with_settings
def sweep(
    target: Target,
    hw: Hw,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=VALUES",
            help="A setting, named size or hardware figure, like batch=1..256:x2, weights=bf16,int4 or "
            "memory.bandwidth=1TB/s..8TB/s:500GB/s. Repeat it for a grid.",
        ),
    ],
    bound: BoundOption = Bound.CACHE_AWARE,
    per: PerOption = None,
    locate: Annotated[bool, typer.Option(help="Find the very size of a flip, which may take more captures.")] = True,
    as_json: Json = False,
    as_csv: Csv = False,
    output: Output = None,
    fp32: Fp32Option = Fp32.TF32,
    on_chip: OnChip = None,
    *,
    settings: SettingArguments,
) -> None:
    """Vary sizes, precisions or hardware figures, and see where the bottleneck flips."""
    form = output_form(as_json, as_csv, output)
    with output_to_stderr():
        found = planning.sweep(
            target,
            hw=hw,
            vary=pairs(vary, "--vary", "batch=1,8,64"),
            bound=bound.value,
            per=per.value if per else None,
            locate=locate,
            fp32=fp32.value,
            on_chip=on_chip,
            **settings,
        )
    deliver(found, form, output)
    if form == "csv" or output is not None:
        tell("note", grid_answer(found.to_dict()))
