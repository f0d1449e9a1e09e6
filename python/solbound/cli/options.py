"""The arguments that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer

from solbound.errors import InputError


class Fp32(StrEnum):
    TF32 = "tf32"
    TORCH = "torch"
    IEEE = "ieee"


Target = Annotated[
    str,
    typer.Argument(
        help="A file with Model and get_inputs, FILE.py:NAME where NAME() returns (callable, args), or a .loop file."
    ),
]
Hw = Annotated[str, typer.Option("--hw", help="A device from `solbound hw list`, or a device file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Fp32Option = Annotated[
    Fp32,
    typer.Option(
        "--fp32", help="Which fp32 contractions may use TF32: all, convolutions and recurrent layers, or none."
    ),
]
Sizes = Annotated[
    list[str] | None, typer.Option("--size", metavar="NAME=N", help="Set a named size of a .loop file. Repeatable.")
]


def parse_sizes(written: list[str] | None) -> dict[str, int]:
    sizes = {}
    for setting in (part for each in written or [] for part in each.split(",")):
        name, _, value = setting.partition("=")
        try:
            sizes[name.strip()] = int(value)
        except ValueError:
            raise InputError(f"--size takes NAME=N with a whole number, as in M=4096, not '{setting}'") from None
    return sizes
