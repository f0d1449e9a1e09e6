"""The command line. Exit status: 0 done, 1 a check failed, 2 bad input, 3 a fault in solbound."""

import atexit
import gc
import sys
from importlib import metadata
from typing import Annotated

import typer

from solbound.cli import (
    advise,
    batch,
    calibrate,
    compare,
    diff,
    headroom,
    hw,
    model,
    power,
    provision,
    sweep,
    system,
    trace,
    translate,
    validate,
)
from solbound.cli.streams import tell
from solbound.errors import InputError, TranslationFailed

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    model.analyze,
    model.curve,
    batch.batch,
    headroom.headroom,
    trace.trace,
    diff.diff,
    power.power,
    advise.advise,
    compare.compare,
    sweep.sweep,
    provision.provision,
    system.system,
    calibrate.calibrate,
    model.ir,
    model.export,
    translate.translate,
    validate.validate,
):
    app.command()(command)
app.add_typer(hw.app, name="hw")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"solbound {metadata.version('solbound')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Speed-of-light bounds for deep-learning workloads. Analysing a Python file runs it."""


def main() -> None:
    # With a framework loaded, looking for cycles takes seconds and finds next to nothing.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="solbound")
    except TranslationFailed as error:
        tell("failed", str(error))
        sys.exit(1)
    except InputError as error:
        tell("error", str(error))
        sys.exit(2)
    except Exception as error:
        tell("error", f"{type(error).__name__}: {error}. This is a fault in solbound; please report it.")
        sys.exit(3)
