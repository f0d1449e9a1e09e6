"""The options that say where a result goes, and in which form."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from solbound.cli.help import OUTPUT
from solbound.cli.options import Command, Json, choice, named_inputs, with_shared
from solbound.cli.streams import print_data, show, tell
from solbound.errors import InputError
from solbound.support import progress
from solbound.support.files import Destination
from solbound.views import registry
from solbound.views.blocks import Document
from solbound.views.writers.markdown import as_markdown

if TYPE_CHECKING:
    from solbound.result import Result

_STANDARD_OUTPUT = "-"


class Outputs:
    """Checks the destinations at once, so that a mistake in one does not wait for a long run."""

    def __init__(self, as_json: bool, destinations: dict[str, str], table: str | None, inputs: list[str]) -> None:
        self.as_json, self.table = as_json, table
        paths = {form: Path(where) for form, where in destinations.items() if where != _STANDARD_OUTPUT}
        printed = ["json"] * as_json + [form for form in destinations if form not in paths]
        if len(printed) > 1:
            raise InputError(f"--{printed[0]} and --{printed[1]} cannot share standard output; name a file for one")
        self.printed = printed[0] if printed else None
        """The form that takes the place of the terminal report, if any does."""
        if table is not None and "csv" not in destinations:
            raise InputError("--table needs --csv FILE")
        for form, path in paths.items():
            if destinations[form].startswith("-"):
                raise InputError(f"--{form} takes a file, or - for standard output, not the option {path}")
        self.files = {form: Destination(path, inputs) for form, path in paths.items()}
        self.check_apart()

    def check_apart(self, **further: Path) -> None:
        """No output may replace another."""
        forms: dict[str, str] = {}
        for form, path in ({form: file.path for form, file in self.files.items()} | further).items():
            if (other := forms.setdefault(os.path.realpath(path), form)) != form:
                raise InputError(f"--{other} and --{form} both name {path}; give each a file of its own")

    def check_unread(self) -> None:
        """No output may replace an input. Then none is written."""
        for file in self.files.values():
            file.check()

    def _text(self, result: "Result", form: str, view: Document | None) -> str:
        with progress.stage("writing a page" if form == "html" else "writing the result"):
            if form == "markdown":
                return result.to_markdown() if view is None else as_markdown(view, result.warnings)
            if form == "csv":
                return result.to_csv(self.table)
            return result.to_html() if form == "html" else result.to_json() + "\n"

    def write_files(self, result: "Result", view: Document | None = None) -> None:
        self.check_unread()
        for form, file in self.files.items():
            file.write(self._text(result, form, view))
            tell("wrote", str(file.path))

    def deliver(self, result: "Result", view: Document | None = None, warnings: list[str] | None = None) -> None:
        """`view` replaces the result's own document, in the terminal and in Markdown; `warnings`, those to tell."""
        self.check_unread()
        for warning in result.warnings if warnings is None else warnings:
            tell("warning", warning)
        # The files come first, as the reader of a pipe may leave. If one fails, the result is still printed.
        try:
            self.write_files(result, view)
        finally:
            if self.printed is None:
                show(result._document() if view is None else view)
            else:
                print_data(self._text(result, self.printed, view))


def _file(meaning: str) -> Any:
    return typer.Option(metavar="FILE", help=meaning, rich_help_panel=OUTPUT)


def with_outputs(kind: str) -> Callable[[Command], Command]:
    """Gives a command the output options for this kind of result, which it receives as its parameter `outputs`."""
    tables = list(registry.view(kind).SHEETS)
    table_option = choice(tables, f"The table that --csv writes; else {tables[0]}.", OUTPUT, hidden=len(tables) == 1)

    def outputs(
        ctx: typer.Context,
        as_json: Json = False,
        html: Annotated[str | None, _file("Write a page that works offline.")] = None,
        markdown: Annotated[str | None, _file("Write the report as Markdown.")] = None,
        csv: Annotated[str | None, _file("Write a table. For these three, - is standard output.")] = None,
        table: Annotated[str | None, table_option] = None,
    ) -> Outputs:
        registry.find_sheet(kind, table)
        given = {"html": html, "markdown": markdown, "csv": csv}
        destinations = {form: where for form, where in given.items() if where is not None}
        return Outputs(as_json, destinations, table, named_inputs(ctx, *given, "table", "save"))

    return lambda command: with_shared(command, "outputs", outputs)
