"""The commands on one model: `analyze`, `ir` and `validate`."""

import json
from enum import StrEnum
from typing import Annotated

import typer

import solbound
from solbound.cli.options import Fp32, Fp32Option, Hw, Json, Sizes, Target, parse_sizes
from solbound.cli.streams import output_to_stderr, tell
from solbound.render import console
from solbound.render.report import breakdown, summary
from solbound.render.validation import verdict


class By(StrEnum):
    KERNEL = "kernel"
    MODULE = "module"


class Mode(StrEnum):
    AUTO = "auto"
    WHOLE = "whole"
    OPERATORS = "operators"


def analyze(
    target: Target,
    hw: Hw,
    as_json: Json = False,
    by: Annotated[
        By | None, typer.Option(help="Show a row for each kernel or module. The JSON always has both.")
    ] = None,
    fp32: Fp32Option = Fp32.TF32,
    size: Sizes = None,
) -> None:
    """The least time that a workload could take on a device."""
    with output_to_stderr():
        report = solbound.analyze(target, hw=hw, fp32=fp32.value, sizes=parse_sizes(size))
    for warning in report.warnings:
        tell("warning", warning)
    if as_json:
        print(report.to_json())
    else:
        console().print(summary(report.to_dict()) if by is None else breakdown(report.to_dict(), by))


def ir(
    target: Target,
    einsum: Annotated[bool, typer.Option("--einsum", help="Print the einsum graph: what the results need.")] = False,
    size: Sizes = None,
) -> None:
    """Print a workload as Loop IR, or its einsum graph."""
    with output_to_stderr():
        workload = solbound.load(target, sizes=parse_sizes(size))
    print(workload.einsum_graph() if einsum else workload.loop_ir(), end="")


def validate(
    target: Target,
    mode: Annotated[Mode, typer.Option(help="auto runs the whole model unless it is too big.")] = Mode.AUTO,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="For weights, inputs and random draws.")] = 0,
    as_json: Json = False,
) -> None:
    """Run a model beside its Loop IR and compare. Exits with 1 if they differ."""
    with output_to_stderr():
        validation = solbound.validate(target, mode=mode.value, seed=seed)
    if as_json:
        print(json.dumps(validation.to_dict()))
    else:
        console().print(verdict(validation))
    raise typer.Exit(0 if validation.passed else 1)
