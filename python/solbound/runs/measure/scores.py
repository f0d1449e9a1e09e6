"""All the workloads of a benchmark problem against their bounds."""

import json
import os
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import Any, Unpack

from solbound.errors import InputError
from solbound.hardware import Capacity, Hardware, load_device
from solbound.result import Result
from solbound.runs.measure.comparison import File, Headroom, headroom, only_with
from solbound.runs.measure.problem_times import Attempt, Times, read_times
from solbound.settings import SettingArguments
from solbound.support import progress
from solbound.targets.kinds import is_problem, split_problem
from solbound.targets.zoo.problem_files import Listed, find_workload, list_workloads, read_definition
from solbound.workload import Fp32Policy

Row = dict[str, Any]
_FIGURES = ("measured_seconds", "bound_seconds", "hard_floor_seconds", "efficiency", "baseline_seconds", "score")


class Scores(Result):
    """A row for each workload of a problem and each solution, and the means of each solution."""

    kind = "scores"
    reports: tuple[Headroom, ...] = ()
    """The whole report of each row that has a time."""


def _figures(report: Headroom) -> Row:
    fields = report.to_dict()
    return {
        "status": "impossible" if report.impossible else "measured",
        "measured_seconds": report.seconds,
        "bound_seconds": report.cache_aware.seconds,
        "hard_floor_seconds": report.hard_floor.seconds,
        "bottleneck": fields["bounds"]["cache_aware"]["bottleneck"],
    } | {key: fields[key] for key in ("efficiency", "baseline_seconds", "score")}


def _means(solution: str, rows: list[Row]) -> Row:
    efficiencies, scores = ([row[key] for row in rows if row[key] is not None] for key in ("efficiency", "score"))
    return {
        "solution": solution or None,
        "workloads": len(rows),
        "measured": len(efficiencies),
        "scored": len(scores),
        "efficiency": (geometric_mean(efficiencies) if all(efficiencies) else 0) if efficiencies else None,
        "score": fmean(scores) if scores else None,
    }


def _blank_row(source: str, workload: Listed, solution: str) -> Row:
    named = {"source": source, "uuid": workload.uuid or None, "axes": workload.axes, "solution": solution or None}
    return named | {"status": "unmeasured"} | dict.fromkeys((*_FIGURES, "bottleneck", "error"))


def score(
    problem: File,
    hw: Hardware,
    *,
    measured: File | None = None,
    column: str | None = None,
    unit: str | None = None,
    baseline_time: File | None = None,
    run: bool = False,
    compile: bool = False,
    runs: int | None = None,
    on: str | None = None,
    fp32: Fp32Policy = "tf32",
    on_chip: Capacity | None = None,
    **settings: Unpack[SettingArguments],
) -> Scores:
    """`headroom` for every workload of a problem. One that fails costs only its own row.

    Args:
        problem: Its folder, or FOLDER#LABEL for one workload.
        measured: The traces that SOL-ExecBench or FlashInfer-Bench wrote, or a table with each time's uuid or axes.
        baseline_time: Such a file of the solution to score against. By default, the reference's times in `measured`.
        run: Time the problem's reference here instead.
    """
    folder, label = split_problem(os.fspath(problem))
    if not is_problem(folder):
        raise InputError(f"{folder} is not a problem: a folder with definition.json and workload.jsonl")
    listed, name = list_workloads(folder), read_definition(folder).get("name", str, required=False) or ""
    chosen = listed if label is None else [find_workload(folder, label)]
    if run == (measured is not None):
        raise InputError("give a problem's times as one of --measured FILE and --run")
    only_with("a file of samples", not run, column=column, unit=unit)
    only_with("--run", run, compile=compile or None, runs=runs, on=on)
    for file in (measured, baseline_time):
        if file is not None and not Path(file).exists():
            raise InputError(
                f"'{file}' is no file of times, and each workload has a time of its own; give the benchmark's traces, "
                f"or name one workload, as in {folder}#{chosen[0].label}"
            )
    device = load_device(hw)
    times = Times({"": {}}, [], [])
    if measured is not None:
        times = read_times(Path(measured), listed, name, device, column or "", unit or "")
    against = None if baseline_time is None else read_times(Path(baseline_time), listed, name, device, unit=unit or "")
    if against and len(against.attempts) > 1:
        raise InputError(f"{baseline_time} has {len(against.attempts)} solutions; keep the one to score against")
    if against:
        times.baseline_note = f"The baseline's times are those of {baseline_time}."
        times.warnings += [f"{baseline_time}: {warning}" for warning in against.warnings]

    rows: list[dict[str, Any]] = []
    solutions, reports = [], []
    stage = progress.stage("scoring")
    for solution, attempts in times.attempts.items():
        own = []
        for workload in chosen:
            source, attempt = f"{folder}#{workload.label}", attempts.get(workload.label, Attempt())
            own.append(row := _blank_row(source, workload, solution))
            baselines = attempt.baselines
            if against:
                baselines = next(iter(against.attempts.values())).get(workload.label, Attempt()).seconds
            if attempt.failure:
                row.update(status="failed", error=attempt.failure)
            elif run or attempt.seconds:
                stage.advance(len(rows) + len(own), len(times.attempts) * len(chosen))
                try:
                    with stage:
                        report = headroom(
                            source,
                            hw=device,
                            samples=attempt.seconds or None,
                            baseline_time=median(baselines) if baselines else None,
                            run=run,
                            compile=compile,
                            runs=runs,
                            on=on,
                            fp32=fp32,
                            on_chip=on_chip,
                            **settings,
                        )
                except InputError as error:
                    row.update(status="error", error=str(error))
                    continue
                reports.append(report)
                row.update(_figures(report))
                times.warnings += report.warnings
        rows += own
        solutions.append(_means(solution, own))
    if not reports and (errors := [row["error"] for row in rows if row["status"] == "error"]):
        raise InputError(errors[0])
    notes = [*times.notes, times.baseline_note] if times.baseline_note else times.notes
    fields = {"schema": 1, "problem": os.fspath(problem), "hardware": device.name, "solutions": solutions}
    fields |= {"workloads": rows, "notes": notes, "warnings": list(dict.fromkeys(times.warnings))}
    analysed = {each["source"]: each for each in (report.to_dict()["workload"] for report in reports)}
    fields["analysed"] = list(analysed.values())
    scores = Scores(json.dumps(fields))
    scores.reports = tuple(reports)
    return scores
