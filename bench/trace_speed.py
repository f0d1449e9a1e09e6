"""Times the reading of a large Kineto trace, which it makes by repeating a real one."""

import argparse
import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path

READERS = {
    "solbound": "from solbound.runs.traces import open_trace; open_trace(path)",
    "hta": "from hta.trace_analysis import TraceAnalysis; TraceAnalysis(trace_dir=str(path.parent))",
    "json": "import json; json.load(path.open())",
}
IDS = ("correlation", "External id", "Ev Idx")


def repeat_trace(source: Path, target: Path, size: float) -> None:
    """Each repeat has later times and higher ids than the one before."""
    with gzip.open(source) if source.suffix == ".gz" else source.open("rb") as packed:
        trace = json.load(packed)
    events = [event for event in trace.pop("traceEvents") if "ts" in event]
    period = int(max(event["ts"] + event.get("dur", 0) for event in events) - min(event["ts"] for event in events)) + 1
    ids = [(event["args"], key) for event in events for key in IDS if key in event.get("args", {})]
    ids += [(event, "id") for event in events if "id" in event]
    stride = max(holder[key] for holder, key in ids) + 1 - min(holder[key] for holder, key in ids)
    with target.open("w", encoding="utf-8") as file:
        file.write(json.dumps(trace | {"distributedInfo": {"rank": 0}}, indent=1)[:-1] + ', "traceEvents": [\n')
        separator = ""
        while file.tell() < size:
            file.write(separator + json.dumps(events)[1:-1])
            separator = ",\n"
            for event in events:
                event["ts"] = round(event["ts"] + period, 3)
            for holder, key in ids:
                holder[key] += stride
        file.write("]}")


def measure(reader: str, path: Path) -> str:
    """In a process of its own, imports included."""
    code = f"import pathlib, sys; path = pathlib.Path(sys.argv[1]); {READERS[reader]}"
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", code, path], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    if status:
        return f"| {reader} | failed after {wall:.1f} s | | |"
    return f"| {reader} | {wall:.1f} s | {cpu:.1f} s | {usage.ru_maxrss * 1024 / 1e9:.2f} GB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a Kineto trace")
    parser.add_argument("folder", type=Path, help="an empty folder for the large trace, which later runs reuse")
    parser.add_argument("--bytes", type=float, default=1e9)
    parser.add_argument("--readers", nargs="+", choices=READERS, default=list(READERS))
    options = parser.parse_args()
    path = options.folder / "repeated.json"
    if not path.exists():
        options.folder.mkdir(parents=True, exist_ok=True)
        repeat_trace(options.source, path, options.bytes)
    print(f"{path.stat().st_size / 1e9:.2f} GB\n\n| Reader | Wall time | CPU time | Peak memory |\n|---|--:|--:|--:|")
    for reader in options.readers:
        print(measure(reader, path), flush=True)


if __name__ == "__main__":
    main()
