"""The pages of `analyze` and `curve`."""

from solbound.page import bounds
from solbound.page.blocks import LIMITS, Page, Tile, headed, of_type, section
from solbound.page.bounds import size
from solbound.page.capacity import curve_section
from solbound.page.listing import Column, Listing
from solbound.page.treemap import model_treemap
from solbound.render.compare import least_resident
from solbound.render.document import Document, Fact, Fields
from solbound.render.parallel import parallel_parts, schemes_text
from solbound.support.formats import amount, binary, duration


def _tiles(report: Fields) -> list[Tile]:
    best, work, parallel = report["bounds"]["cache_aware"], report["work"], report["parallel"]
    tiles = [Tile("Speed of light", duration(best["seconds"]), LIMITS[best["bottleneck"]])]
    if parallel:
        tiles = [Tile("Speed of light", duration(parallel["floor"]["seconds"]), schemes_text(parallel))]
    floor = (parallel or report["bounds"])["hard_floor"]
    tiles.append(Tile("Hard floor", duration(floor["seconds"]), "for any measurement"))
    if tokens := (parallel or report)["generation"]:
        tiles.append(Tile("First token", duration(tokens["first_token_seconds"]), "at least"))
        if tokens["tokens_per_second"]:
            tiles.append(Tile("Tokens a second", f"{tokens['tokens_per_second']:,.1f}", "at most"))
    tiles.append(Tile("Work", amount(work["macs"], "MAC"), f"and {amount(work['vector_ops'])} vector ops"))
    if parallel:
        return [*tiles, Tile("Memory of each device", least_resident(parallel["memory"]), "at least")]
    memory = report["memory"]
    capacity = f", of {size(memory['capacity_bytes'])}" if memory["capacity_bytes"] else ""
    return [
        *tiles,
        Tile("Traffic", size(best["bytes"]), f"{size(report['bounds']['unfused']['bytes'])} unfused"),
        Tile("Memory", size(memory["peak_live_bytes"]), f"live at most{capacity}"),
    ]


def analysis_page(report: Fields, document: Document) -> Page:
    shared = parallel_parts(report["parallel"]) if report["parallel"] else []
    facts = [each for each in of_type(document, Fact) if each not in shared]
    return Page(
        _tiles(report),
        [
            section("Several devices", "All that follows this section is of one device.", *shared, is_wide=True),
            bounds.ladder(report),
            section("Largest kernels", "By operator and source line.", *headed(document, "largest kernels")),
            bounds.model_roofline(report),
            model_treemap(report),
            *bounds.elsewhere(report),
            section("Details", "", *facts, *headed(document, "phase"), is_wide=True),
            bounds.kernel_listing(report),
        ],
    )


def curve_page(curve: Fields, document: Document) -> Page:
    points, device = curve["points"], curve["hardware"]
    tiles = [Tile("Traffic", size(curve["fused_bytes"]), "with endless on-chip storage")]
    for each in points:
        if device and each["on_chip_bytes"] == device["on_chip_bytes"]:
            tiles.append(Tile("Proven", size(each["proven_bytes"]), f"on {device['name']}"))
            if each["attainable_bytes"] is not None:
                tiles.append(Tile("Attainable", size(each["attainable_bytes"]), f"on {device['name']}"))
    columns = [
        Column("on chip", (each["on_chip_bytes"] for each in points), binary),
        Column("proven", (each["proven_bytes"] for each in points), size),
        Column("attainable", (each["attainable_bytes"] for each in points), size),
        Column("knee", (", ".join(each["knees"]) for each in points)),
    ]
    return Page(tiles, [curve_section(curve), section("Points", "", Listing(columns))])
