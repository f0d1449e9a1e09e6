"""A batch on a Dask worker. That has threads, so it starts its guards afresh and does not fork them."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path

from solbound.batches.guard import Guard, serve
from solbound.batches.job import warm_up

_IDLE_SECONDS = 10
_TICK_SECONDS = 0.25
_lock = threading.Lock()
# A guard has imported its frameworks, so it is kept for the next workload of the same run.
_idle: dict[Guard, tuple[str, threading.Timer]] = {}


def guard_main(descriptor: int, owner_pid: int) -> None:
    owner = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    folder, job, limits = owner.recv()
    # Where it is missing, absolute paths still serve, and the client reports each file that was not found.
    with suppress(OSError):
        os.chdir(folder)
    serve(owner, owner_pid, job, limits, lambda target: warm_up([target]))


def _spawn(plan: bytes) -> Guard:
    ours, theirs = Pipe()
    with theirs:
        code = f"from {__name__} import guard_main; guard_main({theirs.fileno()}, {os.getpid()})"
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in sys.path if each)},
        )
    ours.send_bytes(plan)
    return Guard(ours, process.wait)


def _take_idle(run: str) -> Guard | None:
    with _lock:
        for guard, (its_run, timer) in _idle.items():
            if its_run == run:
                timer.cancel()
                del _idle[guard]
                return guard
    return None


def _close_idle(guard: Guard) -> None:
    with _lock:
        was_idle = _idle.pop(guard, None)
    if was_idle:
        guard.close()


def _keep_idle(run: str, guard: Guard) -> None:
    timer = threading.Timer(_IDLE_SECONDS, _close_idle, [guard])
    timer.daemon = True
    with _lock:
        _idle[guard] = run, timer
    timer.start()


def _cancellation() -> Callable[[], bool]:
    """Dask cannot stop a thread. It marks the task, when its client has cancelled it or died."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return lambda: task.state == "cancelled"


def run_task(run: str, plan: bytes, target: str) -> bytes:
    """`plan` is the pickled folder, job and limits. Returns the pickled result."""
    is_cancelled = _cancellation()
    guard = _take_idle(run) or _spawn(plan)
    guard.start(target)
    while not wait([guard.fileno()], _TICK_SECONDS):
        if is_cancelled():
            guard.close()
            return b""
    result = guard.result()
    if guard.is_open:
        _keep_idle(run, guard)
    return pickle.dumps(result)
