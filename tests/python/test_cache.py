"""The cache of workloads. It is not used once PyTorch is imported, so these tests stand in for that check."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import solbound
from solbound.targets import cache, opening, preparing
from test_hf import LLAMA

SMALL = LLAMA | {"num_hidden_layers": 1}
SIZES = {"prompt": 5, "generate": 0}


@pytest.fixture
def built(monkeypatch):
    """The targets for which a front end was opened."""
    opened = []

    def noting(function):
        return lambda target, *more: opened.append(target) or function(target, *more)

    for name in ("open_transformers", "open_timm", "capture_once"):
        monkeypatch.setattr(opening, name, noting(getattr(opening, name)))
    monkeypatch.setattr(opening, "_may_be_patched", lambda: False)
    monkeypatch.setattr(preparing, "_SPARE_OPERATORS", 0)
    return opened


def entries():
    return sorted(Path(os.environ["SOLBOUND_CACHE"]).glob("workloads/*"))


def report(target, **settings):
    return solbound.analyze(target, hw="h100-sxm", **settings).to_dict()


def save_onnx(path, mask):
    tensors = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [32, 32]) for name in "xy"]
    nodes = [helper.make_node("MatMul", ["x", "x"], ["s"]), helper.make_node("Where", ["mask", "s", "x"], ["y"])]
    graph = helper.make_graph(nodes, "g", tensors[:1], tensors[1:], [numpy_helper.from_array(mask, "mask")])
    (path.parent / "data").unlink(missing_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def test_new_sizes_are_answered_without_a_framework(write):
    path = write("config.json", json.dumps(SMALL))
    script = (
        "import sys, solbound; print(solbound.analyze(sys.argv[1], hw='h100-sxm', **{}).to_json(), file=sys.stdout)"
    )
    script += "; sys.exit('torch' in sys.modules)"
    other = {"batch": 7, "prompt": 300, "context": 41, "generate": 9}
    first, second = (
        subprocess.run([sys.executable, "-c", script.format(sizes), path], capture_output=True, text=True)
        for sizes in (SIZES, other)
    )
    assert (first.returncode, second.returncode) == (1, 0), second.stderr
    assert json.loads(second.stdout) == report(path, **other)


def test_a_copy_hits_and_is_named(built, write):
    first, second = (write(f"{name}/config.json", json.dumps(SMALL)) for name in "ab")
    reports = [report(each, **SIZES) for each in (first, second)]
    assert built == [first]
    assert reports[1] == reports[0] | {"workload": reports[0]["workload"] | {"source": second}}


@pytest.mark.parametrize("change", ["field", "sidecar", "setting", "version", "code", "variable"])
def test_any_change_is_a_miss(built, write, monkeypatch, change):
    path, code, settings = write("config.json", json.dumps(SMALL)), write("library.py", "a"), dict(SIZES)
    monkeypatch.setattr(cache, "_loaded_code", lambda: [code])
    monkeypatch.setattr(cache, "_is_as_loaded", lambda _: True)
    assert report(path, **settings) == report(path, **settings)
    assert len(built) == 1
    if change == "field":
        write("config.json", json.dumps(SMALL | {"intermediate_size": 64}))
    elif change == "sidecar":
        write("hf_quant_config.json", json.dumps({"quantization": {"quant_algo": "FP8"}}))
    elif change == "setting":
        settings["dtype"] = "fp32"
    elif change == "version":
        monkeypatch.setattr(cache, "package_versions", lambda: {"transformers": "99"})
    elif change == "code":
        write("library.py", "bb")
    else:
        monkeypatch.setenv("TRANSFORMERS_SOME_SWITCH", "1")
    found = report(path, **settings)
    assert len(built) == 2
    assert found == report(path, cache=False, **settings)


def test_code_that_changed_after_it_was_loaded_is_not_vouched_for(built, write, monkeypatch):
    import psutil

    monkeypatch.setattr(psutil.Process, "create_time", lambda _: 0)
    report(write("config.json", json.dumps(SMALL)), **SIZES)
    assert (len(built), entries()) == (1, [])


def test_only_the_call_that_opened_the_model_writes(built, write):
    loaded = solbound.load(write("config.json", json.dumps(SMALL)), **SIZES)
    (entry,) = entries()
    content = entry.read_bytes()
    loaded.resized(prompt=77)
    assert entry.read_bytes() == content


def test_an_onnx_file_is_keyed_with_its_external_data(built, tmp_path):
    triangle = np.tril(np.ones((32, 32), bool))
    path = save_onnx(tmp_path / "model.onnx", triangle)
    before, content = report(path), path.read_bytes()
    assert (report(path), len(built)) == (before, 1)
    assert save_onnx(path, triangle | np.eye(32, k=1, dtype=bool)).read_bytes() == content
    assert report(path)["work"]["macs"] == before["work"]["macs"] + 31 * 32


def test_a_timm_name_is_cached(built):
    assert report("timm:test_resnet") == report("timm:test_resnet")
    assert len(built) == 1


def test_python_files_are_never_cached(built, write):
    source = "import torch\ndef make():\n    return torch.relu, (torch.ones(4),)\n"
    assert report(target := write("model.py", source) + ":make") == report(target)
    assert (len(built), entries()) == (2, [])


def test_a_process_that_has_imported_pytorch_captures_anew(write):
    report(write("config.json", json.dumps(SMALL)), **SIZES)
    assert entries() == []


def test_no_cache_neither_reads_nor_writes(built, run, tmp_path):
    command = ("analyze", save_onnx(tmp_path / "model.onnx", np.eye(32, dtype=bool)), "--hw", "t4")
    assert (run(*command, "--no-cache").returncode, entries()) == (0, [])
    assert run(*command).stdout == run(*command, "--no-cache").stdout
    assert (len(built), len(entries())) == (3, 1)


def test_a_damaged_or_unusable_cache_is_a_miss(built, tmp_path, monkeypatch):
    expected = report(path := save_onnx(tmp_path / "model.onnx", np.eye(32, dtype=bool)))
    (entry,) = entries()
    entry.write_bytes(entry.read_bytes()[:-40])
    assert (report(path), report(path), len(built)) == (expected, expected, 2)
    monkeypatch.setenv("SOLBOUND_CACHE", str(path))
    assert report(path) == expected


def test_the_entries_used_longest_ago_go(built, tmp_path, monkeypatch):
    path = save_onnx(tmp_path / "model.onnx", np.eye(32, dtype=bool))
    for age, dtype in enumerate(["fp16", "bf16"]):
        before = entries()
        report(path, dtype=dtype)
        os.utime(({*entries()} - {*before}).pop(), (age, age))
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * entries()[0].stat().st_size)
    for dtype in ("fp16", "fp64", "fp16"):
        report(path, dtype=dtype)
    assert (len(built), len(entries())) == (3, 2)


def test_writers_at_once_leave_a_whole_entry(tmp_path):
    path = save_onnx(tmp_path / "model.onnx", np.eye(32, dtype=bool))
    command = [sys.executable, "-m", "solbound", "analyze", path, "--hw", "h100-sxm", "--json"]
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda _: subprocess.run(command, capture_output=True, check=True).stdout, range(4)))
    (entry,) = entries()
    assert [json.loads(each) for each in outputs] == [report(entry)] * 4
