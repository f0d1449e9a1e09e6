"""Help as plain text in groups. typer groups only through rich, whose import takes longer than all the rest."""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

from solbound.cli.status import status_line

OUTPUT, WORKLOAD, WHAT_IFS, DEVICE = "Output", "Sizes and training", "What-ifs", "What-ifs about the device"
GATES, SEVERAL, TRANSLATION = "Baselines and gates", "Several devices", "Other sources and opaque operators"
_LAST = [OUTPUT, GATES, WORKLOAD, WHAT_IFS, DEVICE, SEVERAL, TRANSLATION]
"""A command's own groups come before these."""


def _write_groups(formatter: Any, rows: Iterable[tuple[str, tuple[str, str] | None]]) -> None:
    groups: dict[str, list[tuple[str, str]]] = {}
    for title, row in rows:
        if row is not None:
            groups.setdefault(title, []).append(row)
    for title in sorted(groups, key=lambda title: _LAST.index(title) if title in _LAST else -1):
        with formatter.section(title):
            formatter.write_dl(groups[title], col_max=24)


def _write_parameters(command: Any, ctx: Any, formatter: Any) -> None:
    def title(parameter: Any) -> str:
        return str(parameter.rich_help_panel or f"{parameter.param_type_name.title()}s")

    _write_groups(formatter, ((title(each), each.get_help_record(ctx)) for each in command.get_params(ctx)))


def _write_examples(command: Any, formatter: Any) -> None:
    """They are the lines of its epilog. They come early, and are never wrapped, so that they can be copied."""
    with formatter.section("Examples"):
        formatter.write("".join(f"  {line}\n" for line in command.epilog.splitlines()))


class Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        with status_line():
            return super().invoke(ctx)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        _write_examples(self, formatter)
        _write_parameters(self, ctx, formatter)


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # typer imports pydantic to check any value but a bool, and its own flags default to None.
        for flag in self.get_params(ctx):
            flag.default = bool(flag.default)
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        _write_examples(self, formatter)
        commands: dict[str, Any] = dict(self.commands)
        rows = (
            (each.rich_help_panel or "Commands", (name, each.get_short_help_str(limit=200)))
            for name, each in commands.items()
        )
        _write_groups(formatter, rows)
        _write_parameters(self, ctx, formatter)
