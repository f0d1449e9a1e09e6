"""Runs workloads on this machine."""

from collections.abc import Callable, Generator, Iterable, Iterator
from multiprocessing.connection import wait
from typing import Any, TypeVar

from solbound.batches.guard import Guard, Limits, Work
from solbound.batches.job import warm_up
from solbound.batches.outcomes import Failure
from solbound.support.machine import processors

_Result = TypeVar("_Result")
_MOST_BY_DEFAULT = 8


def run_here(
    work: Work, targets: Iterable[str], workers: int | None, limits: Limits
) -> Generator[tuple[str, Any], None, None]:
    """Yields each target with its result as it ends, and starts the next only once that has been taken."""
    most = workers or min(len(processors()), _MOST_BY_DEFAULT)
    waiting = iter(targets)
    busy: dict[int, Guard] = {}
    idle: list[Guard] = []
    try:
        while True:
            while len(busy) < most and (target := next(waiting, None)) is not None:
                guard = idle.pop() if idle else Guard.forked(work, limits)
                busy[guard.fileno()] = guard
                guard.start(target)
            if not busy:
                return
            ready = wait(list(busy))[0]
            assert isinstance(ready, int)
            result = busy[ready].result()
            guard = busy.pop(ready)
            idle += [guard] * guard.is_open
            yield guard.target, result
    finally:
        for guard in (*busy.values(), *idle):
            guard.close()


def run_isolated(
    job: Callable[[str], _Result], targets: list[str], workers: int | None, timeout: float
) -> Iterator[_Result | Failure]:
    """Yields `job(target)` for each target, in order. Results that come early wait in memory."""
    warm_up(targets)
    unique = dict.fromkeys(targets)
    finished = run_here(job, unique, workers, Limits(timeout))
    done: dict[str, _Result | Failure] = {}
    for target in targets:
        while target not in done:
            done.update([next(finished)])
        yield done[target]
    finished.close()
