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
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeVar, Unpack

from solbound.errors import InputError, TranslationFailed
from solbound.hardware import Capacity, Hardware, load_device
from solbound.report import Report
from solbound.settings import SettingArguments, Settings
from solbound.targets import is_problem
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


def _expanded(target: str) -> list[str]:
    """A problem stands for its workloads. One that cannot be read stays, to fail in its turn."""
    if is_problem(Path(target)):
        from solbound.zoo import problems

        with contextlib.suppress(InputError):
            return [f"{Path(target)}#{label}" for label in problems.workloads(Path(target))]
    return [target]


def _is_model_folder(path: Path) -> bool:
    return is_problem(path) or (path / "config.json").is_file()


def _targets_under(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir(), key=_natural_order):
        if path.name.startswith((".", "__")):
            continue
        if _is_model_folder(path) or (path.suffix.lower() in (".py", ".loop", ".onnx") and path.is_file()):
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _targets_under(path)


def find_targets(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """The targets given, and those under the folders given but for hidden ones."""
    targets = []
    for given in (os.fspath(path) for path in paths):
        is_plain_folder = Path(given).is_dir() and not _is_model_folder(Path(given))
        found = list(map(str, _targets_under(Path(given)))) if is_plain_folder else [given]
        if not found:
            raise InputError(f"{given} has no .py, .loop or .onnx file, and no problem or model folder")
        targets += [each for target in found for each in _expanded(target)]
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
    except (InputError, TranslationFailed) as error:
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


def _warm_up(targets: list[str]) -> None:
    """Pays for the imports once, before the workers are forked."""
    if all(target.lower().endswith((".loop", ".onnx")) for target in targets):
        return
    with contextlib.suppress(InputError):
        from solbound.capture.pytorch.run import warm_up

        warm_up()
        if any(target.startswith("timm:") for target in targets):
            from solbound.zoo.timm_import import import_timm

            import_timm()


def run_isolated(
    job: Callable[[str], _Result], targets: list[str], workers: int | None, timeout: float
) -> Iterator[_Result | Failure]:
    """Yields `job(target)` for each target, in order."""
    if (workers is not None and workers < 1) or not 0 < timeout <= 1e6:
        raise InputError("a batch needs at least one worker, and a time limit between 0 and 1,000,000 seconds")
    _warm_up(targets)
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
    on_chip: Capacity | None = None,
    workers: int | None = None,
    timeout: float = 300,
    **settings: Unpack[SettingArguments],
) -> Iterator[Report | Failure]:
    """Analyses many targets, and yields a `Report` or a `Failure` for each, in order.

    Args:
        paths: Targets, and folders of them.
        hw, fp32, on_chip, settings: As for `analyze`.
        workers: How many run at once. By default one for each processor, up to 8.
        timeout: The seconds that each may take.
    """
    device = load_device(hw).with_on_chip(on_chip)
    Settings.of(settings)
    targets = find_targets([paths] if isinstance(paths, str | os.PathLike) else paths)
    return run_isolated(lambda target: load(target, **settings).analyze(device, fp32=fp32), targets, workers, timeout)
