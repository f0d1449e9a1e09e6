"""Explains every trace under a folder, and prints how much of each is tied to a bound and attributed.

    python bench/trace_gaps.py FOLDER [--hw PREFIX=NAME]...

--hw names the device of files whose names start so. Exits with 1 if causes are negative or do not add up.
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

from solbound.errors import InputError
from solbound.runs.traces.report import trace
from solbound.support.formats import duration

HEADINGS = ("Trace", "Device", "Steps", "Measured", "Bound", "Tied", "Unattributed", "Largest cause", "Violations")


def adds_up(gap: dict[str, Any]) -> bool:
    causes = gap["causes"].values()
    whole = max(gap["measured_seconds"] - gap["bound_seconds"], 0)
    return min(causes) >= 0 and math.isclose(sum(causes), whole, rel_tol=1e-9, abs_tol=1e-15)


def cells(report: dict[str, Any]) -> list[str]:
    gap, window = report["gap"], report["window"]
    causes = gap["causes"]
    whole = sum(causes.values()) or 1
    largest = max(causes, key=causes.get)
    return [
        report["hardware"]["name"] if report["hardware"] else "unknown",
        str(len(window["steps"])),
        duration(gap["measured_seconds"]),
        duration(gap["bound_seconds"]),
        f"{window['bounded_kernel_seconds'] / (window['launched_kernel_seconds'] or 1):.1%}",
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
            report = trace(path, hw).to_dict()
        except InputError as error:
            refused.append(str(error))
            continue
        print("|", " | ".join([f"`{path.name}`", *cells(report)]), "|", flush=True)
        if not adds_up(report["gap"]):
            wrong.append(path.name)
    print("\nRefused:", *refused, sep="\n")
    if wrong:
        sys.exit(f"The causes do not add up in {', '.join(wrong)}")


if __name__ == "__main__":
    main()
