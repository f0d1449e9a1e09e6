"""No file that a command reads can be an output, however it comes to be read."""

import os
import py_compile
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_models
from fleet import product
from solbound import InputError
from solbound.support.files import Destination

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL = """
    import pathlib, time, torch
    from kept_widths import WIDTH
    rows = int(pathlib.Path(__file__).with_name("rows.txt").read_text())
    time.sleep(600 * pathlib.Path("slow").exists())
    def get_inputs(): return [torch.ones(rows, WIDTH)]
    Model = torch.nn.ReLU
"""
PIPELINE = """
    [processors.gpu]
    device = "chip.toml"
    [stages.detect]
    rate = "30 Hz"
    model = "product.loop"
    samples = "times.csv"
    on = "gpu"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    write("models/model.py", MODEL)
    write("models/rows.txt", "4")
    py_compile.compile(write("models/kept_widths.py", "WIDTH = 8"))
    write("pipeline.toml", PIPELINE)
    write("product.loop", product(64))
    write("times.csv", "1ms\n2ms\n")
    shutil.copy(EXAMPLES / "edge-chip.toml", "chip.toml")
    shutil.copytree(EXAMPLES / "problem", "problem")
    Path("symbolic").symlink_to("product.loop")
    os.link("times.csv", "hard")
    yield
    sys.modules.pop("kept_widths", None)


def assert_kept(run, command, file):
    before = Path(file).read_bytes()
    done = run(*command.split(), file)
    assert (done.returncode, Path(file).read_bytes()) == (2, before)
    assert f"writing {file} would replace the input" in done.stderr


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("system pipeline.toml --markdown", "product.loop"),
        ("system pipeline.toml --csv", "times.csv"),
        ("system pipeline.toml --html", "chip.toml"),
        ("system pipeline.toml --csv", "symbolic"),
        ("system pipeline.toml --csv", "hard"),
        ("analyze problem#decode --hw l4 --markdown", "problem/workload.jsonl"),
        ("analyze models/model.py --hw l4 --markdown", "models/kept_widths.py"),
        ("headroom models/model.py --hw l4 --measured 1ms --save", "models/rows.txt"),
        ("export models/model.py --format dot -o", "models/rows.txt"),
        ("batch . --hw l4 --csv", "product.loop"),
        ("batch models/model.py --hw l4 --csv", "models/kept_widths.py"),
    ],
)
def test_an_input_is_kept(run, command, file):
    assert_kept(run, command, file)


def test_a_refusal_writes_no_other_output(run):
    assert_kept(run, "system pipeline.toml --markdown new.md --csv", "times.csv")
    assert not Path("new.md").exists()


def test_the_inputs_of_a_stored_result_are_kept(run):
    command = "batch models/model.py --hw l4 --results results.db"
    assert run(*command.split()).returncode == 0
    assert_kept(run, f"{command} --csv", "models/rows.txt")


def test_the_inputs_of_a_workload_that_was_stopped_are_kept(run):
    # The workload is forked from this process, which now has done the slow imports.
    assert run("analyze", "models/model.py", "--hw", "l4").returncode == 0
    Path("slow").touch()
    assert_kept(run, "batch models/model.py --hw l4 --timeout 4 --csv", "models/rows.txt")


def test_external_data_is_kept_though_only_its_shape_is_needed(run):
    weights = np.frombuffer(b"text" * 64, np.float32).reshape(8, 8)
    model = onnx_models.build("float[2, 8] x", "y = MatMul(x, w)", w=weights)
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert_kept(run, "analyze model.onnx --hw l4 --markdown", "weights")


def test_a_header_that_the_compiler_reads_is_kept(run, server, write):
    write("my headers/twice.h", "#define TWICE(x) (2 * (x))\n")
    body = "for (int i = 0; i < 8; i++) y[i] = TWICE(x[i]);"
    write("f.c", f'#include "my headers/twice.h"\nvoid f(float x[8], float y[8]) {{ {body} }}')
    served = server("for i < 8: y[i] = 2 * x[i]")
    assert_kept(run, f"translate f.c --candidates 1 --endpoint {served.url} -o", "my headers/twice.h")


def test_what_native_code_may_have_read_is_kept():
    np.save("weights.npy", np.ones(4))
    with pytest.raises(InputError, match="is not text"):
        Destination(Path("weights.npy"))
    Path("empty database").touch()
    file = Destination(Path("empty database"))
    with closing(sqlite3.connect("file:empty%20database?mode=ro", uri=True)), pytest.raises(InputError):
        file.write("new")


def test_an_earlier_output_among_the_inputs_is_replaced(run, write):
    write("loops/product.loop", product(64))
    write("loops/summary.csv", "earlier")
    assert run("batch", "loops", "--hw", "l4", "--csv", "loops/summary.csv").returncode == 0
    assert "product.loop" in Path("loops/summary.csv").read_text()


def test_a_baseline_can_be_moved_on(run):
    command = ("headroom", "product.loop", "--hw", "l4", "--save", "main.json", "--measured")
    assert run(*command, "2ms").returncode == 0
    before = Path("main.json").read_text()
    assert run(*command, "1ms", "--baseline", "main.json").returncode == 0
    assert Path("main.json").read_text() != before
