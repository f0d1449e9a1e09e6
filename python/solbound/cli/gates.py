"""The options that save a result, compare it with a baseline, and fail a CI job."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from solbound import _core
from solbound.baselines import read_result
from solbound.cli.options import with_shared
from solbound.cli.streams import tell
from solbound.errors import InputError
from solbound.files import write_whole
from solbound.render import console
from solbound.render.diff import difference_summary

FailUnder = Annotated[str | None, typer.Option(metavar="SHARE", help="Exit 1 if efficiency is under this, like 40%.")]
MaxRegression = Annotated[
    str | None, typer.Option(metavar="SHARE", help="Exit 1 if the time is more over the baseline's than this, like 5%.")
]


class Gates:
    """Reads its options at once, so that a mistake in one does not wait for a long run."""

    def __init__(
        self,
        save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the result, as JSON.")] = None,
        baseline: Annotated[Path | None, typer.Option(metavar="FILE", help="Compare with a saved result.")] = None,
        fail_under: FailUnder = None,
        max_regression: MaxRegression = None,
    ) -> None:
        if max_regression is not None and baseline is None:
            raise InputError("--max-regression needs --baseline FILE, a result that --save has written")
        self._save = save
        self.baseline = None if baseline is None else read_result(baseline)
        self._least, self._most = (
            None if each is None else _core.parse_share(each) for each in (fail_under, max_regression)
        )
        if save and baseline and save.exists() and save.samefile(baseline) and max_regression is not None:
            raise InputError("--save would replace the baseline even with a regression; save to another file")

    def apply(self, json_text: str, as_json: bool) -> None:
        """For a result that has been printed."""
        if self._save is not None:
            write_whole(self._save, json_text + "\n")
        if self.baseline is None and self._least is None:
            return
        result = _core.SavedResult.read(json_text)
        if self.baseline is not None:
            difference = json.loads(_core.difference_json(self.baseline, result))
            for warning in difference["warnings"]:
                tell("warning", warning)
            if not as_json:
                console().print("", difference_summary(difference))
        self.check(result)

    def check(self, result: _core.SavedResult) -> None:
        verdicts = [] if self._least is None else [_core.check_efficiency(result, self._least)]
        if self.baseline is not None and self._most is not None:
            verdicts.append(_core.check_regression(self.baseline, result, self._most))
        for verdict in verdicts:
            tell("passed" if verdict.passed else "failed", verdict.sentence)
        if not all(verdict.passed for verdict in verdicts):
            raise typer.Exit(1)


def with_gates(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command these options, which it receives as its parameter `gates`."""
    return with_shared(command, "gates", Gates)
