"""What several views say alike: what was analysed, what each bound holds under, and the causes of a gap."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePath

from solbound.support.formats import duration, listed, plural
from solbound.views.blocks import Column, Document, Facts, Fields, Notes, Table, Title

BOUNDS = {
    "hard_floor": "any measurement",
    "fused": "endless on-chip storage",
    "cache_aware": "a cold chip, rated clocks and the usual algorithms",
    "unfused": "one kernel for each operator",
}
"""What each holds for, in the order in which they are shown."""
HOLDS_FOR = Column("holds for", lambda row: BOUNDS[row["name"]])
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
MAINLY = Column("mainly", lambda row: row["cause"] and CAUSES[row["cause"]][0])

_USUAL = "with the usual algorithms"
_CONDITIONS = {
    "warm_chip": "from a cold chip",
    "highest_clock": "at its rated clock",
    "data_masks": "with nothing masked",
    "other_paths": "for the inputs given",
}
_OF_ANY_WORKLOAD = ("warm_chip", "highest_clock", "algorithms")
_SHOWN_SHAPES = 6


def _inputs(inputs: list[Fields]) -> str:
    """Those of one type and shape, such as the layers of a cache, are named together. Of many, the largest."""
    groups: dict[tuple[str, tuple[int, ...]], list[str]] = defaultdict(list)
    for each in inputs:
        groups[each["dtype"], tuple(each["shape"])].append(each["name"])
    shown = sorted(groups, key=lambda key: -math.prod(key[1]))[:_SHOWN_SHAPES]
    parts = [
        f"{listed(names if len(names) <= 3 else [names[0], f'{len(names) - 1:,} more'])}: {dtype}{list(shape)}"
        for (dtype, shape), names in groups.items()
        if (dtype, shape) in shown
    ]
    smaller = len(inputs) - sum(len(groups[key]) for key in shown)
    return "; ".join(parts + [f"--json lists {smaller:,} smaller"] * bool(smaller)) or "no tensors"


def _mode(workload: Fields) -> str:
    steps = workload.get("decode_steps")
    return str(workload["mode"]) + ("" if steps is None else f" with {plural(steps, 'decode step')}")


def _what_ifs(workload: Fields) -> str:
    return f"what-ifs: {' '.join(workload['what_ifs'])}" if workload["what_ifs"] else "no what-ifs"


def subject(workload: Fields | None) -> Facts:
    """What was analysed. A trace does not say, nor does a result that an earlier release stored."""
    if not workload or "mode" not in workload:
        return Facts()
    return Facts([("inputs", _inputs(workload["inputs"])), ("mode", f"{_mode(workload)}; {_what_ifs(workload)}")])


def subject_line(workload: Fields | None) -> str:
    if not workload or "mode" not in workload:
        return ""
    return f"{_mode(workload)} on {_inputs(workload['inputs'])}; {_what_ifs(workload)}"


def subjects(summary: Fields) -> Table:
    """The same for each of several workloads."""
    columns = [Column("model", "source"), Column("analysed as", subject_line)]
    return Table([each for each in summary.get("analysed", []) if "mode" in each], columns, is_sortable=True)


def opening(fields: Fields, answer: str, *remarks: str, screen: tuple[int, int] | None = None) -> Document:
    return {"answer": Title(answer, remarks, screen), "workload": subject(fields.get("workload"))}


def assumptions(fields: Fields, most: int = 4) -> Notes:
    return Notes("assumptions", [each["text"] for each in fields["assumptions"]], most)


def opaque_caveat(fields: Fields) -> str:
    opaque = len(fields["coverage"]["opaque"])
    return f", leaving out {plural(opaque, 'opaque operator')}" if opaque else ""


def explained(*bounds: str) -> str:
    """For a table that has bounds as its columns."""
    return "; ".join(f"{name} holds for {BOUNDS[name]}" for name in bounds) + "."


def condition(fields: Fields, bound: str = "cache_aware") -> str:
    """Under which a bound holds, with a space before it. What is known not to lower it is not mentioned."""
    if bound == "hard_floor":
        return ""
    if bound == "unfused":
        return f" with one kernel for each operator and {_CONDITIONS['other_paths']}"
    if "credits" not in fields:
        kinds = [*_OF_ANY_WORKLOAD, "other_paths"]
    elif fields.get("parallel"):
        # What the credits save is known only for one device.
        kinds = [*_OF_ANY_WORKLOAD, *(each["kind"] for each in fields["credits"])]
    else:
        kinds = [each["kind"] for each in fields["credits"] if each["saves_alone_seconds"] > 0]
    broken = {_CONDITIONS.get(kind, _USUAL) for kind in kinds}
    return f" {listed([each for each in (*_CONDITIONS.values(), _USUAL) if each in broken])}".rstrip()


def beside(hard_floor: float) -> str:
    """Below a nanosecond the figure is of no use: next to nothing must be done in the best case."""
    return (
        f"; the hard floor is {duration(hard_floor) if hard_floor >= 1e-9 else 'under 1 ns' if hard_floor else 'zero'}"
    )


def limit(bound: Fields) -> str | None:
    """Nothing limits a bound of zero."""
    return bound["bottleneck"] if bound["seconds"] else None


def takes(fields: Fields, link: str) -> str:
    """What a time between the hard floor and `cache_aware` needs, after a word such as "but"."""
    return f", {link} takes {listed(fields['needs'])}" if fields.get("needs") else ""


@lru_cache(maxsize=4096)
def _file_name(source: str) -> str:
    return PurePath(source).name


def source_line(row: Fields) -> str:
    """Without its folders, which are long and say whose machine it was."""
    return _file_name(row["source"])


def place(row: Fields) -> str:
    return " at ".join(filter(None, (row["module"], source_line(row))))


def routing(report: Fields) -> Iterator[tuple[str, str]]:
    """The line on a mixture of experts, if the workload has one."""
    if found := report["routing"]:
        rate = report["generation"] and report["generation"]["expected_tokens_per_second"]
        even = f"{found['expected_experts']:.1f}: {duration(found['expected_fused']['seconds'])} fused"
        even += f", {rate:,.1f} tokens/s" if rate else ""
        yield "experts", f"{found['fewest_experts']} of {found['experts']} are charged; even routing would use {even}"
