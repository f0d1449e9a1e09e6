"""Times for the workloads of a problem: the traces of SOL-ExecBench or FlashInfer-Bench, or a table of one's own."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from solbound.errors import InputError, naming
from solbound.hardware import Device
from solbound.runs.measure.running import mismatch
from solbound.runs.measure.samples import column_seconds, find_column, read_table, units_of
from solbound.support.table import Column, Table
from solbound.support.table.cells import words
from solbound.targets.zoo.problem_files import Listed, matching

_BASELINE = re.compile(r"\b(reference|ref|baseline)\b")
_LABELS = ("workload.uuid", "uuid", "workload", "label", "name")


@dataclass
class Attempt:
    """What one solution did on one workload."""

    seconds: list[float] = field(default_factory=list)
    baselines: list[float] = field(default_factory=list)
    failure: str | None = None


@dataclass
class Times:
    attempts: dict[str, dict[str, Attempt]]
    """By solution, which may be unnamed, and by the label of a workload."""
    notes: list[str]
    warnings: list[str]
    baseline_note: str = ""


def _named(table: Table, *names: str) -> Column:
    return next(filter(None, map(table.named, names)), Column(""))


def _own_rows(table: Table, definition: str, device: Device, warnings: list[str]) -> set[int]:
    """One file can hold the traces of other problems and of other devices."""
    rows = {row for column in table.columns for row in column.rows}
    if definition and (others := {row: name for row, name in table.get("definition") if name != definition}):
        if len(set(others.values())) == 1 and others.keys() == rows:
            warnings.append(f"The times are of the problem '{others[min(rows)]}', and this one is '{definition}'.")
        else:
            rows -= others.keys()
    ran_on = {row: name for row, name in table.get("evaluation.environment.hardware") if row in rows}
    faults = {name: mismatch(device, name) for name in set(ran_on.values())}
    if len(faults) > 1 and all(faults.values()):
        raise InputError(f"its times are from {', '.join(sorted(faults))}; give one of those as --hw")
    if len(faults) == 1:
        warnings += faults.popitem()[1]
    elif elsewhere := {row for row, name in ran_on.items() if faults[name]}:
        warnings.append(f"{len(elsewhere):,} of the times are from other devices, and were left out.")
        rows -= elsewhere
    return rows


def _workloads(table: Table, listed: Sequence[Listed], rows: set[int]) -> tuple[dict[int, str], list[Column]]:
    """The label of each row that has one, and the columns that tell."""
    names = dict.fromkeys(name for each in listed for name in each.axes)
    axes = {name: column for name in names if (column := table.get(f"workload.axes.{name}") or table.get(name))}
    labels = _named(table, *_LABELS)
    if not (axes or labels):
        columns = " and ".join(names) or "uuid"
        raise InputError(
            f"it does not say which workload each time is of; add the columns {columns}, or name one as FOLDER#N"
        )
    sizes = defaultdict(list)
    for name, column in axes.items():
        for row, cell in column:
            sizes[row].append(f"{name}={cell.removesuffix('.0')}")
    found, written = {}, dict(labels)
    for row in sorted(rows):
        by_axes = matching(listed, ",".join(sizes[row]))
        by_label = [each for each in matching(listed, written.get(row, "")) if each in by_axes or not sizes[row]]
        if len(matches := by_label or by_axes) > 1:
            raise InputError(f"{table.place(row)} fits {len(matches)} workloads; give its uuid, or all of its axes")
        if matches:
            found[row] = matches[0].label
    return found, [labels, *axes.values()]


def _times(table: Table, listed: Sequence[Listed], definition: str, device: Device, name: str, unit: str) -> Times:
    table.refuse_long_rows()
    times = Times(defaultdict(lambda: defaultdict(Attempt)), table.notes, [])
    rows = _own_rows(table, definition, device, times.warnings)
    labels, keys = _workloads(table, listed, rows)
    if not labels:
        raise InputError("none of its times is of a workload of this problem; check their uuids and axes")
    if len(labels) < len(rows):
        times.warnings.append(f"{len(rows) - len(labels):,} of the times are of no workload here, and were left out.")
    statuses, solutions = dict(_named(table, "evaluation.status", "status")), dict(table.get("solution"))
    attempts = {row: times.attempts[solutions.get(row, "")][label] for row, label in labels.items()}
    for row, attempt in attempts.items():
        if statuses.get(row, "ok").lower() not in ("passed", "pass", "ok", "success"):
            attempt.failure = statuses[row]

    others = [each for each in table.columns if _BASELINE.search(" ".join(words(each.heading)))]
    if table.get("evaluation.status") and not name:
        column = table.get("evaluation.performance.latency_ms")
    else:
        left = [each for each in table.columns if each not in keys + others]
        column = find_column(table if name else replace(table, columns=left), name)
    baseline = next((each for each in others if each is not column and units_of(each, unit)), Column(""))
    for source in (column, baseline):
        # The benchmarks write 0 for a reference that they did not time.
        kept = (
            (row, cell)
            for row, cell in source
            if row in attempts and not attempts[row].failure and (source is column or cell not in ("0", "0.0"))
        )
        if read := table.with_units(Column(source.heading, kept), "s", "time"):
            for row, seconds in column_seconds(table, read, unit):
                (attempts[row].seconds if source is column else attempts[row].baselines).append(seconds)
            origin = f"those in '{source.heading}', in {units_of(read, unit)}."
            if source is column:
                times.notes.append(f"The times are {origin}")
            else:
                times.baseline_note = f"The baseline's times are {origin}"
    return times


def read_times(
    path: Path, listed: Sequence[Listed], definition: str, device: Device, column: str = "", unit: str = ""
) -> Times:
    table = read_table(path, column)
    with naming(path):
        return _times(table, listed, definition, device, column, unit)
