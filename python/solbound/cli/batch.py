"""`solbound batch`."""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import solbound
from solbound.cli.options import Fp32, Fp32Option, OnChip, device_option, with_settings
from solbound.cli.outputs import Outputs, with_outputs
from solbound.cli.sharing import with_sharing
from solbound.cli.streams import tell
from solbound.errors import InputError
from solbound.settings import SettingArguments
from solbound.sharing import SharingArguments
from solbound.support import progress

if TYPE_CHECKING:
    from solbound.batches import Batch, Outcome


def _running(meaning: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning, rich_help_panel="Running")


@with_outputs("batch")
@with_settings
@with_sharing
def batch(
    paths: Annotated[
        list[str], typer.Argument(help="Targets, traces, and folders of them. Analysing a Python file runs it.")
    ],
    hw: Annotated[str | None, device_option("Models need it. For a trace, in place of the one that it names.")] = None,
    fp32: Fp32Option = Fp32.TF32,
    on_chip: OnChip = None,
    step: Annotated[str | None, typer.Option(metavar="N|NAME|all", help="Of each trace: one step, or all.")] = None,
    results: Annotated[Path | None, _running("Keep each result here, and resume from it.", metavar="FILE")] = None,
    retry: Annotated[bool, _running("Run the failures in that file again.", "--retry")] = False,
    workers: Annotated[
        int | None,
        _running("How many at once; else one a processor, up to 8.", "--workers", "--jobs", "-j", metavar="N"),
    ] = None,
    timeout: Annotated[float, _running("The time for each workload.", metavar="SECONDS")] = 300,
    memory: Annotated[str | None, _running("The memory for each workload, like 4GiB.", metavar="SIZE")] = None,
    cluster: Annotated[str | None, _running("Run on the workers of this Dask scheduler.", metavar="ADDRESS")] = None,
    cluster_wait: Annotated[float, _running("How long to wait for it, or for a worker.", metavar="SECONDS")] = 30,
    *,
    sharing: SharingArguments,
    settings: SettingArguments,
    outputs: Outputs,
) -> None:
    """Analyse many models and traces, a line each. One failure never stops the rest, but the exit status is then 1."""
    if results:
        outputs.check_apart(results=results)
    run = solbound.batch(
        paths,
        hw,
        fp32=fp32.value,
        on_chip=on_chip,
        step=step,
        workers=workers,
        timeout=timeout,
        memory=memory,
        results=results,
        retry=retry,
        cluster=cluster,
        cluster_wait=cluster_wait,
        **sharing,
        **settings,
    )
    raise typer.Exit(1 if deliver_batch(run, outputs) else 0)


def deliver_batch(run: "Batch", outputs: Outputs) -> int:
    """Returns the number of failures. A summary takes memory, so it is made only if it is asked for."""
    failures: Counter[str] = Counter()
    outcomes = _reported(run, outputs.printed, failures)
    with _resumable(run):
        outputs.check_unread()
        if outputs.printed not in (None, "json"):
            outputs.deliver(solbound.BatchSummary(outcomes))
        elif outputs.files:
            outputs.write_files(solbound.BatchSummary(outcomes))
        else:
            for _ in outcomes:
                pass
    return failures.total()


def _print(outcome: "Outcome", form: str | None) -> None:
    """Any other form than JSON is of the summary, and takes the place of the lines."""
    from solbound.targets.zoo.problem_files import with_axes
    from solbound.views.batch import outcome_line

    fields = outcome.to_dict()
    for warning in fields.get("warnings", ()):
        tell("warning", f"{fields['workload']['source']}: {warning}")
    fields["workload"]["source"] = with_axes(fields["workload"]["source"])
    if form in (None, "json"):
        with progress.hidden():
            print(outcome.to_json() if form else outcome_line(fields), flush=True)


def _with_progress(run: "Batch") -> Iterator["Outcome"]:
    stage = progress.stage("analysing the batch")
    stage.advance(run.done, len(run))
    run.on_progress = lambda done: stage.advance(done, len(run))
    for _ in range(len(run)):
        with stage:
            outcome = next(run)
        yield outcome


@contextmanager
def _resumable(run: "Batch") -> Iterator[None]:
    """If the run is cut short, says how to go on."""
    try:
        with run:
            yield
    except (KeyboardInterrupt, InputError):
        done = f"{run.done:,} of {len(run):,} are done"
        if run.results:
            tell("stopped", f"{done} and kept in {run.results}; run the same command to go on")
        elif run.done:
            kept = shlex.quote(str(run.keep()))
            tell("stopped", f"{done}; to go on, run `solbound batch` as before with --results {kept}")
        raise


def _reported(run: "Batch", form: str | None, failures: Counter[str]) -> Iterator["Outcome"]:
    """Prints each outcome as it passes, and counts the failures by cause."""
    if run.reused:
        tell("resuming", f"{run.reused:,} of {len(run):,} are done already")
    for outcome in _with_progress(run):
        _print(outcome, form)
        if isinstance(outcome, solbound.Failure):
            failures[outcome.cause] += 1
        yield outcome
    causes = ", ".join(f"{count:,} {cause}" for cause, count in failures.most_common())
    details = f" ({causes}){'; --retry runs them again' if run.results else ''}" if failures else ""
    tell("done", f"{len(run) - failures.total():,} analysed, {failures.total():,} failed{details}")
