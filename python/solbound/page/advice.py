"""The page of `advise`."""

from solbound.page.blocks import Bar, Bars, Page, Tile, Tone, headed, section
from solbound.render.advice import advice_summary
from solbound.render.document import Document, Fields, Table
from solbound.support.formats import duration

_SAVINGS = 8
_LEGEND: dict[Tone, str] = {"bound": "exact", "compute": "alters the results"}


def advice_page(report: Fields, document: Document) -> Page:
    tiles = [
        Tile("Measured" if report["is_measured"] else "As written", duration(report["seconds"])),
        Tile("Speed of light", duration(report["bounds"]["cache_aware"]["seconds"]), "cache_aware"),
        Tile("Hard floor", duration(report["bounds"]["hard_floor"]["seconds"]), "for any measurement"),
    ]
    bars = [
        Bar(each["change"], saving, duration(saving), "compute" if each["alters"] == "results" else "bound")
        for each in sorted(report["opportunities"], key=lambda each: -each["saved_seconds"])[:_SAVINGS]
        for saving in [each["saved_seconds"]]
    ]
    whole = advice_summary(report, top=len(report["opportunities"]))
    tables = [
        section(each.headings[-1].capitalize(), "", each, is_wide=True) for each in whole if isinstance(each, Table)
    ]
    savings = section("Savings", "Of each change alone, so they do not add up.", Bars(bars, _LEGEND), is_wide=True)
    return Page(tiles, [savings, *tables, section("Notes", "", *headed(document, "notes"))])
