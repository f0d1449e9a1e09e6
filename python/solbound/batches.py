"""Many workloads, each in a process of its own, so that a failure, a crash or a hang costs only that one."""

import contextlib
import gc
import json
import multiprocessing
import os
import re
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeVar

from solbound.errors import InputError
from solbound.hardware import Hardware, load_device
from solbound.report import Report
from solbound.workload import Fp32Policy, load

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Failure:
    """A workload that gave no report."""

    source: str
    error: str

    def to_json(self) -> str:
        return json.dumps({"schema": 1, "workload": {"source": self.source}, "error": self.error})


def _natural_order(path: Path) -> list[str | int]:
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def find_targets(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """The targets given, and the `.py` and `.loop` files under the folders given but for hidden ones."""
    targets = []
    for given in paths:
        if not Path(given).is_dir():
            targets.append(os.fspath(given))
            continue
        found = [
            path
            for path in Path(given).rglob("*")
            if path.suffix.lower() in (".py", ".loop")
            and path.is_file()
            and not any(part.startswith((".", "__")) for part in path.relative_to(given).parts)
        ]
        if not found:
            raise InputError(f"{os.fspath(given)} has no .py or .loop file")
        targets += map(str, sorted(found, key=_natural_order))
    return targets


def _work(job: Callable[[str], object], target: str, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.dup2(2, 1)
    # Collecting what the parent holds would only copy its pages.
    gc.freeze()
    if torch := sys.modules.get("torch"):
        # A thread pool that the parent has started does not survive the fork.
        torch.set_num_threads(1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            outcome = job(target)
    except InputError as error:
        outcome = Failure(target, str(error))
    except Exception as error:
        outcome = Failure(target, f"solbound failed with {type(error).__name__}: {error}")
    pipe.send(outcome)


@dataclass(frozen=True)
class _Worker:
    position: int
    process: BaseProcess
    deadline: float

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


def _warm_up() -> None:
    """Pays for PyTorch's imports once, before the workers are forked."""
    with contextlib.suppress(InputError):
        from solbound.capture.pytorch.run import warm_up

        warm_up()


def run_isolated(
    job: Callable[[str], _Result], targets: list[str], workers: int | None, timeout: float
) -> Iterator[_Result | Failure]:
    """Yields `job(target)` for each target, in order."""
    if (workers is not None and workers < 1) or not 0 < timeout <= 1e6:
        raise InputError("a batch needs at least one worker, and a time limit between 0 and 1,000,000 seconds")
    if not all(target.lower().endswith(".loop") for target in targets):
        _warm_up()
    context = multiprocessing.get_context("fork")
    waiting = deque(enumerate(targets))
    running: dict[Connection, _Worker] = {}
    done: dict[int, _Result | Failure] = {}
    try:
        for position in range(len(targets)):
            while position not in done:
                while waiting and len(running) < (workers or min(os.cpu_count() or 1, 8)):
                    number, target = waiting.popleft()
                    receiver, sender = context.Pipe(duplex=False)
                    process = context.Process(target=_work, args=(job, target, sender))
                    process.start()
                    sender.close()
                    running[receiver] = _Worker(number, process, time.monotonic() + timeout)
                ready = wait(list(running), min(worker.deadline for worker in running.values()) - time.monotonic())
                for pipe, worker in list(running.items()):
                    if pipe in ready or time.monotonic() >= worker.deadline:
                        done[worker.position] = _collect(running.pop(pipe), pipe, targets[worker.position], timeout)
            yield done.pop(position)
    finally:
        for worker in running.values():
            worker.stop()


def _collect(worker: _Worker, pipe: Connection, target: str, timeout: float) -> Any:
    try:
        return pipe.recv() if pipe.poll() else Failure(target, f"timed out after {timeout:g} s")
    except (EOFError, OSError):
        worker.process.join(1)
        code = worker.process.exitcode or 0
        return Failure(target, f"its process died ({signal.strsignal(-code) if code < 0 else f'exit status {code}'})")
    finally:
        worker.stop()
        pipe.close()


def batch(
    paths: Iterable[str | os.PathLike[str]],
    hw: Hardware,
    *,
    fp32: Fp32Policy = "tf32",
    sizes: Mapping[str, int] | None = None,
    workers: int | None = None,
    timeout: float = 300,
) -> Iterator[Report | Failure]:
    """Analyses many targets, and yields a `Report` or a `Failure` for each, in order.

    Args:
        paths: Targets, and folders of them.
        hw, fp32, sizes: As for `analyze`.
        workers: How many run at once. By default one for each processor, up to 8.
        timeout: The seconds that each may take.
    """
    device = load_device(hw)
    targets = find_targets([paths] if isinstance(paths, str | os.PathLike) else paths)
    return run_isolated(lambda target: load(target, sizes=sizes).analyze(device, fp32=fp32), targets, workers, timeout)
