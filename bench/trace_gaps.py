"""Explains every trace under a folder, and prints how much of each is tied to a bound and attributed.

    python bench/trace_gaps.py FOLDER [--hw PREFIX=NAME]...

--hw names the device of files whose names start so. NAME_capture is the capture of NAME_graph, and TraceLens's reports
are in the folder's reference_reports. Exits with 1 if causes are negative or do not add up.
"""

import argparse
import csv
import math
import sys
from pathlib import Path
from typing import Any

from solbound.errors import InputError
from solbound.runs.traces.report import trace
from solbound.support.formats import duration

HEADINGS = (
    "Trace",
    "Device",
    "Steps",
    "Measured",
    "Bound",
    "Bounded",
    "At a best case",
    "TraceLens",
    "Unattributed",
    "Largest cause",
    "Violations",
)


def adds_up(gap: dict[str, Any]) -> bool:
    causes = gap["causes"].values()
    whole = max(gap["measured_seconds"] - gap["bound_seconds"], 0)
    return min(causes) >= 0 and math.isclose(sum(causes), whole, rel_tol=1e-9, abs_tol=1e-15)


def reference_share(folder: Path, name: str) -> str:
    """Of the kernel time in TraceLens's report, the share that it has a cost model for."""
    table = folder / "reference_reports" / name.removesuffix(".json.gz") / "unified_perf_summary.csv"
    if not table.exists():
        return ""
    with table.open(encoding="utf-8", newline="") as file:
        rows = [(float(row["Percentage (%)"]), row["has_perf_model"] == "True") for row in csv.DictReader(file)]
    return f"{sum(part for part, has_model in rows if has_model) / sum(part for part, _ in rows):.1%}"


def cells(report: dict[str, Any], reference: str) -> list[str]:
    gap, window = report["gap"], report["window"]
    causes = gap["causes"]
    whole = sum(causes.values()) or 1
    largest = max(causes, key=causes.get)
    launched, at_best_case = window["launched_kernel_seconds"] or 1, window["best_case_kernel_seconds"]
    return [
        report["hardware"]["name"] if report["hardware"] else "unknown",
        str(len(window["steps"])),
        duration(gap["measured_seconds"]),
        duration(gap["bound_seconds"]),
        f"{(window['bounded_kernel_seconds'] - at_best_case) / launched:.1%}",
        f"{at_best_case / launched:.1%}",
        reference,
        f"{causes['unattributed'] / whole:.1%}",
        f"`{largest}` {causes[largest] / whole:.0%}",
        str(len(gap["violations"])),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hw", action="append", default=[])
    arguments = parser.parse_args()
    print("|", " | ".join(HEADINGS), "|\n|" + "---|" * len(HEADINGS))
    named = dict(each.split("=", 1) for each in arguments.hw)
    refused, wrong = [], []
    for path in sorted(filter(Path.is_file, arguments.folder.glob("*/*"))):
        try:
            hw = next((name for prefix, name in named.items() if path.name.startswith(prefix)), None)
            capture = path.with_name(path.name.replace("_graph.", "_capture."))
            report = trace(path, hw, capture=capture if capture != path and capture.exists() else None).to_dict()
        except InputError as error:
            refused.append(str(error))
            continue
        print(
            "|",
            " | ".join([f"`{path.name}`", *cells(report, reference_share(arguments.folder, path.name))]),
            "|",
            flush=True,
        )
        if not adds_up(report["gap"]):
            wrong.append(path.name)
    print("\nRefused:", *refused, sep="\n")
    if wrong:
        sys.exit(f"The causes do not add up in {', '.join(wrong)}")


if __name__ == "__main__":
    main()
