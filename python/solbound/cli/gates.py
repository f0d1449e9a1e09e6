"""The options that save a result, compare it with a baseline, and fail a CI job."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import solbound
from solbound import _core
from solbound.cli.help import GATES
from solbound.cli.options import Command, named_inputs, with_shared
from solbound.cli.outputs import Outputs
from solbound.cli.streams import show, tell
from solbound.errors import InputError
from solbound.support.files import Destination
from solbound.views import diff


def _gate(form: str, meaning: str) -> Any:
    return typer.Option(metavar=form, help=meaning, rich_help_panel=GATES)


FailUnder = Annotated[str | None, _gate("SHARE", "Exit 1 if efficiency is under this, like 40%.")]
MaxRegression = Annotated[
    str | None, _gate("SHARE", "Exit 1 if the time is more over the baseline's than this, like 5%.")
]


class Gates:
    """Reads its options at once, so that a mistake in one does not wait for a long run."""

    def __init__(
        self,
        save: Path | None,
        baseline: Path | None,
        fail_under: str | None,
        max_regression: str | None,
        inputs: Iterable[str] = (),
    ) -> None:
        from solbound.runs.baselines import read_result

        if max_regression is not None and baseline is None:
            raise InputError("--max-regression needs --baseline FILE, a result that --save has written")
        self.baseline = None if baseline is None else read_result(baseline)
        # Only now, as saving over the baseline is how it is moved on.
        self._save = None if save is None else Destination(save, inputs)
        self._least, self._most = (
            None if each is None else _core.parse_share(each) for each in (fail_under, max_regression)
        )
        if save and baseline and save.exists() and save.samefile(baseline) and max_regression is not None:
            raise InputError("--save would replace the baseline even with a regression; save to another file")

    def check_apart(self, outputs: Outputs) -> None:
        if self._save is not None:
            outputs.check_apart(save=self._save.path)

    def deliver(self, found: "solbound.Result", outputs: Outputs) -> None:
        """Writes a result in each form that was asked for, and then holds it against the gates."""
        outputs.check_unread()
        if self._save is not None:
            self._save.check()
        try:
            if self._save is not None:
                self._save.write(found.to_json() + "\n")
        finally:
            outputs.deliver(found)
        if self.baseline is None and self._least is None:
            return
        result = _core.SavedResult.read(found.to_json())
        if self.baseline is not None:
            difference = solbound.diff(self.baseline, result)
            for warning in difference.warnings:
                tell("warning", warning)
            if outputs.printed is None:
                print()
                show(diff.document(difference.to_dict()))
        self.check(result)

    def check(self, result: _core.SavedResult) -> None:
        verdicts = [] if self._least is None else [_core.check_efficiency(result, self._least)]
        if self.baseline is not None and self._most is not None:
            verdicts.append(_core.check_regression(self.baseline, result, self._most))
        for verdict in verdicts:
            tell("passed" if verdict.passed else "failed", verdict.sentence)
        if not all(verdict.passed for verdict in verdicts):
            raise typer.Exit(1)


def _gates(
    ctx: typer.Context,
    save: Annotated[Path | None, _gate("FILE", "Write the result, as JSON.")] = None,
    baseline: Annotated[Path | None, _gate("FILE", "Compare with a saved result.")] = None,
    fail_under: FailUnder = None,
    max_regression: MaxRegression = None,
) -> Gates:
    inputs = named_inputs(ctx, "save", "baseline", "html", "markdown", "csv")
    return Gates(save, baseline, fail_under, max_regression, inputs)


def with_gates(command: Command) -> Command:
    """Gives a command these options, which it receives as its parameter `gates`."""
    return with_shared(command, "gates", _gates)
