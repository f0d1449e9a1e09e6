"""Loaded by each process that a `Fleet` starts. It logs every analysis of a .loop file, and acts on the file's name."""

import os
import signal
import sys
import time
import traceback
from pathlib import Path

FOLDER = Path(os.environ["WATCHED_FOLDER"])


def log(name, line):
    with (FOLDER / name).open("a") as file:
        file.write(f"{line}\n")


def hear(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        log("hosts.log", arguments[1][0])
    if event != "open" or not str(arguments[0]).endswith(".loop"):
        return
    callers = [frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())]
    if "load" not in callers or "fingerprint" in callers:
        return
    path = Path(arguments[0])
    log("started.log", f"{path.stem} {os.getpid()}")
    while "held" in path.stem and not (FOLDER / "released").exists():
        time.sleep(0.01)
    if "poison" in path.stem:
        import psutil

        os.kill(psutil.Process().parent().ppid(), signal.SIGKILL)
        time.sleep(600)


sys.addaudithook(hear)
