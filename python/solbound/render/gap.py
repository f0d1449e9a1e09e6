"""The gap between a run and its bound: the answer, its causes, and where there is most to win."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from solbound.render.document import Cell, Document, Fact, Fields, Notes, Table, Title, assumptions
from solbound.render.power import power_parts
from solbound.render.verdicts import beside, takes
from solbound.support.formats import clipped, duration

_TOP_ROWS = 5
_SHOWN_LINES = 4
_NAME_WIDTH = 60
CAUSES = {
    "launch_and_host": ("launch overhead and host time", "fewer and larger operators, torch.compile, or CUDA graphs"),
    "waiting_for_input": ("waiting for input", "more loader workers, or prefetching"),
    "synchronisation": ("synchronisation", "fewer .item(), .cpu() and synchronize() calls"),
    "host_device_copies": ("host-device copies", "pinned memory and non_blocking=True"),
    "exposed_communication": ("exposed communication", "overlapping collectives with compute"),
    "layout_and_casts": ("layout changes and casts", "one layout and type throughout"),
    "fusable_traffic": ("traffic that fusion would remove", "torch.compile, or fused kernels"),
    "slow_compute_kernels": ("slow compute-bound kernels", "larger, aligned shapes, or tuned kernels"),
    "slow_memory_kernels": ("slow memory-bound kernels", "larger batches, or contiguous operands"),
    "stream_contention": ("contention between streams", "less work at once"),
    "unattributed": ("unattributed", ""),
}
"""For each cause, its words and what usually helps."""


def share(part: float, whole: float) -> str:
    ratio = part / whole if whole > 0 else 0
    return f"{ratio:.0%}" if ratio >= 0.095 or ratio == 0 else f"{ratio:.1%}" if ratio >= 0.001 else "<0.1%"


def ranked_causes(gap: Fields) -> list[tuple[str, float]]:
    return sorted(((name, time) for name, time in gap["causes"].items() if time >= 5e-10), key=lambda each: -each[1])


def trace_headline(report: Fields, name: str = "") -> str:
    gap, window = report["gap"], report["window"]
    measured, bound = gap["measured_seconds"], gap["bound_seconds"]
    unit = {"steps": " a step", "step": f" in {''.join(window['steps'])}", "file": ""}[window["kind"]]
    place = f" on {report['hardware']['name']}" if report["hardware"] else ""
    sentence = f"{name or PurePath(report['workload']['source']).name} takes {duration(measured)}{unit}{place}"
    if measured < bound and gap["violations"]:
        return f"{sentence}, which beats its hard floor ({duration(bound)}): check --hw and --fp32"
    is_whole = 0 < window["launched_kernel_seconds"] * 0.95 <= window["bounded_kernel_seconds"]
    if gap["bound"] == "hard_floor":
        sentence += f", below the speed of light{takes(gap, 'which')}{beside(bound)}"
    elif bound > 0:
        least = "" if is_whole or gap["bound"] != "operator_floors" else "at least "
        sentence += f", {least}{share(bound, measured)} of the speed of light ({duration(bound)})"
    else:
        sentence += ", with floors of zero" if is_whole else ", with no bound"
    if ranked := ranked_causes(gap):
        cause, time = ranked[0]
        sentence += f"; {share(time, measured - bound)} of the gap is {CAUSES[cause][0]}"
    return sentence


def causes_table(gap: Fields) -> Table:
    """The causes, largest first, and the bound: together, the measured time."""
    whole = sum(gap["causes"].values())
    rows = [
        [
            CAUSES[name][0] + " (estimate)" * (name == "fusable_traffic" and gap["fusion"]["estimate"]),
            duration(time),
            share(time, whole),
            CAUSES[name][1],
        ]
        for name, time in ranked_causes(gap)
    ]
    rows.append([f"bound ({gap['bound']})", duration(gap["bound_seconds"]), "", ""])
    rows.append(["measured", duration(gap["measured_seconds"]), "", ""])
    return Table(("cause", ">time", ">of gap", "try"), rows)


def _row_name(row: Fields, is_module: bool) -> list[str]:
    if is_module:
        return [clipped(row["name"], _NAME_WIDTH, keep_end=True)]
    place = f" at {row['source']}" if 0 < len(row["source"]) < _NAME_WIDTH // 2 else ""
    operands = [f"  {clipped(row['operands'], _NAME_WIDTH - 2)}"] if row.get("operands") else []
    return [clipped(row["name"], _NAME_WIDTH - len(place)) + place, *operands]


def _by_class(modules: list[Fields]) -> list[Fields]:
    """Repeated layers as one row, which has the cause of the first."""
    merged: dict[str, Fields] = {}
    for row in modules:
        name = re.sub(r"_\d+(?=/|$)", "", row["name"])
        figures = ("calls", "measured_seconds", "bound_seconds", "gap_seconds")
        first = merged.setdefault(name, row | {"name": name} | dict.fromkeys(figures, 0))
        first.update({key: first[key] + row[key] for key in figures})
    return list(merged.values()) if len(modules) > _TOP_ROWS else modules


def _most_to_win(heading: str, rows: list[Fields]) -> Document:
    top = sorted((row for row in rows if row["cause"]), key=lambda row: -row["gap_seconds"])[:_TOP_ROWS]
    cells: Iterable[list[Cell]] = (
        [
            _row_name(row, heading == "module"),
            f"{row['calls']:,.0f}" if row["calls"] >= 10 else f"{row['calls']:.2g}",
            duration(row["measured_seconds"]),
            duration(row["bound_seconds"]) if row["bound_seconds"] or (row["bytes"] and not row["no_bound"]) else "-",
            duration(row["gap_seconds"]),
            row["cause"],
        ]
        for row in top
    )
    return ["", Table((heading, ">calls", ">measured", ">floor", ">to win", "mainly"), cells)] if top else []


def _window_line(report: Fields) -> Fact:
    window, trace = report["window"], report["trace"]
    steps = len(window["steps"])
    line = {
        "steps": f"the mean of {steps} steps" if steps > 1 else "".join(window["steps"]),
        "step": "".join(window["steps"]),
        "file": "the whole file",
    }[window["kind"]]
    if window["kind"] == "steps" and (warm_up := len(trace["steps"]) - steps):
        line += f", without {warm_up} of warm-up"
    if len(trace["devices"]) > 1:
        line += f", on device {trace['device']} of 0 to {len(trace['devices']) - 1}"
    if window["set_apart_seconds"] > 0:
        line += f", less {duration(window['set_apart_seconds'])} of work launched before the capture"
    return Fact("window", line)


def gap_parts(report: Fields) -> Document:
    """All that follows the headline of a report on a trace."""
    gap, trace = report["gap"], report["trace"]
    parts: Document = [causes_table(gap), "", _window_line(report)]
    if trace["devices"]:
        parts.append(
            Fact("file", f"{trace['kernels']:,} kernels; the device is busy for {duration(trace['gpu_busy_seconds'])}")
        )
    if (saving := gap["fusion"]["seconds"]) > 0:
        parts.append(
            Fact(
                "fusion",
                f"could save an estimated {duration(saving)}"
                + ", part of it inside the bound" * (saving > 1.01 * gap["causes"]["fusable_traffic"])
                if gap["fusion"]["estimate"]
                else f"is worth {duration(saving)} to the model as written",
            )
        )
    parts.append(
        Notes(
            "below the hard floor: check --hw and --fp32",
            [
                f"{each['name']} {each['operands']}".strip()
                + f": {duration(each['measured_seconds'])} against {duration(each['floor_seconds'])}"
                + (f"; {each['reason']}" if each["reason"] else "")
                for each in gap["violations"]
            ],
            _SHOWN_LINES,
        )
    )
    # Kernels that belong to no operator are ranked beside the operators.
    tied = {name for row in report["operators"] for name in row["kernels"]}
    parts += _most_to_win(
        "operator or kernel", report["operators"] + [row for row in report["kernels"] if row["name"] not in tied]
    )
    parts += _most_to_win("module", _by_class(report["modules"]))
    if gap["causes"]["launch_and_host"] > 0.1 * gap["measured_seconds"] and report["host"]:
        rows = ([clipped(row["name"], _NAME_WIDTH), duration(row["seconds"])] for row in report["host"][:_TOP_ROWS])
        parts += ["", Table(("on the host, while no kernel ran", ">time"), rows)]
    unattributed = [f"{duration(it['seconds'])}, as {it['reason']}. {it['remedy']}" for it in report["unattributed"]]
    return [*parts, Notes("unattributed", unattributed, _SHOWN_LINES)]


def trace_summary(report: Fields) -> Document:
    return [
        Title(trace_headline(report)),
        "",
        *gap_parts(report),
        *power_parts(report.get("power")),
        assumptions(report),
    ]
