"""Devices side by side, and the cells and notes that the other plans share."""

from solbound.render.document import Document, Fields, Notes, Table, Title, assumptions, opaque_caveat
from solbound.render.verdicts import beside, bound_condition
from solbound.support.formats import amount, duration

_SHOWN_NOTES = 6
_TIMED = {
    "run": "",
    "answer": " for the whole answer",
    "token": " for a decode step",
    "first-token": " to the first token",
}
_COUNTED = {"run": "runs", "answer": "answers", "token": "tokens", "first-token": "prompts"}


def timed(plan: Fields) -> str:
    return _TIMED[plan["workload"]["per"]]


def counted(plan: Fields) -> str:
    return _COUNTED[plan["workload"]["per"]]


def opening(plan: Fields, sentence: str) -> Title:
    return Title(sentence + opaque_caveat(plan))


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 999 else f"{value:.3g}"


def marked_name(device: Fields) -> str:
    return str(device["name"]) + "*" * bool(device["weak"])


def fit(row: Fields) -> str:
    if row.get("tight_fit"):
        return "tight"
    return "" if row["fits"] is None else "yes" if row["fits"] else f"no, {figure(row['memory_share'])}x"


def least_resident(memory: Fields) -> str:
    """A saved result may have only the bytes as declared."""
    return amount(memory.get("least_resident_bytes") or memory["resident_bytes"], "B")


def closing(plan: Fields, notes: list[str]) -> Document:
    if any(each.get("tight_fit") for key in ("devices", "points") for each in plan.get(key, [])):
        notes = [*notes, "A tight fit takes weights dropped or merged, or results written over inputs."]
    if any(each["weak"] for each in plan.get("devices", [])):
        notes = [*notes, "* rests on a weakly sourced figure, which --json names."]
    # A type that a device has no unit for may be all that sets it back.
    of_devices = [
        each
        for device in plan.get("devices", [])
        for each in device["assumptions"]
        if "contractions; they run at" in each["text"]
    ]
    return [Notes("notes", notes), assumptions({"assumptions": plan["assumptions"] + of_devices}, _SHOWN_NOTES)]


def _answer(plan: Fields) -> str:
    source, best = plan["workload"]["source"], plan["devices"][0]
    if best["fits"] is False:
        return f"{source} fits none of these devices: it holds at least {least_resident(plan['memory'])}"
    floor = "" if plan["bound"] == "hard_floor" else beside(best["bound_seconds"]["hard_floor"])
    return (
        f"{source} has its lowest bound on {best['name']}: at least {duration(best['seconds'])}{timed(plan)} "
        f"({best['bottleneck']}-bound){bound_condition(plan['bound'])}{floor}"
    )


def _ceilings(row: Fields, prices: str | None) -> list[str]:
    cells = [figure(row[key]) for key in ("per_second", "watts", "per_second_per_watt")]
    return [*cells, f"{row['price']:,.2f}" if row["price"] else "", figure(row["per_dollar"])] if prices else cells


def comparison_summary(plan: Fields) -> Document:
    unit, prices = counted(plan), plan["prices"]
    headings = ["device", f">{plan['bound']}", ">limit", ">fits", f">{unit}/s", ">watts", f">{unit}/s/W"]
    if prices:
        headings += [">$/h", f">{unit}/$"] if prices == "hourly" else [">$ to buy", f">{unit}/s/$"]
    rows = (
        [marked_name(row), duration(row["seconds"]), row["bottleneck"], fit(row), *_ceilings(row, prices)]
        for row in plan["devices"]
    )
    notes = [
        f"Throughputs are ceilings{bound_condition(plan['bound'])}, not forecasts.",
        "A blank is unknown, or the workload does not fit.",
        "Watts are rated power, not what this workload draws, so the figure per watt is no bound on energy.",
    ]
    return [opening(plan, _answer(plan)), "", Table(headings, rows), *closing(plan, notes)]
