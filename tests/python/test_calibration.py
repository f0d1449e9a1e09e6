import json
from pathlib import Path
from types import SimpleNamespace

import pytest

import solbound
from solbound import _core
from solbound.runs.measure.calibration import calibrate
from solbound.runs.measure.calibration_libraries import measure_with_torch
from solbound.runs.measure.calibration_roofs import Findings
from solbound.support import machine


@pytest.fixture(autouse=True)
def small_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("SOLBOUND_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(machine, "spare_memory_bytes", lambda: 2**24)


def test_local_is_the_last_calibration_of_this_machine(run, monkeypatch):
    assert "solbound calibrate" in run("hw", "show", "local").stderr
    made = json.loads(run("calibrate", "--seconds", 0.01, "--json").stdout)
    assert made == solbound.load_device("local").to_dict()
    assert {made["figures"][key]["evidence"] for key in ("peak.matrix.fp32", "memory.bandwidth")} == {"measured"}
    assert "were measured" in run("hw", "show", "local").stdout
    monkeypatch.setattr(machine, "processors", lambda: list(range(999)))
    assert "threads" in run("hw", "show", "local").stderr
    monkeypatch.setattr(machine, "processor_name", lambda: "Another")
    assert "Another" in run("hw", "show", "local").stderr


@pytest.mark.parametrize("bad", [("--device", "tpu"), ("--seconds", "nan"), ("-o", "no/such/folder.toml")])
def test_bad_options_are_refused(run, bad):
    assert run("calibrate", *bad).returncode == 2


def test_a_unit_without_a_kernel_makes_its_peaks_weak(monkeypatch, tmp_path):
    monkeypatch.setattr(_core, "unmeasured_units", lambda: [SimpleNamespace(name="SME", formats=["bf16"])])
    figures = calibrate(tmp_path / "mine.toml", seconds=0.01).to_dict()["figures"]
    assert figures["peak.matrix.bf16"]["weak"] and "SME" in figures["peak.matrix.bf16"]["note"]
    assert figures["peak.matrix.bf16"]["value"] >= figures["peak.matrix.fp32"]["value"]
    assert not machine.calibration_path().exists()


def test_the_code_for_gpus_runs_on_the_cpu_device():
    found = Findings("cpu")
    measure_with_torch(found, "cpu", 2**22, 0.01)
    assert {"peak.matrix.fp32", "peak.matrix.bf16", "memory.bandwidth"} <= found.roofs.keys()


def test_contractions_do_not_use_the_pipes_that_only_add(write):
    device = write(
        "cpu.toml",
        """
        calibration.device = "cpu"
        memory.bandwidth = "1 PB/s"
        peak.matrix.fp32 = "2 GFLOP/s"
        peak.vector.fp32 = "3 GFLOP/s"
        """,
    )
    import torch

    report = solbound.analyze(torch.mm, (torch.ones(100, 100), torch.ones(100, 100)), hw=device).to_dict()
    assert report["bounds"]["fused"]["seconds"] == pytest.approx(1e-3)
    assert "measured, not rated" in str(report["assumptions"])


def test_shared_caches_count_once_and_quotas_are_inherited(write, tmp_path: Path):
    for cpu in (0, 1):
        for index, row in enumerate([(1, "Data", "32K", cpu), (1, "Instruction", "64K", cpu), (3, "Unified", "8K", 9)]):
            for name, value in zip(("level", "type", "size", "shared_cpu_list"), row, strict=True):
                write(f"sys/devices/system/cpu/cpu{cpu}/cache/index{index}/{name}", str(value))
    write("proc/self/cgroup", "0::/a/b")
    write("sys/fs/cgroup/a/cpu.max", "150000 100000")
    write("sys/fs/cgroup/a/b/cpu.max", "max 100000")
    assert machine.cache_sizes([0, 1], tmp_path) == {"l1": 65536, "l3": 8192}
    assert machine.processor_quota(tmp_path) == 1.5


def test_a_memory_margin_lowers_the_hard_floor_alone(write):
    copy = write("copy.loop", "input x: f32[500000000] output y: f32[500000000] for i < 500000000: y[i] = x[i]")
    figures = 'memory.bandwidth = "4 GB/s"\npeak.vector.fp32 = "1 TFLOP/s"\non_chip.l2 = "1 MB"\nmemory.margin = 1.25'
    report = solbound.analyze(copy, hw=write("measured.toml", figures))
    assert report.fused.seconds == pytest.approx(1)
    assert report.hard_floor.seconds == pytest.approx((4e9 - 2e6) / 5e9)
