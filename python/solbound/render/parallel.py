"""The part of a report that is about several devices."""

from pathlib import PurePath
from typing import Any

from solbound.render.compare import least_resident
from solbound.render.document import Document, Fact, Table
from solbound.support.formats import amount, duration

_TOP_COLLECTIVES = 5
_RESOURCES = ("compute", "memory", "interconnect")


def schemes_text(parallel: dict[str, Any]) -> str:
    schemes = parallel["schemes"]
    if len(schemes) == 1:
        return f"{next(iter(schemes))} parallel"
    return ", ".join(f"{name}={ways}" for name, ways in schemes.items())


def _collectives(rows: list[dict[str, Any]]) -> Table:
    cells = (
        [
            row["kind"],
            row["scheme"],
            row["kernel"],
            PurePath(row["source"]).name or row["module"],
            f"{row['calls']:,}",
            amount(row["bytes"], "B"),
            amount(row["bytes_per_device"], "B"),
        ]
        for row in rows[:_TOP_COLLECTIVES]
    )
    return Table(("largest collectives", "scheme", "after", "at", ">calls", ">tensors", ">each device"), cells)


def parallel_parts(parallel: dict[str, Any]) -> Document:
    memory, link = parallel["memory"], parallel["interconnect"]
    bounds = {"hard_floor": parallel["hard_floor"], "floor": parallel["floor"]}
    if parallel["routing"]:
        bounds["with even routing"] = parallel["routing"]["expected"]
    rows = (
        [name, duration(each["seconds"]), each["bottleneck"], *(duration(each[f"{it}_seconds"]) for it in _RESOURCES)]
        for name, each in bounds.items()
    )
    capacity = f" of {amount(memory['capacity_bytes'], 'B')}" if memory["capacity_bytes"] else ""
    parts: Document = [
        Table((f"{parallel['devices']:,} devices", ">time", ">limit", *(f">{each}" for each in _RESOURCES)), rows),
        "",
        Fact(
            "links",
            f"{amount(link['bytes_per_device'], 'B')} each way for each device, "
            f"at {amount(link['bytes_per_second'], 'B/s')}",
        ),
        Fact(
            "memory",
            f"{amount(memory['weight_bytes'], 'B')} of weights on each device; "
            f"it holds at least {least_resident(memory)}{capacity}",
        ),
    ]
    if parallel["speedup"] is not None:
        parts.append(Fact("gain", f"one device's floor is {parallel['speedup']:,.2f} times this one"))
    if pipeline := parallel["pipeline"]:
        count = pipeline["microbatches"]
        parts.append(
            Fact(
                "stages",
                f"{count:,} microbatch{'es' * (count > 1)}; "
                f"jobs that overlap can finish at most every {duration(pipeline['period_seconds'])}",
            )
        )
    if tokens := parallel["generation"]:
        first = duration(tokens["first_token_seconds"])
        parts.append(Fact("prefill", f"first token in at least {first} ({tokens['prefill']['bottleneck']}-bound)"))
        if tokens["tokens_per_second"] is not None:
            parts.append(
                Fact(
                    "decode",
                    f"at least {duration(tokens['seconds_per_token'])} a step, "
                    f"at most {tokens['tokens_per_second']:,.1f} tokens/s ({tokens['decode']['bottleneck']}-bound)",
                )
            )
    if parallel["collectives"]:
        parts += ["", _collectives(parallel["collectives"])]
    return parts
