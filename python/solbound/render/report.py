"""A report on one screen, the answer first, and its tables by kernel and by module."""

from collections import Counter
from pathlib import PurePath

from solbound.render.document import Document, Fact, Fields, Table, Title, assumptions, opaque_caveat
from solbound.render.parallel import parallel_parts, schemes_text
from solbound.render.traffic import bracket_lines
from solbound.render.verdicts import beside, condition
from solbound.support.formats import BOUNDS, amount, duration, listed, one_line

_TOP_KERNELS = 5
_BOUND_HEADINGS = (">time", ">limit", ">MACs", ">traffic", ">FLOP/B")


def _bound_cells(bound: Fields) -> list[str]:
    intensity = "-" if bound["flops_per_byte"] is None else f"{bound['flops_per_byte']:,.1f}"
    return [
        duration(bound["seconds"]),
        bound["bottleneck"],
        amount(bound["macs"]),
        amount(bound["bytes"], "B"),
        intensity,
    ]


def _answer(report: Fields) -> str:
    bound, hardware, scheme = report["bounds"]["cache_aware"], report["hardware"]["name"], ""
    floor = report["bounds"]["hard_floor"]
    if parallel := report.get("parallel"):
        bound, floor, hardware = parallel["floor"], parallel["hard_floor"], f"{parallel['devices']:,} x {hardware}"
        scheme = f"{schemes_text(parallel)}, "
    return (
        f"{report['workload']['source']} takes at least {duration(bound['seconds'])} "
        f"on {hardware} ({scheme}{bound['bottleneck']}-bound{opaque_caveat(report)})"
        f"{condition(report)}{beside(floor['seconds'])}"
    )


def headline(report: Fields) -> str:
    """The answer, ready for a terminal."""
    return one_line(_answer(report))


def largest_kernels(report: Fields) -> Table:
    """A kernel in a loop, or in the decode steps, counts once and has the time of all its calls."""
    seconds: Counter[tuple[str, str]] = Counter()
    counts: Counter[tuple[str, str]] = Counter()
    for kernel in report["kernels"]:
        key = (kernel["name"], PurePath(kernel["source"]).name or kernel["module"])
        seconds[key] += kernel["unfused"]["seconds"]
        counts[key] += 1
    total = report["bounds"]["unfused"]["seconds"]
    rows = (
        [key[0], key[1], str(counts[key]), duration(time), f"{time / total:.0%}"]
        for key, time in seconds.most_common(_TOP_KERNELS)
        if time > 0
    )
    return Table(("largest kernels", "at", ">count", ">unfused", ">share"), rows)


def _generation_lines(tokens: Fields) -> Document:
    lines: Document = [
        Fact(
            "prefill",
            f"first token in at least {duration(tokens['first_token_seconds'])} "
            f"({tokens['batch']:,} x {tokens['prompt_tokens']:,} tokens)",
        )
    ]
    if tokens["tokens_per_second"] is not None:
        lines.append(
            Fact(
                "decode",
                f"at least {duration(tokens['seconds_per_token'])} a step, "
                f"at most {tokens['tokens_per_second']:,.1f} tokens/s ({tokens['decode_steps']:,} steps)",
            )
        )
    return lines


def _routing_line(routing: Fields, tokens: Fields | None) -> Fact:
    rate = tokens and tokens["expected_tokens_per_second"]
    return Fact(
        "experts",
        f"{routing['fewest_experts']} of {routing['experts']} are charged; even routing would use "
        f"{routing['expected_experts']:.1f}: {duration(routing['expected_fused']['seconds'])} fused"
        + (f", {rate:,.1f} tokens/s" if rate else ""),
    )


def _training_line(held: Fields) -> Fact:
    return Fact(
        "",
        f"{amount(held['gradient_bytes'], 'B')} of gradients, "
        f"{amount(held['optimizer_state_bytes'], 'B')} of optimiser state, "
        f"{amount(held['saved_activation_bytes'], 'B')} of saved activations",
    )


def _translation_lines(translation: Fields) -> Document:
    writer = f"translated by {translation['model']}" if translation["model"] else f"defined in {translation['file']}"
    first, *others = translation["checked_on"]
    more = f" --json lists {len(others)} more check{'s' * (len(others) > 1)}." if others else ""
    return [Fact("loops", f"{translation['source']} is {writer}"), Fact("", f"{first}{more}")]


def summary(report: Fields) -> Document:
    work, memory = report["work"], report["memory"]
    capacity = f" of {amount(memory['capacity_bytes'], 'B')}" if memory["capacity_bytes"] else ""
    parts: Document = [
        Title(_answer(report)),
        "",
        *([*parallel_parts(report["parallel"]), ""] if report.get("parallel") else []),
        Table(
            ("one device" if report.get("parallel") else "bound", *_BOUND_HEADINGS),
            ([name, *_bound_cells(report["bounds"][name])] for name in BOUNDS),
        ),
        "",
        Fact(
            "work",
            f"{amount(work['macs'])} MACs ({amount(2 * work['macs'], 'FLOP')}; "
            f"{amount(work['nominal_macs'])} MACs as written), {amount(work['vector_ops'])} vector ops",
        ),
        Fact(
            "memory",
            f"{amount(memory['weight_bytes'], 'B')} of weights; "
            f"{amount(memory['peak_live_bytes'], 'B')}{capacity} live at most",
        ),
    ]
    if report["training"]:
        parts.append(_training_line(report["training"]))
    if allowed := [each["text"] for each in report.get("credits", [])]:
        parts.append(Fact("floor", f"the hard floor allows {listed(allowed)}"))
    if report["traffic"]:
        parts += bracket_lines(report["traffic"])
    if report["generation"]:
        parts += _generation_lines(report["generation"])
    if report["routing"]:
        parts.append(_routing_line(report["routing"], report["generation"]))
    for translation in report["translations"]:
        parts += _translation_lines(translation)
    if len(report["phases"]) > 1:
        rows = (
            [each["name"], *_bound_cells(each["fused"]), duration(each["unfused"]["seconds"])]
            for each in report["phases"]
        )
        parts += ["", Table(("phase", ">fused", *_BOUND_HEADINGS[1:], ">unfused"), rows)]
    if report["bounds"]["unfused"]["seconds"] > 0:
        parts += ["", largest_kernels(report)]
    return [*parts, assumptions(report)]


def breakdown(report: Fields, by: str) -> Document:
    """Each kernel or module as written, and last its bound as one fused kernel."""
    names = ("name", "module", "source") if by == "kernel" else ("name",)
    rows = (
        [
            *(PurePath(part[name]).name if name == "source" else part[name] for name in names),
            *_bound_cells(part["unfused"]),
            duration(part["fused"]["seconds"]),
        ]
        for part in report[f"{by}s"]
    )
    return [
        Title(_answer(report)),
        "",
        Table((by, *names[1:], ">unfused", *_BOUND_HEADINGS[1:], ">fused"), rows),
    ]
