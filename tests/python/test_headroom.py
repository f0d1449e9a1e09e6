import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import solbound
from solbound import InputError, _core
from solbound.runs.measure import pytorch, timing
from solbound.runs.measure.comparison import headroom
from solbound.runs.measure.running import mismatch
from solbound.runs.measure.samples import read_samples

ROOT = Path(__file__).parents[2]
LAYER = """
    import torch
    class Model(torch.nn.Linear):
        def __init__(self):
            super().__init__({size}, {size})
    def get_inputs():
        return [torch.randn(4, {size}).cuda()]
"""


@pytest.fixture
def copy(write):
    """2 GB at 1 TB/s: 2 ms from a cold chip, and 1 ms with 500 MB on it."""
    target = write(
        "copy.loop",
        "input x: f32[250000000]\noutput y: f32[250000000]\nkernel k { for i < 250000000: y[i] = x[i] + 1 }",
    )
    device = write(
        "chip.toml",
        'version = 1\n[memory]\nbandwidth = "1 TB/s"\n[peak.vector]\nfp32 = "10 TFLOP/s"\n[on_chip]\nl2 = "500 MB"',
    )
    return lambda **options: headroom(target, hw=device, **options)


@pytest.fixture(autouse=True)
def short_warm_up(monkeypatch):
    monkeypatch.setattr(timing, "_WARM_UP_SECONDS", 1e-9)


@pytest.mark.parametrize(
    "written", ["8ms", "8 ms", "0.008s", "8000µs", "8e6 ns", "8 Milliseconds", "125Hz", "125 fps", 0.008]
)
def test_a_time_against_each_bound(copy, written):
    found = copy(measured=written).to_dict()
    assert found["efficiency"] == pytest.approx(0.25)
    assert found["headroom"]["cache_aware"] == pytest.approx({"seconds": 0.006, "factor": 4})
    assert found["headroom"]["hard_floor"] == pytest.approx({"seconds": 0.007, "factor": 8})
    assert found["gap"]["causes"]["unattributed"] == pytest.approx(0.006)
    assert found["latency"]["jitter_seconds"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measured": "3.2"}, "needs a unit"),
        ({"measured": "3,2ms"}, "decimals or thousands"),
        ({"measured": "3 GB"}, "neither a time"),
        ({"measured": "-1ms"}, "greater than zero"),
        ({"measured": "0Hz"}, "greater than zero"),
        ({"measured": float("nan")}, "greater than zero"),
        ({"measured": "absent.csv"}, "cannot read absent.csv"),
        ({"samples": []}, "no latency samples"),
        ({}, "give the time as one of"),
        ({"measured": "3ms", "run": True}, "not --measured and --run"),
        ({"measured": "3ms", "compile": True}, "--compile needs --run"),
        ({"measured": "3ms", "unit": "ms"}, "--unit needs a file"),
        ({"run": True}, "not a .loop file"),
        ({"run": True, "runs": 0}, "--runs takes"),
        ({"run": True, "weights": "int4"}, "--weights bounds a version"),
    ],
)
def test_bad_measurements(copy, options, message):
    with pytest.raises(InputError, match=message):
        copy(**options)


def test_a_warm_run_passes_one_and_says_why(copy):
    found = copy(measured="1.6ms")
    assert found.efficiency == pytest.approx(1.25)
    assert "cold chip" in str(found)
    assert not found.to_dict()["gap"]["violations"]


def test_an_impossible_time_has_reasons_and_no_score(copy):
    found = copy(measured="0.9ms", baseline_time="5ms")
    assert (found.impossible, found.efficiency, found.to_dict()["score"]) == (True, None, None)
    assert found.to_dict()["gap"]["violations"]
    assert str(found).startswith("900 us is impossible")
    assert "Synchronise" in str(found)
    assert "1 of 3" in copy(samples=[1e-4, 0.004, 0.004]).warnings[0]


@pytest.mark.parametrize(
    ("time", "baseline", "score"),
    [("6ms", "6ms", 0.5), ("14ms", "6ms", 0.25), ("2ms", "6ms", 1), ("1.1ms", "2.5ms", 1), ("6ms", "1.9ms", None)],
)
def test_the_score_against_a_baseline(copy, time, baseline, score):
    assert copy(measured=time, baseline_time=baseline).to_dict()["score"] == pytest.approx(score)


@pytest.mark.parametrize(("count", "lacking"), [(7, "p95 and p99"), (20, "for p99"), (100, None)])
def test_statistics_agree_with_numpy(copy, count, lacking):
    times = 0.003 + np.random.default_rng(count).exponential(0.001, count)
    found = copy(samples=times).to_dict()
    expected = [
        times.min(),
        np.median(times),
        times.mean(),
        *np.percentile(times, [95, 99]),
        times.max(),
        times.std(ddof=1),
    ]
    assert list(found["latency"].values()) == pytest.approx([count, *expected])
    assert lacking in found["notes"][0] if lacking else not found["notes"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("3.5\n4\n1250.5\n", {"unit": "ms"}),
        ("\ufefflatency_ms\r\n3.5\r\n\r\n4\r\n1250.5\r\n", {}),
        ("3.5ms, 4000 µs, 1.2505 s", {}),
        ("3.5,4,1250.5,", {"unit": "ms"}),
        ("3.5 ms 4 ms 1250.5 ms", {}),
        ("3,5 4 1250,5", {"unit": "ms"}),
        ("3,5, 4,0, 1250,5", {"unit": "ms"}),
        ("latency_ms,3.5,4,1250.5", {}),
        ("time (μs)\n3500;4000;1250500", {}),
        ("latencyMs\n3,5\n4\n1.250,5", {}),
        ("3,5 ms\n4 ms\n1 250,5 ms", {}),
        ("# latency (ms)\n3.5e+00\n4.0e+00\n1.2505e+03", {}),
        ("run;Latency [ms]\n1;3,5\n2;4\n3;1250,5\nMean;419,3", {}),
        ('Report 2026\n\n"step","time_ms"\n"0","3.5"\n"1","4"\n"2","1,250.5"', {}),
        (",latency_ms,power_w\n0,3.5,20\n1,4,21\n2,1250.5,22", {}),
        ("0\t3.5\n1\t4\n2\t1250.5", {"unit": "ms"}),
        ("0,3500 us\n1,4000 us\n2,1250500 us", {}),
        ('"latency_ms"\n"1" 3.5\n"2" 4\n"3" 1250.5', {}),
        ("latency_ms\n3.5,4,1250.5", {}),
        ("3 500 us\n4 000 us\n1 250 500 us", {}),
        ("ms\n3,5\n4,0\n1250,5", {}),
        ("0,3.5 ms\n1,4 ms\n2,1250.5 ms", {}),
        ("iter  time (ms)\n   1  3.5\n   2  4\n   3  1250.5", {}),
        ("1700000000.1,3.5\n1700000000.4,4\n1700000001.2,1250.5", {"unit": "ms"}),
        ("time,latency_ms\n2026-01-05 10:00:01,3.5\n2026-01-05 10:00:02,4\n2026-01-05 10:00:03,1250.5", {}),
        ("cpu_ms,gpu_ms\n9,3.5\n7,4\n8,1250.5", {"column": "GPU ms"}),
        ("9 3.5\n7 4\n8 1250.5", {"column": "2", "unit": "ms"}),
        ("3.5,4\n1250.5", {"column": "all", "unit": "ms"}),
        ("[3.5, 4,\n 1250.5]", {"unit": "ms"}),
        ('["3.5ms", "4ms", "1.2505s"]', {}),
        ('{"unit": "ms", "times": [3.5, 4, 1250.5]}', {}),
        (json.dumps([{"step": 5 * k, "latency_ms": each} for k, each in enumerate([3.5, 4, 1250.5])]), {}),
    ],
)
def test_samples_as_people_save_them(tmp_path, text, options):
    (path := tmp_path / "samples").write_bytes(text.encode())
    assert sorted(read_samples(path, **options)) == pytest.approx([0.0035, 0.004, 1.2505])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no times"),
        ("latency\n3.5\n4", {}, "line 2: '3.5' has no unit"),
        ("tokens/s\n3.5\n4", {}, "has no unit"),
        ("latency_ms\n3.5\n4", {"unit": "us"}, "contradicts"),
        ("3.5\n4", {"unit": "m"}, "--unit takes"),
        ("ms\n3.5\ntimeout\n4", {}, "line 3: 'timeout' is not a time"),
        ("ms\n3.5\n-4", {}, "line 3: '-4' is not a finite time"),
        ("ms\n1,250\n1,300", {}, "decimals or thousands"),
        ("ms\n1.25\n1,3", {}, "another decimal mark"),
        ("3,21\n3,25\n3,19", {"unit": "ms"}, "If the commas are decimal"),
        ("3,21", {"unit": "ms"}, "one time or two"),
        ("cpu_ms,gpu_ms\n9,3.5\n7,4", {}, "one of 'cpu_ms', 'gpu_ms'"),
        ("a,b\n9,3.5\n7,4", {"column": "c"}, "no column 'c'"),
        ("time_s,value\n0.1,3\n0.4,2\n0.5,4\n0.9,3\n1.2,3", {}, "several columns"),
        ("[NaN, 3.5, 4]", {"unit": "ms"}, "'nan' is not a time"),
        ("run,ms\n1,#DIV/0!\n2,3.5\n3,4", {}, "line 2: '#DIV/0!' is not a time"),
        ("Times:\n[3.5, 4, 5]\nDone", {"unit": "ms"}, "several columns"),
        ("ms\n1,5\n2,25\n3,5", {}, "decimal or follow a row number"),
        ("[3.5, 4", {}, "not valid JSON"),
    ],
)
def test_samples_are_never_guessed(write, text, options, message):
    with pytest.raises(InputError, match=message):
        read_samples(Path(write("samples.txt", text)), **options)


def test_compile_time_and_warm_up_are_left_out(monkeypatch):
    clock, costs = [0.0], iter([60, 0.5, 0.25, 0.125, 1, 2, 3])
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[-1])
    assert timing.time_calls(lambda: clock.append(clock[-1] + next(costs)), 3) == [1, 2, 3]


def test_running_a_file(run, write):
    done = run(
        "headroom",
        write("layer.py", LAYER.format(size=64)),
        "--hw",
        "h100-sxm",
        "--run",
        "--runs",
        6,
        "--on",
        "cpu",
        "--dtype",
        "bf16",
        "--json",
    )
    found = json.loads(done.stdout)
    assert found["latency"]["samples"] == 6
    assert found["efficiency"] == found["bounds"]["cache_aware"]["seconds"] / found["gap"]["measured_seconds"]
    assert "ran on 'CPU', but the bounds are for h100-sxm" in done.stderr


def test_a_model_that_would_not_fit_is_not_built(write):
    with pytest.raises(InputError, match="needs 400 TB of memory"):
        headroom(write("layer.py", LAYER.format(size=10**7)), hw="h100-sxm", run=True)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, (False, torch.float32)), ({"train": "sgd", "autocast": "bf16"}, (True, torch.bfloat16))],
)
def test_a_run_has_the_settings_of_the_bound_and_leaves_the_weights(settings, expected):
    layer, seen = torch.nn.Linear(8, 8), []
    weight = layer.weight.detach().clone()
    layer.register_forward_hook(lambda _, args, out: seen.append((out.requires_grad, out.dtype, layer.weight._version)))
    headroom(layer, torch.randn(2, 8), "t4", run=True, runs=2, **settings)
    assert seen[-1][:2] == expected
    assert (seen[-1][2] > seen[-2][2]) == bool(settings)
    assert torch.equal(layer.weight, weight)


def test_compiling(monkeypatch):
    calls = []
    monkeypatch.setattr(torch, "compile", lambda function: lambda *args: calls.append(1) or function(*args))
    found = headroom(torch.nn.Linear(8, 8), torch.randn(2, 8), "t4", run=True, runs=2, compile=True, train=True)
    assert found.to_dict()["measurement"]["run"]["compiled"]
    assert len(calls) >= 3


@pytest.mark.parametrize("train", [None, "adamw"])
def test_running_jax_leaves_its_arrays(train):
    weights = jnp.ones((8, 8))
    found = headroom(lambda x: jnp.tanh(x @ weights), jnp.ones((2, 8)), "t4", run=True, runs=3, train=train).to_dict()
    assert (found["measurement"]["run"]["framework"], found["latency"]["samples"]) == ("jax", 3)
    assert weights.sum() == 64


@pytest.mark.parametrize(
    ("fp32", "allowed"), [("tf32", (True, True)), ("torch", (False, True)), ("ieee", (False, False))]
)
def test_a_gpu_is_waited_for_after_every_call(monkeypatch, fp32, allowed):
    def flags():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    events, before = [], flags()
    monkeypatch.setattr(pytorch, "_place_of", lambda _: torch.device("cuda:1"))
    monkeypatch.setattr(torch.accelerator, "synchronize", events.append)
    monkeypatch.setattr(torch.accelerator, "get_memory_info", lambda _: (2**30, 2**31), raising=False)
    monkeypatch.setattr(torch.accelerator.memory, "memory_stats", lambda _: {})
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla T4")
    found = headroom(lambda x: events.append(flags()) or x + 1, torch.ones(4), "t4", run=True, runs=2, fp32=fp32)
    assert events[-4:] == [allowed, 1, allowed, 1]
    assert (flags(), found.warnings) == (before, [])


@pytest.mark.parametrize(
    ("hw", "name", "warns"),
    [
        ("h100-sxm", "NVIDIA H100 80GB HBM3", False),
        ("a100-80gb", "NVIDIA H100 80GB HBM3", True),
        ("mi300x", "AMD Instinct MI300X", False),
        ("jetson-agx-orin", "Orin", False),
        ("m4-max", "Apple M2 Ultra", True),
    ],
)
def test_another_machine_is_noticed(hw, name, warns):
    assert bool(mismatch(solbound.load_device(hw), name)) == warns


def test_language_models_compare_whole_requests(write):
    sizes = {"n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": 32, "bos_token_id": 0, "eos_token_id": 0}
    config = write("config.json", json.dumps({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], **sizes}))
    assert "1 x 8 tokens and 2 decode steps" in str(headroom(config, hw="t4", measured="9ms", prompt=8, generate=2))
    with pytest.raises(InputError, match="give --prompt and --generate"):
        headroom(config, hw="t4", measured="9ms", generate=0)
    with pytest.raises(InputError, match="not what --run would time"):
        headroom(config, hw="t4", run=True, prompt=8)
    assert headroom(config, hw="t4", run=True, runs=1, prompt=8, train=True).efficiency > 0


def test_a_trace_explains_the_gap_and_a_log_gives_energy(tmp_path, write):
    model, x = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU()), torch.randn(32, 64)
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=5, repeat=1)
    with torch.profiler.profile(record_shapes=True, schedule=schedule) as profiler:
        for _ in range(6):
            model(x)
            profiler.step()
    profiler.export_chrome_trace(path := str(tmp_path / "trace.json"))
    log = write(
        "power.csv", "timestamp, power.draw [W]\n" + "".join(f"2026/01/05 10:00:0{k}.000, 50.00 W\n" for k in range(4))
    )
    result = headroom(model, x, "t4", trace=path, power=log)
    found, gap = result.to_dict(), result.to_dict()["gap"]
    assert found["latency"]["samples"] > 1
    assert found["efficiency"] == pytest.approx(result.cache_aware.seconds / gap["measured_seconds"])
    assert sum(gap["causes"].values()) == pytest.approx(gap["measured_seconds"] - gap["bound_seconds"])
    assert pytest.approx(50 * result.seconds) in found["power"].values()
    assert "the largest cause is" in repr(result)
    assert "of gap" in str(result)
    assert "ran on 'CPU'" in result.warnings[-1]


@pytest.mark.parametrize("written", ["40", "0.4", "-5%", "nan%", "forty"])
def test_a_share_needs_its_sign(written):
    assert (_core.parse_share("40 %"), _core.parse_share("0")) == (0.4, 0)
    with pytest.raises(InputError):
        _core.parse_share(written)
