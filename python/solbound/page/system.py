"""The page of `system`."""

from solbound.page.blocks import Bar, Bars, Page, Tile, Tone, headed, section
from solbound.render.document import Document, Fields, Notes
from solbound.render.headroom import percentage
from solbound.render.system import clause
from solbound.support.formats import listed

_SHOWN_CHECKS = 10
_LEGEND: dict[Tone, str] = {"bound": "not ruled out", "gap": "impossible"}
_TABLES = {"Stages": "stage", "Floors": "floor", "Resources": "resource", "Measured": "measured"}


def system_page(report: Fields, document: Document) -> Page:
    binding, checks = report["binding"], sorted(report["checks"], key=lambda each: -each["ratio"])
    condition = "by the power model" * report["rests_on_power_model"]
    if report.get("needs"):
        condition = f"but it takes {listed(report['needs'])}"
    tiles = [
        Tile("Verdict", report["verdict"], condition),
        Tile("Binding limit", percentage(binding["ratio"]), "of what is allowed, at least"),
        Tile("Failed checks", f"{sum(each['fails'] for each in checks)} of {len(checks)}"),
    ]
    bars = [
        Bar(clause(each), each["ratio"], percentage(each["ratio"]), "gap" if each["fails"] else "bound")
        for each in checks[:_SHOWN_CHECKS]
    ]
    caption = "The tightest, each as a share of what is allowed. The line is 100%."
    remarks = Notes("", [each for each in document if isinstance(each, str) and each])
    return Page(
        tiles,
        [
            section("Checks", caption, Bars(bars, _LEGEND, mark=1), is_wide=True),
            *(section(title, "", *headed(document, heading), is_wide=True) for title, heading in _TABLES.items()),
            section("Notes", "", remarks),
        ],
    )
