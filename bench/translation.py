"""A real language model on the sources in bench/sources.

python bench/translation.py RESULTS.jsonl --endpoint URL [--model NAME] [--attempts N] [--server-pid PID]

RESULTS gets a line for each source, with every reply and its fault, and a run that was stopped goes on from there. The
bounds of a validated translation are set beside those of the one in bench/translations, which the model never sees.
"""

import argparse
import json
import os
import statistics
import time
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

from solbound import _core
from solbound.errors import TranslationFailed
from solbound.settings import Settings
from solbound.translation.translate import Attempt, translate_source
from solbound.validation.sources import open_source
from solbound.workload import Workload

SOURCES = Path(__file__).parent / "sources"


def cpu_seconds(server: int | None) -> float:
    """Of this process and the server's."""
    ticks = Path(f"/proc/{server}/stat").read_text().rpartition(")")[2].split()[11:13] if server else []
    return time.process_time() + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def fused_seconds(program: _core.Program) -> float:
    return Workload(_core.Workload(_core.lift(program, Settings().type_changes()))).analyze("h100-sxm").fused.seconds


def measure(name: str, entry: dict[str, Any], arguments: argparse.Namespace) -> dict[str, Any]:
    reference = str(SOURCES / entry["reference"]) if "reference" in entry else None
    source = open_source(str(SOURCES / entry["source"]), reference, entry.get("sizes", {}))
    attempts: list[Attempt] = []
    started, used = time.monotonic(), cpu_seconds(arguments.server_pid)
    try:
        program = translate_source(
            source,
            endpoint=arguments.endpoint,
            model=arguments.model,
            attempts=arguments.attempts,
            max_tokens=arguments.max_tokens,
            timeout=arguments.timeout,
            candidates=1,
            cache=False,
            progress=attempts.append,
        ).program
    except TranslationFailed:
        program = None
    seconds, cpu = time.monotonic() - started, cpu_seconds(arguments.server_pid) - used
    stored = _core.parse_program((SOURCES.parent / "translations" / f"{name}.loop").read_text(), name).tidied()
    return {
        "name": name,
        "language": source.language,
        "validated": program is not None,
        "ratio": None if program is None else fused_seconds(program) / fused_seconds(stored),
        "seconds": seconds,
        "cpu_seconds": cpu,
        "attempts": [each._asdict() for each in attempts],
    }


def summarise(rows: list[dict[str, Any]]) -> None:
    print("| Language | Sources | Validated | At the first attempt | Replies | Median time, s | Median CPU, s |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    languages = sorted({row["language"] for row in rows})
    for label, group in [*((each, [r for r in rows if r["language"] == each]) for each in languages), ("All", rows)]:
        right = [len(row["attempts"]) for row in group if row["validated"]]
        replies = sum(len(row["attempts"]) for row in group)
        wall, cpu = (statistics.median(row[key] for row in group) for key in ("seconds", "cpu_seconds"))
        print(f"| {label} | {len(group)} | {len(right)} | {right.count(1)} | {replies} | {wall:.0f} | {cpu:.0f} |")
    faults = Counter(each["kind"] for row in rows for each in row["attempts"] if each["kind"])
    print("\nFaults:", ", ".join(f"{number} {kind}" for kind, number in faults.most_common()) or "none")
    print("Never right:", ", ".join(row["name"] for row in rows if not row["validated"]) or "none")
    if ratios := [row["ratio"] for row in rows if row["validated"]]:
        print(f"`fused` on an H100, over that of the stored translation: {min(ratios):.3f} to {max(ratios):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--endpoint")
    parser.add_argument("--model")
    parser.add_argument("--attempts", type=int)
    parser.add_argument("--max-tokens", type=int)
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--server-pid", type=int, help="count this process's CPU time too (Linux)")
    parser.add_argument("--only", nargs="*", metavar="NAME", help="these sources; with none, just the summary")
    arguments = parser.parse_args()
    arguments.results.touch()
    rows = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    for entry in tomllib.loads((SOURCES / "manifest.toml").read_text())["source"]:
        name = entry["source"].partition(".")[0]
        if (arguments.only is None or name in arguments.only) and all(row["name"] != name for row in rows):
            rows.append(measure(name, entry, arguments))
            with arguments.results.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    summarise(rows)


if __name__ == "__main__":
    main()
