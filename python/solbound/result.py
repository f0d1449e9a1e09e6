"""What every result can be written as."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

from solbound.support.formats import one_line
from solbound.views.blocks import Document, Fields, Title
from solbound.views.registry import find_sheet, view
from solbound.views.writers.markdown import as_markdown
from solbound.views.writers.spreadsheet import as_csv


class Result:
    """`str()` gives the terminal report, and a notebook shows the page."""

    kind: ClassVar[str]
    """The command that gives it, which also names its schema and its view."""

    def __init__(self, json_text: str, for_page: Callable[[], Fields] = dict) -> None:
        """`for_page` works out what only the page shows, as arguments of `as_page`."""
        self._json, self._for_page = json_text, for_page

    def __reduce__(self) -> tuple[type["Result"], tuple[str]]:
        return type(self), (self._json,)

    @cached_property
    def _fields(self) -> Fields:
        return self.to_dict()

    def _document(self) -> Document:
        return view(self.kind).document(self._fields)

    @property
    def warnings(self) -> list[str]:
        """What the answer must be read with, such as opaque operators or a model that does not fit."""
        return list(self._fields.get("warnings", []))

    def to_json(self) -> str:
        """On one line, as `solbound.schema` describes it. It is ASCII, so no name can act on a terminal."""
        if self._json.isascii() and "\x7f" not in self._json:
            return self._json
        return re.sub(r"[^\x00-~]+", lambda found: json.dumps(found[0])[1:-1], self._json)

    def to_dict(self) -> dict[str, Any]:
        """`to_json()`, parsed."""
        parsed: dict[str, Any] = json.loads(self._json)
        return parsed

    def to_html(self) -> str:
        """One page that works offline."""
        from solbound.views.writers.html import as_page

        return as_page(self.kind, self._fields, **self._for_page())

    def to_csv(self, table: str | None = None) -> str:
        """One of the tables that the command's --table offers, by default the first, with figures in base units."""
        return as_csv(find_sheet(self.kind, table)(self._fields))

    def to_markdown(self) -> str:
        """The terminal report, with the warnings and all the assumptions."""
        return as_markdown(self._document(), self.warnings)

    def _repr_html_(self) -> str:
        from solbound.views.writers.html import as_fragment

        return as_fragment(self.kind, self._fields)

    def __str__(self) -> str:
        from solbound.views.writers.terminal import as_text

        return as_text(self._document())

    def __repr__(self) -> str:
        answer = next(block.text for block in self._document().values() if isinstance(block, Title))
        return f"<{type(self).__name__}: {one_line(answer)}>"
