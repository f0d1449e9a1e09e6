"""Results as web pages."""

import json
from typing import Any

from jinja2 import Environment

Fields = dict[str, Any]
_PLAIN = Environment(autoescape=True).from_string("<h1>solbound {{ kind }}</h1><pre>{{ text }}</pre>")


def html(kind: str, fields: Fields, *, curve: Fields | None = None, comparison: Fields | None = None) -> str:
    """A whole page that needs no other file and no network.

    Args:
        kind: The command that gave the result.
        fields: The result's JSON.
        curve: For `analyze` and `headroom`, the JSON of the workload's curve on the same device.
        comparison: For those two, the JSON of its comparison over devices.
    """
    return "<!doctype html>" + notebook(kind, fields)


def notebook(kind: str, fields: Fields) -> str:
    """The head of the page as a small fragment, for Jupyter."""
    return _PLAIN.render(kind=kind, text=json.dumps(fields, indent=1))
