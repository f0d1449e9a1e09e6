"""Files that users keep must go on opening. Never write those in `stored/` again; add a folder for a new release.

The release that names a folder wrote them, or read those that a person writes. All are of one matrix-vector product.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pytest import approx

import solbound
from solbound.batches.store import Store

M, N = 1000, 500
BYTES = 4 * (M * N + N + M)
SECONDS = BYTES / 100e9
WARM_SECONDS = (BYTES - 4 * M - 4096) / 100e9
"""The chip holds 4 KiB of the operands already, and the result need not leave it."""


@pytest.fixture(autouse=True, params=["f1b552d"])
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "stored" / request.param, tmp_path / "copy"))


def test_a_loop_file():
    report = solbound.analyze("gemv.loop", hw="chip.toml")
    assert (report.fused.macs, report.fused.bytes, report.fused.seconds) == (M * N, BYTES, approx(SECONDS))


@pytest.mark.parametrize(
    ("file", "figures", "on_chip"),
    [
        ("chip.toml", {"cores": 4, "power": 20, "memory.capacity": 8 << 30, "peak.vector.fp32": 2e12}, 4096),
        (
            "calibrated.toml",
            {
                "memory.bandwidth": 43.3e9,
                "memory.margin": 1.25,
                "cache_bandwidth.l2": 87.2e9,
                "peak.matrix.int8": 641e9,
            },
            (64 + 1024 + 32768 + 20) << 10,
        ),
    ],
)
def test_a_device_file(file, figures, on_chip):
    device = solbound.load_device(file).to_dict()
    assert {name: device["figures"][name]["value"] for name in figures} == approx(figures)
    assert device["on_chip_bytes"] == on_chip


def test_a_pipeline_file():
    system = solbound.system("pipeline.toml").to_dict()
    (chain,) = system["chains"]
    assert (system["verdict"], chain["deadline_seconds"]) == ("not ruled out", approx(2e-3))
    assert chain["latency"]["floor_seconds"] == approx(1e-3 + WARM_SECONDS)


@pytest.mark.parametrize(
    ("file", "measured", "bound", "kernel"),
    [
        ("analysis.json", None, SECONDS, "y"),
        ("headroom.json", 40e-6, SECONDS, "y"),
        ("trace.json", 100e-6, 1.483616e-5, "aten::mm"),
    ],
)
def test_a_saved_result(file, measured, bound, kernel):
    difference = solbound.diff(file, file).to_dict()
    assert [difference[each]["before"] for each in ("measured_seconds", "bound_seconds")] == approx([measured, bound])
    assert [each["name"] for each in difference["kernels"]] == [kernel]


@pytest.mark.parametrize(("measured", "status"), [("41us", 0), ("50us", 1)])
def test_a_saved_result_is_a_baseline(run, measured, status):
    options = ["--measured", measured, "--baseline", "headroom.json", "--max-regression", "5%"]
    assert run("headroom", "gemv.loop", "--hw", "chip.toml", *options).returncode == status


def test_a_batch_database():
    with closing(sqlite3.connect("results.db")) as database:
        keys = dict(database.execute("SELECT kind, key FROM results"))
    # Another build's results are never reused, but they stay in the file beside the new ones.
    (fresh,) = solbound.batch("gemv.loop", "chip.toml", results="results.db", workers=1)
    with closing(Store(Path("results.db"))) as store:
        report, failure = store.outcome(keys["model"]), store.outcome(keys["failure"])
        entry = store.entry(keys["model"])
    assert (report.fused.bytes, report.hard_floor.seconds) == (fresh.fused.bytes, approx(WARM_SECONDS))
    assert (failure.source, failure.cause) == ("broken.loop", "input")
    assert (entry.limits.seconds, list(entry.inputs.files)) == (300, ["gemv.loop"])


def test_recorded_runs():
    validation = solbound.validate("gemv.loop", reference="runs.npz")
    assert validation.passed
    assert "at m = 3, n = 5; at m = 6, n = 2; at m = 4, n = 7" in validation.notes[0]
    Path("wrong.loop").write_text(Path("gemv.loop").read_text().replace("* x[j]", "* x[0]"))
    assert not solbound.validate("wrong.loop", reference="runs.npz").passed


@pytest.mark.skipif(shutil.which("cc") is None, reason="needs a C compiler")
def test_a_cached_translation(monkeypatch):
    monkeypatch.setenv("SOLBOUND_CACHE", "cache")
    translation = solbound.translate("gemv.c")
    assert (translation.cached, translation.model, translation.attempts) == (True, "scripted", 1)
    assert "y[i] += a[i, j] * x[j]" in translation.text
