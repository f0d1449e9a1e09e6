"""A page's blocks as HTML."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import PurePath

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from solbound.page.blocks import COLOURS, Chart, Page, Section, section
from solbound.page.listing import Column, Listing
from solbound.render.document import Fields, Notes
from solbound.support.formats import printable

_NOTEBOOK_SECTIONS = 2


@cache
def _templates() -> Environment:
    made = Environment(
        loader=PackageLoader("solbound.page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    made.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    made.filters["kind"] = lambda block: type(block).__name__
    made.globals["colours"] = COLOURS
    return made


@cache
def _script(package: str, path: str) -> tuple[Markup, str]:
    """Its text, and the hash by which the page's policy lets it run, and no other."""
    text = files(package).joinpath(path).read_text(encoding="utf-8")
    return Markup(text), base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _has_chart(part: Section) -> bool:
    return any(isinstance(block, Chart) for block in part.blocks)


def _opaque_section(fields: Fields) -> Section | None:
    rows = fields.get("coverage", {}).get("opaque", [])
    columns = [
        Column("operator", (each["op"] for each in rows)),
        Column("module", (each["module"] for each in rows)),
        Column("source", (PurePath(each["source"]).name for each in rows)),
        Column("calls", (each["calls"] for each in rows), "{:,}".format),
    ]
    return section("Opaque operators", "These have no definition, so they add no work.", Listing(columns))


def _written(template: str, fields: Fields, answer: str, page: Page, **context: object) -> str:
    return (
        _templates()
        .get_template(template)
        .render(
            answer=answer,
            tiles=page.tiles,
            alerts=[*page.alerts, Notes("warnings", fields.get("warnings", []))],
            assumptions=fields.get("assumptions"),
            **context,
        )
    )


def whole_page(kind: str, fields: Fields, answer: str, page: Page) -> str:
    sections = [each for each in [*page.sections, _opaque_section(fields)] if each]
    scripts = [_script("solbound.page", "templates/listing.js")]
    if any(map(_has_chart, sections)):
        scripts += [_script("plotly", "package_data/plotly.min.js"), _script("solbound.page", "templates/charts.js")]
    return _written("page.html", fields, answer, page, kind=kind, sections=sections, scripts=scripts)


def fragment(fields: Fields, answer: str, page: Page) -> str:
    """Plotly would add megabytes to each cell, so charts are left out."""
    sections = [each for each in page.sections if each and not _has_chart(each)][:_NOTEBOOK_SECTIONS]
    return _written("notebook.html", fields, answer, page, sections=sections)
