"""The pages of `headroom`, `trace` and `diff`."""

from solbound.page import bounds
from solbound.page.blocks import Bar, Bars, Page, Section, Tile, Tone, headed, of_type, section
from solbound.page.gap import trace_charts, trace_details, waterfall
from solbound.page.listing import Column, Listing
from solbound.page.power import power_sections
from solbound.page.treemap import model_treemap
from solbound.render.document import Document, Fact, Fields, Notes
from solbound.render.gap import CAUSES
from solbound.render.headroom import percentage, signed_duration
from solbound.support.formats import duration

_CHANGED_BARS = 10
_DIRECTIONS: dict[Tone, str] = {"bound": "faster", "gap": "slower"}


def _gap_tiles(report: Fields) -> list[Tile]:
    gap, efficiency = report["gap"], report["efficiency"]
    measured, bound = gap["measured_seconds"], gap["bound_seconds"]
    tiles = [Tile("Measured", duration(measured))]
    if bound:
        tiles.append(Tile("Bound", duration(bound), gap["bound"]))
    if gap["bound"] == "cache_aware" and "bounds" in report:
        tiles.append(Tile("Hard floor", duration(report["bounds"]["hard_floor"]["seconds"]), "for any measurement"))
    if efficiency is None or measured < bound:
        return tiles
    # Operators that have no bound add nothing to a sum of floors.
    least, most = ("at least", "at most") if gap["bound"] == "operator_floors" else ("of the speed of light", "")
    return [
        *tiles,
        Tile("Efficiency", percentage(efficiency), least),
        Tile("Gap", duration(measured - bound), most),
    ]


def _alerts(document: Document) -> list[Notes]:
    return [each for each in headed(document, "likely reasons", "below the hard floor") if isinstance(each, Notes)]


def headroom_page(report: Fields, document: Document) -> Page:
    sections = [bounds.ladder(report)]
    if report["trace"]:
        sections += [section("Headroom", "", *headed(document, "bound")), waterfall(report["gap"])]
        sections += [*trace_charts(report), *trace_details(report, document)]
    else:
        hints = [each for each in document if isinstance(each, str) and "--trace" in each]
        sections += [section("Headroom", "", *headed(document, "bound"), *of_type(document, Fact), *hints)]
        sections += [bounds.model_roofline(report), model_treemap(report), bounds.kernel_listing(report)]
    sections += [*bounds.elsewhere(report), *power_sections(report["power"])]
    return Page(_gap_tiles(report), [*sections, section("Notes", "", *headed(document, "notes"))], _alerts(document))


def trace_page(report: Fields, document: Document) -> Page:
    sections = [waterfall(report["gap"]), *trace_charts(report), *trace_details(report, document)]
    tiles, trace = _gap_tiles(report), report["trace"]
    if trace["devices"]:
        tiles.append(Tile("Kernels", f"{trace['kernels']:,}", "in the file"))
    return Page(tiles, sections + power_sections(report.get("power")), _alerts(document))


def _changes(title: str, changes: list[tuple[str, Fields]]) -> Section | None:
    changed = [(name, each) for name, each in changes if each["change"]]
    bars = [
        Bar(name, abs(change), signed_duration(change), "gap" if change > 0 else "bound", start=min(change, 0))
        for name, each in sorted(changed, key=lambda named: -abs(named[1]["change"]))[:_CHANGED_BARS]
        for change in [each["change"]]
    ]
    return section(title, "The largest changes in time.", Bars(bars, _DIRECTIONS, mark=0), is_wide=True)


def difference_page(difference: Fields, document: Document) -> Page:
    totals = (("Time", "measured_seconds"), ("Bound", "bound_seconds"), ("Efficiency", "efficiency"))
    tiles = [
        Tile(name, show(each["after"]), "" if each["before"] is None else f"{show(each['before'])} before")
        for name, key in totals
        for each, show in [(difference[key], percentage if key == "efficiency" else duration)]
        if each["after"] is not None
    ]
    kernels = difference["kernels"]
    columns = [
        Column("kernel", (each["name"] for each in kernels)),
        *(Column(key, (each[key] for each in kernels), duration) for key in ("before", "after")),
        Column("change", (each["change"] for each in kernels), signed_duration),
        Column("relative", (each["relative"] for each in kernels), "{:+.1%}".format),
    ]
    ends = [Fact(end, "{source} on {hardware}".format(**difference[end])) for end in ("before", "after")]
    causes = [(CAUSES.get(each["name"], [each["name"]])[0], each) for each in difference["causes"]]
    sections = [
        section("Results", "", *ends, is_wide=True),
        _changes("Causes", causes),
        _changes("Kernels", [(each["name"], each) for each in kernels]),
        section("All kernels", f"Times are {difference['kernel_times']}.", Listing(columns), is_wide=True),
    ]
    return Page(tiles, sections)
