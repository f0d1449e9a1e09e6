"""Which workloads a batch finds, what it says of them, and that one cannot harm the others."""

import csv
import gzip
import io
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import solbound
from fleet import has_ended, product, until
from solbound.batches import find_targets
from solbound.batches.targets import is_trace

HW = ("--hw", "h100-sxm")


def kineto(*microseconds, device="NVIDIA H100 80GB HBM3"):
    """One 4096-cubed product in bf16 for each duration, each after 1,000 us on the host."""
    events, now = [], 0
    for number, time in enumerate(microseconds, 1):
        host, ids = {"ph": "X", "pid": 9, "tid": 9}, {"External id": number, "correlation": number}
        shapes = {"Input Dims": [[4096, 4096]] * 2, "Input type": ["c10::BFloat16"] * 2}
        events += [
            host | {"cat": "cpu_op", "name": "aten::mm", "ts": now, "dur": 1000, "args": ids | shapes},
            host | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": now + 990, "dur": 10, "args": ids},
            {"ph": "X", "pid": 0, "tid": 7, "cat": "kernel", "name": "gemm", "ts": now + 1000, "dur": time}
            | {"args": ids | {"device": 0, "stream": 7}},
        ]
        now += 1000 + time
    return json.dumps({"deviceProperties": [{"id": 0, "name": device}], "traceEvents": events})


def test_a_folder_gives_its_models_and_traces_and_nothing_else(write, tmp_path):
    found = {
        "1.loop": False,
        "2.onnx": False,
        "10.py": False,
        "cut.pt.trace.json": True,
        "host.xplane.pb": True,
        "kernels.csv": True,
        "llama.json": False,
        "model": False,
        "model/profile/rank0.json": True,
        "nsys.sqlite": True,
        "run/bare.json": True,
        "run/packed.json.gz": True,
    }
    for name in ("1.loop", "2.onnx", "10.py", "cut.pt.trace.json", "host.xplane.pb", "model/modeling.py", ".hidden.py"):
        write(name, "")
    write("kernels.csv", '"ID","Process ID","Kernel Name"')
    write("times.csv", "Kernel Name,seconds")
    write("llama.json", '\ufeff{"model_type": "llama"}')
    write("model/config.json", '{"model_type": "llama"}')
    write("model/profile/rank0.json", kineto(200))
    write("run/config.json", '{"learning_rate": 0.1, "model": {"model_type": "llama"}}')
    write("run/bare.json", '[{"name": "a", "ph": "X"}]')
    write("run/trace_notes.json", json.dumps({"note": '"traceEvents": is a key'}))
    for name in ("run/packed.json.gz", "host.trace.json.gz"):
        (tmp_path / name).write_bytes(gzip.compress(kineto(200).encode()))
    for name, table in (("nsys.sqlite", "StringIds"), ("other.sqlite", "runs")):
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute(f"CREATE TABLE {table} (id)")
    targets = find_targets([tmp_path, tmp_path / "1.loop"])
    assert [(str(Path(each).relative_to(tmp_path)), is_trace(each)) for each in targets] == list(found.items())


def test_named_targets_are_models_and_other_files_are_traces(write):
    problem = Path(__file__).parents[2] / "examples" / "problem"
    models = ["hf:org/name.json", "timm:resnet18", "gone.py:build", write("config.json", "{"), *find_targets([problem])]
    assert [each for each in models if is_trace(each)] == []
    assert is_trace(write("no_suffix", kineto(200)))


def test_models_and_traces_give_the_reports_of_their_own_commands(run, write, tmp_path):
    model, trace = write("set/a.loop", product(8)), write("set/b.json", kineto(200, 300))
    done = run("batch", tmp_path / "set", *HW, "--json", "--step", "all")
    alone = run("analyze", model, *HW, "--json").stdout + run("trace", trace, *HW, "--json", "--step", "all").stdout
    assert (done.returncode, done.stdout) == (0, alone)
    lines = run("batch", tmp_path / "set", *HW).stdout.splitlines()
    assert [line.split(" takes ")[0] for line in lines] == [model, trace]


def test_a_trace_names_its_own_device(write, tmp_path):
    write("1.json", kineto(200))
    write("2.json", kineto(200, device="NVIDIA B200"))
    write("3.json", kineto(200, device="Some Future Chip"))
    write("4.loop", product(8))
    first, second, unknown, model = solbound.batch(tmp_path)
    assert [each.to_dict()["hardware"]["name"] for each in (first, second)] == ["h100-sxm", "b200"]
    assert "Some Future Chip" in unknown.error
    assert "a model needs a device" in model.error
    held = list(solbound.batch(tmp_path, "h100-sxm"))[:3]
    assert [any("ran on b200" in warning for warning in each.warnings) for each in held] == [False, True, False]


def test_a_what_if_is_not_taken_to_apply_to_a_trace(write):
    (outcome,) = solbound.batch(write("t.json", kineto(200)), dtype="fp8")
    assert outcome.error == "--dtype does not apply to a trace"


def test_the_summary_adds_up_the_fleet(run, write, tmp_path):
    write("set/1.loop", product(8))
    write("set/2.json", kineto(200))
    write("set/3.json", kineto(800))
    write("set/=4.loop", "nonsense")
    outcomes = list(solbound.batch(tmp_path / "set", "h100-sxm"))
    summary = solbound.BatchSummary(outcomes).to_dict()
    assert summary["counts"] == {"workloads": 4, "models": 1, "traces": 2, "failed": 1}
    assert (summary["failures"], summary["bottlenecks"]) == ({"input": 1}, {"memory": 1})
    model, quick, slow, failed = summary["workloads"]
    assert (model["macs"], model["cache_aware_seconds"]) == (8 * 64 * 64, outcomes[0].cache_aware.seconds)
    assert (quick["measured_seconds"], slow["measured_seconds"]) == pytest.approx((1200e-6, 1800e-6))
    assert (failed["cause"], failed["fused_seconds"]) == ("input", None)
    gap, floor = summary["gap"], outcomes[1].bound_seconds
    assert gap["efficiency"] == pytest.approx(2 * floor / 3000e-6)
    causes = {name: seconds for name, seconds in gap["causes"].items() if seconds}
    assert causes == pytest.approx({"launch_and_host": 2000e-6, "slow_compute_kernels": 1000e-6 - 2 * floor})

    done = run(
        "batch", tmp_path / "set", *HW, "--csv", "-", "--markdown", tmp_path / "s.md", "--html", tmp_path / "s.html"
    )
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert done.returncode == 1
    assert [row["kind"] for row in rows] == ["model", "trace", "trace", "failure"]
    assert list(rows[0]) == list(model)
    assert "3 of 4 workloads analysed" in (tmp_path / "s.md").read_text()
    assert "=4.loop" in (tmp_path / "s.html").read_text()


def test_an_empty_batch_has_a_summary():
    assert "0 of 0 workloads" in str(solbound.BatchSummary(solbound.batch([])))


def test_a_workload_that_fails_crashes_or_swells_costs_only_itself(run, write, tmp_path):
    sources = {
        "print('noise'); raise ValueError('no good')": ("input", "no good"),
        "import ctypes, faulthandler; faulthandler.disable(); ctypes.string_at(0)": ("crash", "Segmentation fault"),
        "import os; os._exit(0)": ("crash", "exit status 0"),
        "import os, time\nif os.fork(): os._exit(7)\ntime.sleep(600)": ("crash", "exit status 7"),
        "import os, time; os.kill(os.getppid(), 9); time.sleep(600)": ("crash", "Killed"),
        "import time; held = b'x' * 2**27; time.sleep(600)": ("memory", "--memory of 64 MiB"),
        "bytearray(2**60)": ("memory", "ran out of memory"),
    }
    for number, source in enumerate(sources):
        write(f"set/{number}.py", source)
    write("set/10.py", "import torch\ndef get_inputs(): return [torch.ones(9, 2**30)]\nModel = torch.nn.ReLU")
    done = run("batch", tmp_path / "set", tmp_path / "gone.py", *HW, "--json", "--memory", "64MiB", "-j", 2)
    *failed, model, missing = map(json.loads, done.stdout.splitlines())
    for line, (cause, words) in zip(failed, sources.values(), strict=True):
        assert (line["cause"], words in line["error"]) == (cause, True), line
    assert model["work"]["vector_ops"] == 9 * 2**30
    assert "no such file" in missing["error"]
    assert "1 analysed, 8 failed (4 crash, 2 input, 2 memory)" in done.stderr
    assert done.returncode == 1


def test_a_workload_that_hangs_is_stopped(write):
    (outcome,) = solbound.batch(write("m.py", "import time; time.sleep(600)"), "h100-sxm", timeout=0.1)
    assert (outcome.cause, outcome.error) == ("timeout", "timed out after the --timeout of 0.1 s")


def test_what_a_workload_started_ends_with_it(write):
    model = write(
        "m.py", f"import subprocess\nraise ValueError(subprocess.Popen([{shutil.which('sleep')!r}, '600']).pid)"
    )
    (outcome,) = solbound.batch(model, "h100-sxm")
    assert until(lambda: has_ended(int(outcome.error.split()[-1])))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "a model needs a device"),
        ((*HW, "--workers", 0), "--workers takes"),
        ((*HW, "--timeout", "nan"), "--timeout takes"),
        ((*HW, "--memory", "4"), "--memory: '4' needs a unit"),
        ((*HW, "--retry"), "--retry needs --results"),
        ((*HW, "--cluster", ""), "--cluster takes the address"),
        ((*HW, "--results", "out", "--csv", "out"), "both name"),
        ((*HW, "--csv", "set/p.loop"), "would replace the input"),
        ((*HW, "empty"), "empty has no .py"),
    ],
)
def test_a_bad_start_is_refused(run, write, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    write("set/p.loop", product(8))
    write("empty/notes.txt", "")
    done = run("batch", "set", *options)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
