"""What a batch costs beyond its analyses, on thousands of small .loop files, where that shows most.

python bench/fleet.py [--workloads 2000] [--most 20000]

Times are the CPU time of the command and all its processes, with its start.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import solbound

HW = "h100-sxm"
SOURCE = Path(__file__).parents[1] / "examples" / "attention.loop"
# Of the batch's own process: what it has waited for would count in its parent's figure.
WITH_PEAK = """
import atexit, resource, sys
from solbound.cli import main
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=sys.stderr))
main()
"""


def write_workloads(folder: Path, count: int) -> Path:
    folder.mkdir()
    for number in range(1, count + 1):
        (folder / f"{number}.loop").write_text(f"{SOURCE.read_text()}# {number}\n")
    return folder


def start(folder: Path, *options: str | Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-c", WITH_PEAK, "batch", str(folder), "--hw", HW, "--json", "-j", "2", *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def cpu_seconds(folder: Path, *options: str | Path) -> float:
    before = os.times()
    process = start(folder, *options)
    errors = process.communicate()[1]
    if process.returncode:
        raise SystemExit(errors)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def peak_mebibytes(folder: Path, count: int) -> float:
    """The first workload reads a pipe, which is fed only when the last has begun. So all others wait for their turn."""
    write_workloads(folder, count)
    first, last = (folder.with_name(f"{folder.name}-{end}.loop") for end in ("first", "last"))
    for pipe in (first, last):
        os.mkfifo(pipe)
    process = start(first, folder, last, "--timeout", "1e6")
    for pipe in (last, first):
        pipe.write_text(SOURCE.read_text())
    *_, done, peak = process.communicate()[1].splitlines()
    if process.returncode:
        raise SystemExit(done)
    return int(peak) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=int, default=2000)
    parser.add_argument("--most", type=int, default=20000, help="the workloads of the larger run for memory")
    options = parser.parse_args()
    count = options.workloads
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        folder, results = write_workloads(root / "set", count), root / "results.db"
        device, began = solbound.load_device(HW), time.process_time()
        for path in folder.iterdir():
            solbound.analyze(path, hw=device).to_json()
        seconds = {"a loop in one process, with no isolation": time.process_time() - began}
        seconds["batch"] = cpu_seconds(folder)
        seconds["batch --results"] = cpu_seconds(folder, "--results", results)
        seconds["the same again, with all done"] = cpu_seconds(folder, "--results", results)
        for label, each in seconds.items():
            print(f"{label:42}{1e3 * each / count:7.2f} ms a workload, {each / seconds['batch']:.3f} of batch")
        print(f"the results file has {results.stat().st_size / count:,.0f} bytes a workload")
        for each in (count, options.most):
            print(f"{each:,} behind a slow one: at most {peak_mebibytes(root / str(each), each):.1f} MiB")


if __name__ == "__main__":
    main()
