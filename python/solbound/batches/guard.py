"""A process that runs workloads one at a time, each in a child, and ends a child that passes a limit.

It has a session of its own, so it outlives whatever kills its owner for just long enough to kill the child and all
that the child has started. And it keeps watch while the owner is busy or blocked.
"""

import ctypes
import gc
import os
import pickle
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from solbound.batches.inputs import survey_modules
from solbound.batches.outcomes import Failure
from solbound.errors import InputError
from solbound.support.formats import binary

Work = Callable[[str], object]
_TICK_SECONDS = 0.25
_MEMORY_TICK_SECONDS = 0.02
_PR_SET_PDEATHSIG = 1
# It takes a second, and makes each fork dearer. So it is loaded for all workloads only once one has needed it.
_COMPILER = "torch._dynamo"


@dataclass(frozen=True)
class Limits:
    """For each workload."""

    seconds: float
    memory_bytes: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.seconds <= 1e6:
            raise InputError(f"--timeout takes a time above 0 and up to 1,000,000 seconds, not {self.seconds:g}")


class _Answer(NamedTuple):
    pickled_result: bytes
    has_compiler: bool = False


def _fork(main: Callable[[], None]) -> int:
    """Runs `main` in a new process and session, which never comes back into the caller's code."""
    sys.stdout.flush()
    sys.stderr.flush()
    try:
        pid = os.fork()
    except OSError as error:
        raise InputError(f"cannot start a process: {error.strerror}; try fewer --workers") from error
    return pid or _live(main)


def _live(main: Callable[[], None]) -> NoReturn:
    status = 1
    try:
        # Collecting the parent's garbage would copy its pages, and close what it still has open.
        gc.freeze()
        os.setsid()
        main()
        status = 0
    finally:
        os._exit(status)


def _died(target: str, status: int) -> Failure:
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    hint = "; if the system killed it for lack of memory, use fewer --workers" * (status == -signal.SIGKILL)
    return Failure(target, f"its process died ({how}){hint}", "crash")


def _reap(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _held_bytes(pid: int) -> int:
    """Resident memory, less mapped files where the system tells them apart."""
    import psutil

    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))


def _run_workload(work: Work, target: str, pipe: Connection, owner: Connection) -> None:
    owner.close()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # When the machine runs out of memory, the system is to kill a workload and not the batch.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_bytes(b"1000")
    if torch := sys.modules.get("torch"):
        # A thread pool that was started earlier does not survive the fork.
        torch.set_num_threads(1)
    try:
        answer = pickle.dumps(work(target))
    except Exception as error:
        answer = pickle.dumps(Failure.of(target, error))
    with suppress(OSError, ValueError):
        sys.stderr.flush()
    pipe.send(_Answer(answer, _COMPILER in sys.modules))


def _watch(work: Work, target: str, limits: Limits, owner: Connection, is_dismissed: Callable[[], bool]) -> _Answer:
    """Runs one workload."""
    inherited = _held_bytes(os.getpid()) if limits.memory_bytes else 0
    receiver, sender = Pipe(duplex=False)
    with sender:
        pid = _fork(partial(_run_workload, work, target, sender, owner))
    deadline = time.monotonic() + limits.seconds
    failure, status = None, None
    try:
        while not failure:
            wait([receiver, owner], _MEMORY_TICK_SECONDS if limits.memory_bytes else _TICK_SECONDS)
            # What the workload has forked may hold the pipe open after it has died.
            if (ending := os.waitpid(pid, os.WNOHANG))[0]:
                status = os.waitstatus_to_exitcode(ending[1])
            if receiver.poll():
                with suppress(EOFError, OSError):
                    answer: _Answer = receiver.recv()
                    return answer
                break
            if status is not None or is_dismissed():
                break
            if limits.memory_bytes and _held_bytes(pid) - inherited > limits.memory_bytes:
                failure = Failure(target, f"it took more than the --memory of {binary(limits.memory_bytes)}", "memory")
            elif time.monotonic() >= deadline:
                failure = Failure(target, f"timed out after the --timeout of {limits.seconds:g} s", "timeout")
    finally:
        receiver.close()
        if status is None:
            os.kill(pid, signal.SIGKILL)
            status = _reap(pid)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    return _Answer(pickle.dumps(failure or _died(target, status)))


def serve(owner: Connection, owner_pid: int, work: Work, limits: Limits, prepare: Work | None = None) -> None:
    """The guard's life: it answers each target that the owner sends, until the owner hangs up or dies."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def is_orphan() -> bool:
        return os.getppid() != owner_pid

    wants_compiler = False
    with suppress(EOFError, ConnectionError):
        while not is_orphan():
            if owner.poll(_TICK_SECONDS):
                target = owner.recv()
                if wants_compiler and "torch" in sys.modules:
                    with suppress(ImportError):
                        import_module(_COMPILER)
                if prepare:
                    prepare(target)
                survey_modules()
                result, wants_compiler = _watch(work, target, limits, owner, lambda: is_orphan() or owner.poll())
                owner.send_bytes(result)


class Guard:
    """The owner's end. It can be waited on, like its connection."""

    def __init__(self, connection: Connection, reap: Callable[[], int]) -> None:
        self._connection, self._reap = connection, reap
        self.target = ""

    @staticmethod
    def forked(work: Work, limits: Limits) -> "Guard":
        ours, theirs = Pipe()

        def main(owner_pid: int) -> None:
            ours.close()
            serve(theirs, owner_pid, work, limits)

        with theirs:
            return Guard(ours, partial(_reap, _fork(partial(main, os.getpid()))))

    @property
    def is_open(self) -> bool:
        return not self._connection.closed

    def fileno(self) -> int:
        return self._connection.fileno()

    def start(self, target: str) -> None:
        self.target = target
        with suppress(ConnectionError):
            self._connection.send(target)

    def result(self) -> Any:
        """What the work returned, or a `Failure`. If the guard itself has died, it is closed afterwards."""
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            return _died(self.target, self.close())

    def close(self) -> int:
        """Ends the guard and its workload, and returns the guard's exit status."""
        if not self.is_open:
            return 0
        # Closing alone would go unnoticed while a later fork holds a copy.
        with suppress(OSError), socket.socket(fileno=os.dup(self.fileno())) as end:
            end.shutdown(socket.SHUT_RDWR)
        self._connection.close()
        return self._reap()
