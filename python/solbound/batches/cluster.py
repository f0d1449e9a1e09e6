"""Runs workloads on the workers of a Dask scheduler.

Each task is tied to one worker. Left to itself, Dask would hand a workload that kills its worker to one after another.
"""

import asyncio
import pickle
import time
import uuid
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Sequence
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from distributed import Client, Future, KilledWorker
from tornado.platform.asyncio import BaseAsyncIOLoop

from solbound.batches.guard import Limits
from solbound.batches.inputs import fingerprint
from solbound.batches.job import Finished, Job
from solbound.batches.outcomes import Failure
from solbound.batches.targets import own_files
from solbound.errors import InputError
from solbound.support.installation import release

_TICK_SECONDS = 0.5


def _remote_call() -> Callable[..., tuple[str, Any]]:
    """A local function travels by value, so the scheduler needs no solbound, and a worker can say that it has none."""

    def call(wanted: str, module: str, name: str, *arguments: object) -> tuple[str, Any]:
        from importlib import import_module

        try:
            found = import_module("solbound.support.installation").release()
        except ImportError as error:
            return f"no solbound that can run a batch ({error})", None
        if found != wanted:
            return f"solbound {found}", None
        return "", getattr(import_module(f"solbound.batches.{module}"), name)(*arguments)

    return call


def _checked(worker: str, reply: tuple[str, Any]) -> Any:
    mismatch, value = reply
    if mismatch:
        raise InputError(f"the Dask worker {worker} has {mismatch}; install solbound {release()} on every worker")
    return value


def _as_seen_here(target: str, worker: str, result: Finished | Failure) -> Finished | Failure:
    """A result for other files than the user's is no result. Each machine may have its own caches and keys."""
    if isinstance(result, Finished):
        for path, there in result.inputs.files.items():
            is_the_machines = path.startswith(f"{Path.home()}/.") and path not in own_files(target)
            if not is_the_machines and fingerprint(path) not in (there, None):
                error = (
                    f"the Dask worker {worker} {'has another version of' if there else 'cannot read'} {path}; "
                    "workers need the same files at the same paths, as on a shared file system"
                )
                return Finished(Failure(target, error, "cluster"), result.inputs)
    return result


@dataclass(frozen=True)
class _Task:
    target: str
    worker: str
    future: "Future[tuple[str, Any]]"
    is_second_try: bool


class Cluster:
    def __init__(self, address: str, patience: float) -> None:
        if not 0 < patience <= 1e6:
            raise InputError(f"--cluster-wait takes a time above 0 and up to 1,000,000 seconds, not {patience:g}")
        # Given nothing, Dask would start a cluster of its own.
        if not address.strip():
            raise InputError("--cluster takes the address of a Dask scheduler, like tcp://HOST:8786")
        self._address, self._wait_seconds = address, patience
        try:
            self._client = Client(address, timeout=patience, set_as_default=False, name="solbound")
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"cannot reach a Dask scheduler at {address} ({error or 'no answer'}); check the address, "
                "like tcp://HOST:8786, and that `dask scheduler` runs there"
            ) from error

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=1)

    def _call_async(self, start: Callable[[], Awaitable[Any]]) -> futures.Future[Any]:
        """On the client's own thread, so that no call can hang this one."""

        async def awaited() -> Any:
            return await start()

        return asyncio.run_coroutine_threadsafe(awaited(), cast(BaseAsyncIOLoop, self._client.loop).asyncio_loop)

    def _lost(self) -> InputError:
        return InputError(f"the Dask scheduler at {self._address} no longer answers")

    def _threads(self) -> dict[str, int]:
        """By worker."""
        if self._client.status != "running":
            raise self._lost()
        try:
            threads: dict[str, int] = self._call_async(self._client.nthreads).result(self._wait_seconds)
        except (OSError, RuntimeError, futures.CancelledError) as error:
            raise self._lost() from error
        return threads

    def _awaited_threads(self, suspects: Sequence[str] = ()) -> dict[str, int]:
        deadline = time.monotonic() + self._wait_seconds
        while not (threads := self._threads()):
            if time.monotonic() >= deadline:
                raise InputError(
                    f"the Dask scheduler at {self._address} has had no worker for {self._wait_seconds:g} s"
                    + (f", since the last one died while it ran {suspects[-1]}" if suspects else "")
                    + f"; start some with `dask worker {self._address}`, or raise --cluster-wait"
                )
            time.sleep(_TICK_SECONDS)
        return threads

    def _ask_one_worker(self, module: str, function: str, *arguments: object) -> Any:
        worker = next(iter(self._awaited_threads()))
        call = (_remote_call(), release(), module, function, *arguments)
        try:
            replies = self._call_async(lambda: self._client.run(*call, workers=[worker])).result(self._wait_seconds)
        except OSError as error:
            raise InputError(f"the Dask worker {worker} does not answer") from error
        return _checked(worker, replies[worker])

    def package_versions(self) -> dict[str, str]:
        return dict(self._ask_one_worker("installation", "package_versions"))

    def environment_digest(self, names: list[str], salt: str) -> str:
        return str(self._ask_one_worker("environment", "digest", names, salt))

    def run(
        self, job: Job, targets: Iterable[str], workers: int | None, limits: Limits
    ) -> Generator[tuple[str, Finished | Failure], None, None]:
        """Yields each target with its result as it ends.

        A workload whose worker dies may be the cause. It gets a second try once all others are done, alone on a worker.
        """
        call = (_remote_call(), release(), "cluster_worker", "run_task", uuid.uuid4().hex)
        plan = pickle.dumps((Path.cwd(), job, limits))
        waiting = iter(targets)
        upcoming = next(waiting, None)
        suspects: deque[str] = deque()
        running: dict[futures.Future[Any], _Task] = {}
        threads: dict[str, int] = {}
        next_look = 0.0

        def start(target: str, worker: str, is_second_try: bool) -> None:
            key = f"solbound-{uuid.uuid4().hex}"
            if self._client.status != "running":
                raise self._lost()
            future = self._client.submit(*call, plan, target, key=key, workers=[worker])
            running[self._call_async(lambda: future)] = _Task(target, worker, future, is_second_try)

        while upcoming is not None or suspects or running:
            if time.monotonic() >= next_look or not threads:
                threads = self._threads() if running else self._awaited_threads(suspects)
                next_look = time.monotonic() + _TICK_SECONDS
            for pending, task in running.items():
                if task.worker not in threads:
                    pending.cancel()
            load = Counter(task.worker for task in running.values())
            free = sorted((turn, worker) for worker, most in threads.items() for turn in range(load[worker], most))
            are_others_done = upcoming is None and all(task.is_second_try for task in running.values())
            for turn, worker in free[: workers and workers - len(running)]:
                if upcoming is not None:
                    start(upcoming, worker, is_second_try=False)
                    upcoming = next(waiting, None)
                elif suspects and are_others_done and turn == 0:
                    start(suspects.popleft(), worker, is_second_try=True)
            futures.wait(running, _TICK_SECONDS, futures.FIRST_COMPLETED)
            for pending in [each for each in running if each.done()]:
                task = running.pop(pending)
                if result := self._result(task, pending):
                    yield task.target, result
                elif task.is_second_try:
                    error = f"two Dask workers died while they ran it, the last at {task.worker}"
                    yield task.target, Failure(task.target, error, "cluster")
                else:
                    suspects.append(task.target)

    def _result(self, task: _Task, pending: futures.Future[Any]) -> Finished | Failure | None:
        """None if its worker has gone."""
        try:
            reply = pending.result()
        except Exception as error:
            if self._client.status != "running":
                raise self._lost() from error
            if isinstance(error, KilledWorker | futures.CancelledError):
                return None
            return Failure(task.target, f"the Dask worker {task.worker} could not run it: {error!r}", "cluster")
        finally:
            task.future.release()
        return _as_seen_here(task.target, task.worker, pickle.loads(_checked(task.worker, reply)))
