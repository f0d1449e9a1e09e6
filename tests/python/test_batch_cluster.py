"""A batch on a real Dask scheduler. Every process is bound to 127.0.0.1, and has no dashboard."""

import json
import os
import shutil
import signal
import socket
from contextlib import closing
from pathlib import Path

import pytest

import solbound
from fleet import PATIENCE, Fleet, has_ended, product, until

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster(Fleet):
    def __init__(self, folder):
        super().__init__(folder)
        file = folder / "scheduler.json"
        self.scheduler = self.start(
            "-m", "distributed.cli.dask_scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", file
        )
        until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def worker(self, **options):
        options.setdefault("cwd", self.folder)
        settings = ("--no-nanny", "--nthreads", 1, "--local-directory", self.folder / "scratch")
        return self.start("-m", "distributed.cli.dask_worker", self.address, *LOOPBACK, *settings, **options)

    def await_workers(self, count):
        from distributed import Client

        with Client(self.address, set_as_default=False, timeout=PATIENCE) as client:
            client.wait_for_workers(count, PATIENCE)

    def run(self, paths=None, hw="h100-sxm", **options):
        return solbound.batch(paths or self.set, hw, **{"cluster": self.address, "cluster_wait": PATIENCE} | options)


@pytest.fixture
def cluster(tmp_path):
    with closing(Cluster(tmp_path)) as started:
        yield started
    assert set(started.lines("hosts.log")) == {"127.0.0.1"}


def lines_of(outcomes):
    return [each.to_json() for each in outcomes]


def test_a_worker_that_is_killed_midway_costs_nothing(cluster, tmp_path):
    cluster.add(1, 2, 3, "4_held", *range(5, 21))
    (cluster.set / "21.loop").write_text("nonsense")
    shutil.copy(Path(__file__).parents[2] / "examples" / "mlp_trace.json.gz", cluster.set)
    workers = {worker.pid for worker in (cluster.worker(), cluster.worker())}
    cluster.await_workers(2)
    results = tmp_path / "results.db"
    options = ("--cluster", cluster.address, "--cluster-wait", PATIENCE, "--results", results, "--on-chip", "1KiB")
    process = cluster.batch(*options)
    held = cluster.running("4_held")
    until(lambda: cluster.starts().total() >= 8)
    (victim,) = workers & {each.pid for each in held.parents()}
    os.kill(victim, signal.SIGKILL)
    until(lambda: has_ended(held.pid))
    cluster.release()
    assert "21 analysed, 1 failed (1 input)" in process.communicate(timeout=PATIENCE)[1]
    expected = lines_of(solbound.batch(cluster.set, "h100-sxm", on_chip="1KiB"))
    assert cluster.lines("printed") == expected
    assert cluster.starts() == {path.stem: 1 + (path.stem == "4_held") for path in cluster.set.glob("*.loop")}

    # One file serves a run here and a run there.
    assert solbound.batch(cluster.set, "h100-sxm", on_chip="1KiB", results=results).reused == 22
    cluster.add(22)
    resumed = cluster.run(on_chip="1KiB", results=results)
    assert (resumed.reused, len(list(resumed)), cluster.starts().total()) == (22, 23, 23)

    # The time limit holds there, and a workload ends when its client is killed.
    (cluster.folder / "released").unlink()
    assert [each.cause for each in cluster.run(cluster.set / "4_held.loop", timeout=0.1)] == ["timeout"]
    cluster.add("23_held")
    process = cluster.batch(*options)
    held = cluster.running("23_held")
    os.killpg(process.pid, signal.SIGKILL)
    until(lambda: has_ended(held.pid))

    run = cluster.run([cluster.set / "1.loop", cluster.set / "23_held.loop"])
    next(run)
    cluster.scheduler.kill()
    with pytest.raises(solbound.InputError, match=r"the Dask scheduler at \S+ no longer answers"):
        next(run)


def test_workers_that_are_missing_different_or_killed_by_a_workload(cluster, tmp_path, monkeypatch):
    cluster.add("1_poison", 2, 3, 4, 5)
    # On a loaded machine the scheduler itself may take that long to answer.
    with pytest.raises(solbound.InputError, match=r"has had no worker for 2 s|no longer answers|cannot reach"):
        list(cluster.run(cluster_wait=2))

    cluster.worker()
    # The worker is sent to another folder than the client's, as if their disks differed.
    mine, theirs = tmp_path / "mine", tmp_path
    mine.mkdir()
    for path, rows in (
        (mine / "same.loop", 1),
        (theirs / "same.loop", 1),
        (mine / "other.loop", 1),
        (theirs / "other.loop", 2),
        (mine / "absent.loop", 1),
    ):
        path.write_text(product(rows))
    monkeypatch.chdir(mine)
    monkeypatch.setattr(Path, "cwd", lambda: theirs)
    same, other, absent = cluster.run(["same.loop", "other.loop", "absent.loop"])
    assert same.fused.macs == 4096
    assert "has another version of other.loop" in other.error
    assert "cannot read absent.loop; workers need the same files" in absent.error

    monkeypatch.setattr("solbound.batches.cluster.release", lambda: "9.9")
    with pytest.raises(solbound.InputError, match=r"has solbound \S+; install solbound 9\.9 on every worker"):
        list(cluster.run())

    monkeypatch.undo()
    cluster.worker()
    cluster.await_workers(2)
    poison, *rest = cluster.run()
    assert (poison.cause, "two Dask workers died" in poison.error) == ("cluster", True)
    assert [each.fused.macs for each in rest] == [rows * 4096 for rows in (2, 3, 4, 5)]
    assert [cluster.starts()[name] for name in ("1_poison", "2", "3", "4", "5")] == [2, 1, 1, 1, 1]


def test_a_scheduler_that_is_not_there_is_named(run, write):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        done = run("batch", write("p.loop", product(1)), "--hw", "b200", "--cluster", address, "--cluster-wait", 0.2)
    assert done.returncode == 2
    assert f"cannot reach a Dask scheduler at {address}" in done.stderr
