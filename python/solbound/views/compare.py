"""One workload on several devices, side by side."""

from solbound.support.formats import duration, figure
from solbound.views.blocks import Column, Document, Fields, Table, sheet
from solbound.views.charts.bars import device_bars
from solbound.views.page import Page, Tile, wide
from solbound.views.plans import (
    LIKELY,
    STANDING,
    closing,
    counted,
    least_resident,
    marked_name,
    on_devices,
    standing,
    timed,
)
from solbound.views.words import beside, condition, explained, opaque_caveat, opening

SHEETS = {"devices": sheet("devices", f"name title {STANDING} watts price_dollars=price per_dollar {LIKELY}")}


def _answer(plan: Fields) -> str:
    source, best = plan["workload"]["source"], plan["devices"][0]
    if best["fits"] is False:
        if layout := plan.get("parallel"):
            return f"{source} fits none of these devices, even on {layout['devices']:,} in this layout"
        return f"{source} fits none of these devices: it holds at least {least_resident(plan['memory'])}"
    if not best["seconds"]:
        return f"{source} has a bound of zero on {best['name']}, by {plan['bound']}"
    floor = "" if plan["bound"] == "hard_floor" else beside(best["bound_seconds"]["hard_floor"])
    return (
        f"{source} has its lowest bound on {on_devices(plan, best['name'])}: "
        f"at least {duration(best['seconds'])}{timed(plan)} "
        f"({best['bottleneck']}-bound){condition(plan, plan['bound'])}{floor}"
    )


def _per_dollar(plan: Fields) -> str:
    return counted(plan) + ("/$" if plan["prices"] == "hourly" else "/s/$")


def document(plan: Fields) -> Document:
    each = " each" * bool(plan.get("parallel"))
    columns = [
        Column("device", marked_name),
        *standing(plan),
        Column(f"watts{each}", "watts", figure),
        Column(f"{counted(plan)}/s/W", "per_second_per_watt", figure),
        Column(("$/h" if plan["prices"] == "hourly" else "$ to buy") + each, "price", "{:,.2f}".format),
        Column(_per_dollar(plan), "per_dollar", figure),
    ]
    notes = [
        f"Throughputs are ceilings{condition(plan, plan['bound'])}, not forecasts.",
        "A dash is unknown, or the workload does not fit.",
        "Watts are rated power, not what this workload draws, so the figure per watt is no bound on energy.",
    ]
    devices = Table(plan["devices"], columns, explained(plan["bound"]), is_sortable=True)
    return {**opening(plan, _answer(plan) + opaque_caveat(plan)), "devices": devices, **closing(plan, notes)}


def page(plan: Fields, said: Document) -> Page:
    ceilings = {
        "per_second": ("Highest ceiling", f"{counted(plan)}/s"),
        "per_second_per_watt": ("Per watt", f"{counted(plan)}/s/W"),
        "per_dollar": ("Per dollar", _per_dollar(plan)),
    }
    tiles = []
    for key, (title, units) in ceilings.items():
        if best := max((each for each in plan["devices"] if each[key]), key=lambda each: each[key], default=None):
            tiles.append(Tile(title, best["name"], f"at most {figure(best[key])} {units}"))
    tiles.append(Tile("Memory", least_resident(plan["memory"]), "at least"))
    listing = wide("Ceilings", "Click a heading to sort.", said["devices"])
    return Page(tiles, [device_bars(plan), listing, wide("Notes", "", said["notes"])])
