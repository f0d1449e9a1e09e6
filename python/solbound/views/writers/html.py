"""Writes a result as a web page."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from solbound.support.formats import printable
from solbound.views.blocks import Column, Fields, Notes, Table
from solbound.views.page import COLOURS, Chart, Section, section
from solbound.views.registry import view
from solbound.views.words import source_line
from solbound.views.writers.listing import listing

_NOTEBOOK_SECTIONS = 2
_PACKAGE = "solbound.views.writers"


@cache
def _templates() -> Environment:
    made = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    made.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    made.filters["kind"] = lambda block: type(block).__name__
    made.globals.update(colours=COLOURS, listing=listing)
    return made


@cache
def _script(package: str, path: str) -> tuple[Markup, str]:
    """Its text, and the hash by which the page's policy lets it run, and no other."""
    text = files(package).joinpath(path).read_text(encoding="utf-8")
    return Markup(text), base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _has_chart(part: Section) -> bool:
    return any(isinstance(block, Chart) for block in part.blocks)


def _opaque_section(fields: Fields) -> Section | None:
    columns = [Column("operator", "op"), Column("module", "module"), Column("source", source_line)]
    rows = fields.get("coverage", {}).get("opaque", [])
    table = Table(rows, [*columns, Column("calls", "calls", "{:,}".format)], is_sortable=True)
    return section("Opaque operators", "These have no definition, so they add no work.", table)


def _context(kind: str, fields: Fields) -> Fields:
    said = view(kind).document(fields)
    page = view(kind).page(fields, said)
    return {
        "answer": said["answer"],
        "workload": said.get("workload"),
        "tiles": page.tiles,
        "alerts": [*page.alerts, Notes("warnings", fields.get("warnings", []))],
        "sections": list(filter(None, page.sections)),
        "assumptions": fields.get("assumptions"),
    }


def as_page(kind: str, fields: Fields, *, curve: Fields | None = None, comparison: Fields | None = None) -> str:
    """A whole page that needs no other file and no network.

    For `analyze` and `headroom`, `curve` and `comparison` are the JSON of those results for the same workload.
    """
    context = _context(kind, fields | {"curve": curve, "comparison": comparison})
    context["sections"] += filter(None, [_opaque_section(fields)])
    scripts = [_script(_PACKAGE, "templates/listing.js")]
    if any(map(_has_chart, context["sections"])):
        scripts += [_script("plotly", "package_data/plotly.min.js"), _script(_PACKAGE, "templates/charts.js")]
    return _templates().get_template("page.html").render(context, kind=kind, scripts=scripts)


def as_fragment(kind: str, fields: Fields) -> str:
    """The head of the page, for Jupyter. It has no script and so no chart: Plotly would add megabytes to each cell."""
    context = _context(kind, fields)
    sections = [each for each in context["sections"] if not _has_chart(each)][:_NOTEBOOK_SECTIONS]
    return _templates().get_template("notebook.html").render(context, sections=sections)
