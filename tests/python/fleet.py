"""A folder of workloads, and real processes that run them under `watched/sitecustomize.py`."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

PATIENCE = 240


def product(rows):
    return f"""
        input a: f32[{rows}, 64]
        weight b: f32[64, 64]
        output c: f32[{rows}, 64]
        kernel product {{
          for i < {rows}, j < 64, reduce k < 64: c[i, j] += a[i, k] * b[k, j]
        }}
    """


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Fleet:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        self.set = folder / "set"
        self.set.mkdir()

    def add(self, *names):
        """Each is named for its number of rows, as in `3` or `4_held`."""
        for name in map(str, names):
            (self.set / f"{name}.loop").write_text(product(int(name.partition("_")[0])))

    def start(self, *arguments, **options):
        paths = [Path(__file__).with_name("watched"), os.environ.get("PYTHONPATH")]
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ
            | {"PYTHONPATH": ":".join(map(str, filter(None, paths))), "WATCHED_FOLDER": str(self.folder)},
            start_new_session=True,
            text=True,
            **options,
        )
        self.processes.append(process)
        return process

    def batch(self, *arguments, **options):
        """Its lines go to `printed`."""
        with (self.folder / "printed").open("w") as printed:
            command = ("-m", "solbound", "batch", self.set, "--hw", "h100-sxm", "--json", *arguments)
            return self.start(*command, **{"stdout": printed, "stderr": subprocess.PIPE} | options)

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def starts(self):
        return Counter(line.split()[0] for line in self.lines("started.log"))

    def running(self, name):
        """The process of this workload, once it has started."""
        until(lambda: name in self.starts())
        return psutil.Process(int(dict(map(str.split, self.lines("started.log")))[name]))

    def release(self):
        (self.folder / "released").touch()

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()
