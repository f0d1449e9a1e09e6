"""Where benchmarking tools put their times, in what they export as JSON or CSV."""

import re
from collections import defaultdict
from typing import NamedTuple

from solbound.errors import InputError
from solbound.support.table import Column, Table


class _Tool(NamedTuple):
    name: str
    marks: str
    """Headings that tell its files from others."""
    times: str
    """Headings of wall times, the best first. Without a unit of their own, they are in seconds."""
    labels: str = ""
    """Headings that name a benchmark."""
    failures: str = ""
    """Headings that are set for a run that failed."""


# Google Benchmark has a row for each repetition, and then rows of their statistics.
_GOOGLE = "Google Benchmark"
_AGGREGATE = re.compile(r"_(mean|median|stddev|cv|BigO|RMS)$")
_TOOLS = (
    _Tool(
        "hyperfine",
        "results.command",
        "results.times results.measurements.time_wall_clock.value results.median",
        "results.name results.command",
        "results.exit_codes results.measurements.exit_code",
    ),
    _Tool("hyperfine", "command stddev user system", "median", "command"),
    _Tool("hyperfine", "command time_wall_clock_unit", "time_wall_clock_median", "command"),
    _Tool(
        "pytest-benchmark",
        "benchmarks.stats.rounds",
        "benchmarks.stats.data benchmarks.stats.median",
        "benchmarks.name",
    ),
    _Tool("pytest-benchmark", "name iqr outliers rounds", "median", "name"),
    _Tool(
        _GOOGLE,
        "benchmarks.time_unit",
        "benchmarks.real_time",
        "benchmarks.name",
        "benchmarks.error_occurred benchmarks.skipped",
    ),
    _Tool(_GOOGLE, "iterations cpu_time time_unit", "real_time", "name", "error_occurred"),
    _Tool("llama-bench", "n_prompt n_gen", "samples_ns avg_ns"),
    _Tool("vLLM", "avg_latency", "latencies avg_latency"),
    _Tool("vLLM", "completed request_throughput", "latencies ttfts+itls median_e2el_ms", "", "errors"),
    _Tool("vLLM", "num_requests requests_per_second", "elapsed_time"),
    _Tool(
        "SOL-ExecBench or FlashInfer-Bench",
        "definition evaluation.status",
        "evaluation.performance.latency_ms",
        "workload.uuid",
    ),
)


class Found(NamedTuple):
    column: Column
    origin: str
    """For the notes."""


def _request_times(table: Table) -> Column:
    """Older releases of vLLM keep only the time to each request's first token, and those between its tokens."""
    totals: dict[int, float] = defaultdict(float)
    if len(table.get("completed")) == 1:
        for heading in ("ttfts", "itls"):
            for row, _, seconds in table.values(table.get(heading), "s", 1):
                totals[row] += seconds or 0
    return Column("ttfts + itls", ((row, repr(seconds)) for row, seconds in totals.items()))


def _labels(table: Table, tool: _Tool) -> dict[int, str]:
    """By row. Empty if the file is of one benchmark, whose rows are its samples."""
    if tool.name == "llama-bench":
        parts = [(mark, dict(table.get(key))) for mark, key in (("pp", "n_prompt"), ("tg", "n_gen"), ("d", "n_depth"))]
        return {
            row: "+".join(mark + counts[row] for mark, counts in parts if counts.get(row, "0") != "0")
            for row in parts[0][1]
        }
    if not tool.labels:
        runs = table.get(tool.marks.split()[0]).rows
        return {row: f"run {row}" for row in runs} if len(runs) > 1 else {}
    return {row: label for heading in reversed(tool.labels.split()) for row, label in table.get(heading)}


def _repetitions(table: Table, labels: dict[int, str]) -> list[tuple[str, set[int]]]:
    """The median stands in where only statistics were saved."""
    kinds = dict(table.get("benchmarks.run_type"))
    runs: dict[str, set[int]] = defaultdict(set)
    for row, label in labels.items():
        if kinds.get(row) == "iteration" or (row not in kinds and not _AGGREGATE.search(label)):
            runs[label].add(row)
    for row, label in labels.items():
        if label.endswith("_median") and label.removesuffix("_median") not in runs:
            runs[label].add(row)
    return list(runs.items())


def _chosen(benchmarks: list[tuple[str, set[int]]], name: str) -> tuple[str, set[int]]:
    named = [each for each in benchmarks if name in ("", each[0])]
    named = named or [each for at, each in enumerate(benchmarks, 1) if name == str(at)]
    if len(named) != 1:
        choices = ", ".join(f"{at} for '{label}'" for at, (label, _) in enumerate(benchmarks[:20], 1))
        raise InputError(f"it has {len(benchmarks)} benchmarks; give --column the name or number of one: {choices}")
    return named[0]


def tool_times(table: Table, name: str) -> Found | None:
    """None if no known tool wrote the table. `name` is that of a benchmark or of another column, or empty."""
    headings = {column.heading for column in table.columns}
    tool = next((each for each in _TOOLS if headings.issuperset(each.marks.split())), None)
    if tool is None:
        return None
    labels = _labels(table, tool)
    column = None if name.isdecimal() or name in labels.values() else table.named(name)
    if column is None:
        usual = (_request_times(table) if each == "ttfts+itls" else table.get(each) for each in tool.times.split())
        if (column := next(filter(None, usual), None)) is None:
            hint = "; save them with --save-detailed" if tool.name == "vLLM" else ""
            raise InputError(f"it is from {tool.name}, but has no times of whole runs{hint}")
    else:
        name = ""
    origin, rows = f"from {tool.name}", set(column.rows)
    if labels or name:
        benchmarks = [(label, {row}) for row, label in labels.items() if row in rows]
        label, rows = _chosen(_repetitions(table, labels) if tool.name == _GOOGLE else benchmarks, name)
        origin = f"of '{label}' {origin}"
    flags = (each for heading in tool.failures.split() for each in table.get(heading))
    if failed := rows & {row for row, flag in flags if flag.lower() not in ("0", "false")}:
        if failed == rows:
            raise InputError(f"the runs {origin} failed, so their times mean nothing")
        table.notes.append(f"{len(failed):,} of {len(rows):,} runs failed, and were left out.")
    rows -= failed
    return Found(Column(column.heading, (each for each in column if each[0] in rows)), origin)
