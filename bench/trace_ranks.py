"""Time and memory of `solbound trace` on many ranks' files, as ratios to one file's.

python bench/trace_ranks.py TRACE.json.gz [--ranks 8 64]
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory


def measure(files: list[Path]) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    command = [sys.executable, "-c", "import sys, solbound; solbound.trace(sys.argv[1:])", *map(str, files)]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit("the analysis failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def write_ranks(source: Path, files: list[Path]) -> None:
    trace = json.loads(gzip.decompress(source.read_bytes()))
    events = json.dumps(trace.pop("traceEvents"))
    for rank, file in enumerate(files):
        head = json.dumps(trace | {"distributedInfo": {"rank": rank, "world_size": len(files)}})
        file.write_text(f'{head[:-1]}, "traceEvents": {events}}}')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--ranks", type=int, nargs="+", default=[8, 64])
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        files = [Path(folder, f"rank{rank}.json") for rank in range(max(arguments.ranks))]
        # A child starts from its parent's peak memory, so the parent must stay small.
        if os.fork() == 0:
            write_ranks(arguments.source, files)
            os._exit(0)
        os.wait()
        first = measure(files[:1])
        print("| Ranks | CPU time | Ratio | Peak memory | Ratio |\n|--:|--:|--:|--:|--:|")
        for count in (1, *arguments.ranks):
            seconds, megabytes = first if count == 1 else measure(files[:count])
            time = f"{seconds:.2f} s | {seconds / first[0]:.1f}"
            print(f"| {count} | {time} | {megabytes:.0f} MB | {megabytes / first[1]:.2f} |")


if __name__ == "__main__":
    main()
