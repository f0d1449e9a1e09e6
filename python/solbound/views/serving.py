"""A server's speed and throughput at each concurrency, and the devices and layouts that a search found."""

from collections.abc import Iterator

from solbound.support.formats import duration, figure, listed, plural, size
from solbound.views.blocks import Column, Document, Facts, Fields, Notes, Table, Title, sheet
from solbound.views.charts.frontier import throughput_section
from solbound.views.page import Page, Tile, wide
from solbound.views.words import assumptions, opaque_caveat

_PACE = ("first_token_seconds", "seconds_per_token", "tokens_per_second")
_YIELD = "tokens_per_second_per_device dollars_per_million_tokens"
_OPERATING = f"devices parallel concurrency {' '.join(_PACE)} {_YIELD} likely_meets_targets"
_SHOWN_DEVICES = 12


def _paces(*records: str) -> str:
    return " ".join(f"{record}.{key}" for record in records for key in _PACE)


def _frontier_rows(plan: Fields) -> list[Fields]:
    return [point | {"name": each["name"]} for each in plan["search"] for point in each["frontier"]]


SHEETS = {
    "points": sheet(
        "points",
        f"concurrency fits bottleneck {_paces('floor', 'hard_floor', 'even_routing', 'estimate')} "
        f"estimate.tokens_per_second_per_device estimate.dollars_per_million_tokens estimate.batch "
        f"{_paces('estimate.fast', 'estimate.slow')} held_memory.total_bytes ruled_out likely_meets_targets",
    ),
    "devices": sheet("search", "name least_devices price " + " ".join(f"best.{each}" for each in _OPERATING.split())),
    "frontier": sheet(_frontier_rows, f"name {_OPERATING}"),
}


def _on(name: str, layout: Fields) -> str:
    return f"{layout['devices']:,} x {name} ({layout['parallel']})" if layout["devices"] > 1 else f"one {name}"


def _dollars(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.2g}"


def _targets(plan: Fields) -> str:
    first, each = plan["targets"]["first_token_seconds"], plan["targets"]["seconds_per_token"]
    return listed(
        [*([f"a first token in {duration(first)}"] if first else []), *([f"{duration(each)} a token"] if each else [])]
    )


def _answer_of_search(plan: Fields) -> str:
    source, first, targets = plan["workload"]["source"], plan["search"][0], _targets(plan)
    if best := first["best"]:
        cost = best["dollars_per_million_tokens"]
        return (
            f"{source} likely {f'meets {targets}' if targets else 'serves'} best on {_on(first['name'], best)} with "
            f"{plural(best['concurrency'], 'request')}: about {figure(best['tokens_per_second_per_device'])} tokens/s "
            f"for each device{f', or ${_dollars(cost)} a million' if cost else ''}. That is an estimate"
        )
    if all(each["least_devices"] is None for each in plan["search"]):
        return f"{source} cannot {f'meet {targets}' if targets else 'fit'} on any device and layout that was tried"
    likely = f"meet {targets}" if targets else "fit"
    return f"{source} is not ruled out on {first['name']}, but no layout that was tried is estimated to {likely}"


def _answer(plan: Fields) -> str:
    if plan["search"]:
        return _answer_of_search(plan)
    source, deployment = plan["workload"]["source"], plan["deployment"]
    place = _on(deployment["name"], deployment["layout"])
    fitting = [each for each in plan["points"] if each["fits"] is not False]
    if not fitting and plan["points"][0]["concurrency"] <= plan["most_sequences"]:
        return f"{source} cannot hold a prompt on {_on(deployment['name'], deployment['prefill_layout'])}"
    if not fitting:
        return f"{source} cannot hold {plural(plan['points'][0]['concurrency'], 'request')} on {place}"
    point = next((each for each in reversed(fitting) if each["likely_meets_targets"]), fitting[-1])
    floor, likely = point["floor"], point["estimate"]
    said = f"{source} on {place} with {plural(point['concurrency'], 'request')} takes at least "
    said += f"{duration(floor['seconds_per_token'])} a token ({point['bottleneck']}-bound) from cold chips"
    if likely:
        said += f"; the estimate is {duration(likely['seconds_per_token'])}"
        said += f" and {figure(likely['tokens_per_second'])} tokens/s"
        if likely["seconds_per_token"] < floor["seconds_per_token"]:
            said += f", since only about {figure(likely['batch'])} decode at once while the others wait"
    if (targets := _targets(plan)) and not point["likely_meets_targets"]:
        verdict = "are ruled out" if point["ruled_out"] else "are not ruled out, but no estimate here meets them"
        said += f". The targets, {targets}, {verdict}"
    return said


def _facts(plan: Fields) -> Iterator[tuple[str, str]]:
    mix, deployment = plan["requests"], plan["deployment"]
    further = [
        f"within {mix['spread']:.0%} of that" * bool(mix["spread"]),
        mix["rounds"] and f"{mix['rounds']:,} from each client",
        f"{mix['prefix_tokens']:,} of them cached" * bool(mix["prefix_tokens"]),
        f"with {plural(mix['images'], 'image')}" * bool(mix["images"]),
        f"{mix['tokens_per_step']:.2f} tokens a step by speculation" * bool(mix["draft_tokens"]),
    ]
    yield (
        "requests",
        ", ".join([f"{mix['prompt_tokens']:,} tokens in and {mix['generated_tokens']:,} out", *filter(None, further)]),
    )
    if what_ifs := plan["workload"]["what_ifs"]:
        yield "what-ifs", " ".join(what_ifs)
    if deployment is None:
        return
    if plan["search"]:
        yield "layout", f"{_on(deployment['name'], deployment['layout'])}, which the next table is of"
    if prompts := deployment["prefill_layout"]:
        yield "prompts", f"on a pool of their own: {_on(deployment['name'], prompts)}"
    held = f"{size(plan['points'][0]['held_memory']['weight_bytes'])} of weights on each device"
    if plan["most_sequences"] is not None:
        held += f"; room for at most {plural(plan['most_sequences'], 'sequence')}"
        held += f", and {plan['likely_sequences']:,} as engines hold them"
    yield "memory", held
    if deployment["borrowed_from"]:
        yield "estimate", f"it borrows what kernels reach on {deployment['borrowed_from']}"


def _verdict(point: Fields) -> str:
    if point["ruled_out"] is None:
        return ""
    return "ruled out" if point["ruled_out"] else "likely met" if point["likely_meets_targets"] else "likely missed"


def _points(plan: Fields) -> Table:
    columns = [
        Column("requests", "concurrency", "{:,}".format),
        Column("fit", lambda row: "no" * (row["fits"] is False)),
        Column("first token", "floor.first_token_seconds", duration),
        Column("estimate", "estimate.first_token_seconds", duration),
        Column("each token", "floor.seconds_per_token", duration),
        Column("even routing", "even_routing.seconds_per_token", duration),
        Column("estimate", "estimate.seconds_per_token", duration),
        Column("tokens/s", "floor.tokens_per_second", figure),
        Column("estimate", "estimate.tokens_per_second", figure),
        Column("$/M", "estimate.dollars_per_million_tokens", _dollars),
        Column("targets", _verdict),
    ]
    return Table(
        plan["points"],
        columns,
        "Each estimate follows its floor, and is no bound. --json has its range and the hard floor.",
    )


def _devices(plan: Fields, most: int | None = None) -> Table:
    columns = [
        Column("device", "name"),
        Column("not ruled out", "least_devices", "{:,}".format),
        Column("best on", "best.devices", "{:,}".format),
        Column("layout", "best.parallel"),
        Column("requests", "best.concurrency", "{:,}".format),
        Column("first token", "best.first_token_seconds", duration),
        Column("each token", "best.seconds_per_token", duration),
        Column("tokens/s each", "best.tokens_per_second_per_device", figure),
        Column("$/M", "best.dollars_per_million_tokens", _dollars),
    ]
    rows = plan["search"][:most]
    rest = f" --json has {len(plan['search']) - len(rows)} more." * (len(rows) < len(plan["search"]))
    footer = "`not ruled out` is the fewest devices tried that the floors allow. The rest are estimates."
    return Table(rows, columns, footer + rest, is_sortable=True)


def _notes(plan: Fields) -> Iterator[str]:
    yield "Each request that ends is replaced at once. The floor of a token has all of them decoding together."
    if any(each["even_routing"] for each in plan["points"]):
        yield "The floors charge the fewest experts. The estimates take the routing to be even."
    if any(each["price"] for each in plan["search"]) and not all(each["price"] for each in plan["search"]):
        yield "Devices with a price come first."


def document(plan: Fields) -> Document:
    return {
        "answer": Title(_answer(plan) + opaque_caveat(plan)),
        "devices": _devices(plan, _SHOWN_DEVICES),
        "facts": Facts(_facts(plan)),
        "points": _points(plan),
        "notes": Notes("notes", list(_notes(plan))),
        "assumptions": assumptions(plan),
    }


def page(plan: Fields, said: Document) -> Page:
    tiles = []
    if deployment := plan["deployment"]:
        layout = deployment["layout"]
        tiles.append(Tile("Devices", f"{layout['devices']:,} x {deployment['name']}", layout["parallel"]))
    if plan["most_sequences"] is not None:
        tiles.append(
            Tile(
                "Sequences",
                f"{plan['likely_sequences']:,}",
                f"as engines hold them; at most {plan['most_sequences']:,}",
            )
        )
    sections = [
        throughput_section(plan),
        wide("Devices", "Click a heading to sort.", _devices(plan)),
        wide("By concurrency", "", said["facts"], said["points"]),
        wide("Notes", "", said["notes"]),
    ]
    return Page(tiles, sections)
