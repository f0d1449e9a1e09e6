"""Finds the view of a result: the module of this package that its `kind` names."""

from importlib import import_module
from typing import Protocol, cast

from solbound.errors import InputError
from solbound.views.blocks import Document, Fields, Sheet
from solbound.views.page import Page


class View(Protocol):
    SHEETS: dict[str, Sheet]
    """Its CSV tables by name, the default first. Figures are in base units, which the headers name."""

    def document(self, fields: Fields, /) -> Document:
        """What the terminal and Markdown show."""

    def page(self, fields: Fields, said: Document, /) -> Page:
        """The web page, which takes what it shares with the terminal from the document."""


def view(kind: str) -> View:
    return cast(View, import_module(f"solbound.views.{kind}"))


def find_sheet(kind: str, name: str | None) -> Sheet:
    sheets = view(kind).SHEETS
    if name is not None and name not in sheets:
        raise InputError(f"{kind} has no table '{name}'; it has {', '.join(sheets)}")
    return sheets[name or next(iter(sheets))]
