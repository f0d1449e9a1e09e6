"""`solbound batch`."""

from typing import Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

import solbound
from solbound.batches import find_targets
from solbound.cli.options import Fp32, Fp32Option, Hw, Json, OnChip, with_settings
from solbound.cli.streams import tell
from solbound.render.formats import printable
from solbound.render.report import headline
from solbound.render.terminal import console
from solbound.settings import SettingArguments


@with_settings
def batch(
    paths: Annotated[list[str], typer.Argument(help="Targets, and folders of them.")],
    hw: Hw,
    as_json: Json = False,
    fp32: Fp32Option = Fp32.TF32,
    on_chip: OnChip = None,
    workers: Annotated[
        int | None,
        typer.Option("--workers", "--jobs", "-j", help="Processes at once; by default one a processor, up to 8."),
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds for each workload.")] = 300,
    *,
    settings: SettingArguments,
) -> None:
    """Analyse many workloads, a line each. One failure never stops the rest, but the exit status is then 1."""
    device = solbound.load_device(hw).with_on_chip(on_chip)
    raise typer.Exit(1 if print_outcomes(paths, device, as_json, fp32, settings, workers, timeout) else 0)


def print_outcomes(
    paths: list[str],
    hw: solbound.Device,
    as_json: bool,
    fp32: Fp32,
    settings: SettingArguments,
    workers: int | None = None,
    timeout: float = 300,
) -> int:
    """Returns the number of failures."""
    targets = find_targets(paths)
    outcomes = solbound.batch(targets, hw, fp32=fp32.value, workers=workers, timeout=timeout, **settings)
    errors = console(stderr=True)
    failures = 0
    # No refreshing thread, since workers are forked.
    bar = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=errors,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not errors.is_terminal,
    )
    task = bar.add_task("", total=len(targets))
    with bar:
        for outcome in outcomes:
            bar.stop()
            if isinstance(outcome, solbound.Failure):
                failures += 1
                print(
                    outcome.to_json() if as_json else printable(f"{outcome.source} failed: {outcome.error}"), flush=True
                )
            else:
                for warning in outcome.warnings:
                    tell("warning", f"{outcome.to_dict()['workload']['source']}: {warning}")
                print(outcome.to_json() if as_json else headline(outcome.to_dict()), flush=True)
            bar.advance(task)
            bar.start()
    tell("done", f"{len(targets) - failures} analysed, {failures} failed")
    return failures
