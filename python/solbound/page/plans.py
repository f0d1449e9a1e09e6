"""The pages of `compare`, `sweep` and `provision`."""

from solbound.page.blocks import LIMITS, Page, Section, Tile, headed, section
from solbound.page.capacity import frontier_section
from solbound.page.devices import device_bars
from solbound.page.listing import Column, Listing
from solbound.page.sweep import sweep_section
from solbound.render.compare import counted, figure, fit, least_resident, marked_name
from solbound.render.document import Document, Fields
from solbound.render.provision import screening, verdict
from solbound.render.sweep import axis_value
from solbound.support.formats import amount, duration


def _standing(plan: Fields, rows: list[Fields]) -> list[Column]:
    return [
        Column("limit", (each["bottleneck"] for each in rows)),
        Column("fits", map(fit, rows)),
        Column(plan["bound"], (each["seconds"] for each in rows), duration),
        Column(f"{counted(plan)}/s", (each["per_second"] for each in rows), figure),
    ]


def _notes(document: Document) -> Section | None:
    return section("Notes", "", *headed(document, "notes"), is_wide=True)


def comparison_page(plan: Fields, document: Document) -> Page:
    rows, unit, is_hourly = plan["devices"], counted(plan), plan["prices"] == "hourly"
    ceilings = {
        "per_second": ("Highest ceiling", f"{unit}/s"),
        "per_second_per_watt": ("Per watt", f"{unit}/s/W"),
        "per_dollar": ("Per dollar", f"{unit}/$" if is_hourly else f"{unit}/s/$"),
    }
    tiles = []
    for key, (title, units) in ceilings.items():
        if best := max((each for each in rows if each[key]), key=lambda each: each[key], default=None):
            tiles.append(Tile(title, best["name"], f"at most {figure(best[key])} {units}"))
    tiles.append(Tile("Memory", least_resident(plan["memory"]), "at least"))
    columns = [
        Column("device", map(marked_name, rows)),
        *_standing(plan, rows),
        Column("watts", (each["watts"] for each in rows), figure),
        Column(ceilings["per_second_per_watt"][1], (each["per_second_per_watt"] for each in rows), figure),
        Column("$/h" if is_hourly else "$ to buy", (each["price"] for each in rows), "{:,.2f}".format),
        Column(ceilings["per_dollar"][1], (each["per_dollar"] for each in rows), figure),
    ]
    listing = section("Ceilings", "Click a heading to sort.", Listing(columns), is_wide=True)
    return Page(tiles, [device_bars(plan), listing, _notes(document)])


def sweep_page(plan: Fields, document: Document) -> Page:
    points = plan["points"]
    times = [each["seconds"] for each in points]
    tiles = [
        Tile("Points", f"{len(points):,}", ", ".join(plan["axes"])),
        Tile("Lowest bound", duration(min(times)), LIMITS[points[times.index(min(times))]["bottleneck"]]),
        Tile("Highest bound", duration(max(times)), LIMITS[points[times.index(max(times))]["bottleneck"]]),
    ]

    def column(axis: str) -> Column:
        values = [each["at"][axis] for each in points]
        return Column(axis, values, None if isinstance(values[0], str) else lambda value: axis_value(axis, value))

    listing = section("Points", "", Listing([*map(column, plan["axes"]), *_standing(plan, points)]), is_wide=True)
    flips = section("Flips", "Where the bottleneck changes.", *headed(document, "flips"), is_wide=True)
    return Page(tiles, [sweep_section(plan), listing, flips, _notes(document)])


def provision_page(plan: Fields, document: Document) -> Page:
    required, rows = plan["required"]["cache_aware"], plan["devices"]
    rates = (
        ("Matrix peak", "flops_per_second", "FLOP/s"),
        ("Vector peak", "vector_ops_per_second", "op/s"),
        ("Bandwidth", "bytes_per_second", "B/s"),
    )
    tiles = [
        Tile(name, amount(rate, unit), "by cache_aware")
        for name, key, unit in rates
        if (rate := required["alone"][key])
    ]
    tiles.append(Tile("Memory", least_resident(plan["memory"]), "at least"))
    columns = [
        Column("device", map(marked_name, rows)),
        Column("verdict", map(verdict, rows)),
        Column("fits", map(fit, rows)),
        Column("by", (each["bound"] for each in rows)),
        Column("at least", (each["seconds"] for each in rows), duration),
    ]
    sections = [
        frontier_section(plan),
        section("Required", "The hardware whose bound is the target.", *headed(document, "bound"), is_wide=True),
        section("Devices", screening(plan), Listing(columns), is_wide=True),
    ]
    return Page(tiles, [*sections, _notes(document)])
