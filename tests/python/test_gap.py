"""The gap of real traces, split into causes."""

import json
import os
import time
from pathlib import Path

import pytest
import torch
from torch.profiler import ProfilerActivity, profile, schedule

import solbound
from solbound.runs.traces.report import trace

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "mlp_trace.json.gz"
CPU = ROOT / "examples" / "cpu.toml"
PUBLIC = Path(os.environ.get("SOLBOUND_TRACES", ROOT.parent / "shared" / "traces"))


@pytest.fixture
def record(tmp_path):
    """Profiles three calls of `step`, after one that warms up, and returns the trace's path."""
    threads = torch.get_num_threads()
    # On a loaded machine, threads wait for each other.
    torch.set_num_threads(1)

    def record_steps(step, record_shapes=True):
        path = tmp_path / "trace.json"
        with profile(
            activities=[ProfilerActivity.CPU],
            schedule=schedule(wait=0, warmup=1, active=3, repeat=1),
            record_shapes=record_shapes,
            on_trace_ready=lambda done: done.export_chrome_trace(str(path)),
        ) as profiler:
            for _ in range(4):
                step()
                profiler.step()
        return path

    yield record_steps
    torch.set_num_threads(threads)


def assert_adds_up(report):
    assert min(report.causes.values()) >= 0
    assert sum(report.causes.values()) == pytest.approx(report.measured_seconds - report.bound_seconds, rel=1e-9)
    assert report.violations == []


def first_cause(path):
    report = trace(path, CPU)
    assert_adds_up(report)
    return next(iter(report.causes))


class SleepyData(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        time.sleep(0.1)
        return torch.ones(128)


def test_a_sleeping_loader_is_named_first(record):
    batches = iter(torch.utils.data.DataLoader(SleepyData(), batch_size=2))
    weight = torch.ones(128, 128)
    assert first_cause(record(lambda: next(batches) @ weight)) == "waiting_for_input"


def test_needless_transposed_copies_are_named_first(record):
    x, weight = torch.ones(1024, 1024), torch.ones(1024, 4)

    def step():
        y = x
        for _ in range(20):
            y = y.t().contiguous()
        return y @ weight

    path = record(step)
    assert first_cause(path) == "layout_and_casts"
    top = trace(path, CPU).to_dict()["operators"][0]
    assert (top["calls"], top["bytes"], top["cause"]) == (
        pytest.approx(20),
        pytest.approx(20 * 2**23),
        "layout_and_casts",
    )


def test_a_chain_of_tiny_operators_is_named_first(record):
    x, weight = torch.ones(16), torch.ones(128, 128)

    def step():
        y = x
        for _ in range(1500):
            y = torch.tanh(y + x)
        return weight @ weight

    assert first_cause(record(step)) == "launch_and_host"


def test_with_the_model_the_bound_is_the_models(record):
    model, x = (
        torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU()).requires_grad_(False),
        torch.ones(64, 256),
    )
    path = record(lambda: model(x))
    analysis = solbound.analyze(model, (x,), hw=CPU)
    report = trace(path, CPU, model=analysis)
    assert_adds_up(report)
    fields = report.to_dict()
    assert report.bound_seconds == analysis.cache_aware.seconds
    assert fields["gap"]["fusion"] == {
        "seconds": analysis.unfused.seconds - analysis.cache_aware.seconds,
        "estimate": False,
    }
    assert (fields["window"]["same_work_as_model"], fields["window"]["macs"]) == (True, pytest.approx(64 * 256 * 256))
    other = trace(path, CPU, model=solbound.analyze(model, (x[:16],), hw=CPU))
    assert any("not the same work" in each for each in other.warnings)
    with pytest.raises(solbound.InputError, match="same device"):
        trace(path, "t4", model=analysis)


def test_a_shapeless_trace_says_how_to_record_a_better_one(record, run):
    x = torch.ones(768, 768)
    done = run("trace", record(lambda: x @ x, record_shapes=False), "--hw", CPU)
    assert done.returncode == 0
    assert "with no bound" in done.stdout
    assert "record_shapes=True" in done.stdout
    assert done.stderr.count("warning") == 1


def test_unknown_hardware_gets_a_report_without_a_bound_and_an_error(run):
    done = run("trace", EXAMPLE, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["hardware"], report["gap"]["bound_seconds"]) == (2, None, 0)
    assert report["gap"]["causes"]["waiting_for_input"] > 0
    assert "--hw" in done.stderr


def test_a_cut_off_trace_gets_a_report_and_a_warning(record, run):
    x = torch.ones(64, 64)
    path = record(lambda: [x @ x for _ in range(50)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    done = run("trace", path, "--hw", CPU)
    assert done.returncode == 0
    assert "aten::m" in done.stdout
    assert "cut off" in done.stderr


def test_too_slow_a_device_is_a_violation(write):
    slow = write("slow.toml", '[memory]\nbandwidth = "1 GB/s"\n[peak.vector]\nfp32 = "1 MFLOP/s"\n')
    report = trace(EXAMPLE, slow)
    assert {each["kind"] for each in report.violations} == {"call", "step"}
    assert set(report.causes.values()) == {0}
    assert "beats its hard floor" in str(report)


def test_rows_have_modules_and_source_lines():
    report = trace(EXAMPLE, CPU).to_dict()
    products = [row for row in report["operators"] if row["macs"]]
    assert {row["module"] for row in products} == {"Block_0/Linear_0", "Block_0/Linear_1"}
    assert all(row["source"].startswith("record_trace.py:") for row in products)
    for rows in (report["operators"], report["kernels"]):
        assert sum(row["bound_seconds"] for row in rows) == pytest.approx(report["gap"]["bound_seconds"])


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--step", "99"], 2, "from 1 to"),
        (["--device", "1"], 2, "no device 1"),
        (["--device", "-1"], 2, "from 0"),
        (["--fail-under", "99%"], 1, "failed"),
        (["--step", "all"], 0, "the whole file"),
    ],
)
def test_options(run, options, status, message):
    done = run("trace", EXAMPLE, "--hw", CPU, *options)
    assert done.returncode == status
    assert message in done.stdout + done.stderr


def test_a_saved_report_is_a_baseline_and_power_is_per_step(run, write, tmp_path):
    log = write("power.csv", "timestamp, power.draw [W]\n2025/01/01 10:00:00.0, 50 W\n2025/01/01 10:00:01.0, 50 W\n")
    saved = tmp_path / "saved.json"
    assert run("trace", EXAMPLE, "--hw", CPU, "--power", log, "--save", saved).returncode == 0
    report = json.loads(saved.read_text())
    assert report["power"]["joules_per_inference"] == pytest.approx(50 * report["gap"]["measured_seconds"])
    assert run("trace", EXAMPLE, "--hw", CPU, "--baseline", saved, "--max-regression", "1%").returncode == 0


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public traces are not at hand")
@pytest.mark.parametrize("pattern", ["h100_bert*", "h100_vit*", "h100_qwen*", "mi300x_bert*", "mi300x_qwen*"])
def test_public_traces_are_attributed(pattern):
    report = trace(next(PUBLIC.glob(f"kineto_*/{pattern}")))
    assert_adds_up(report)
    assert report.causes["unattributed"] < 0.1 * sum(report.causes.values())
    window = report.to_dict()["window"]
    assert window["bounded_kernel_seconds"] >= 0.95 * window["launched_kernel_seconds"]
