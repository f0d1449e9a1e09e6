"""Fills a folder with seeds for the fuzzers, from the examples and from the rows of the operator tests."""

import contextlib
import hashlib
import json
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import jax
import pytest
import torch

import solbound
from solbound import _core

ROOT = Path(__file__).parents[2]
TESTS = ["test_lowerings.py", "test_jax_primitives.py", "test_onnx_operators.py"]
LONGEST = 8192
USES_OF_AN_OPERATOR = 3


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def short_layout(layout):
    """Without dense strides, a shape can be mutated alone."""
    is_dense = tuple(layout["strides"]) == torch.empty(layout["shape"], device="meta").stride()
    return {
        key: value for key, value in layout.items() if key == "shape" or (value and not (key == "strides" and is_dense))
    }


def node_alone(graph, node):
    layouts, storages = {}, node[3:]

    def renumbered(layout):
        return layouts.setdefault(layout, len(layouts))

    text = compact(graph["signatures"][node[0]])
    signature = json.loads(re.sub(r'(?<="layout":)\d+', lambda found: str(renumbered(int(found[0]))), text))
    read = sorted({int(slot) for slot in re.findall(r'"slot":(\d+)', compact(signature["args"]))})
    own = [renumbered(graph["storages"][each]) for each in storages]
    return {
        "version": 1,
        "layouts": [short_layout(graph["layouts"][each]) for each in layouts],
        "storages": own,
        "externals": [{"storage": slot, "role": "input", "name": ""} for slot in read],
        "signatures": [signature],
        "kernels": [{"name": ""}],
        "nodes": [[0, 0, 1, *range(len(storages))]],
    }


class Seeds:
    """A pytest plugin, under which each test stops once its function is captured."""

    def __init__(self, folder):
        self._folder = folder
        self._uses = Counter()

    def save(self, target, text):
        if len(text) <= LONGEST:
            (self._folder / target / hashlib.sha1(text.encode()).hexdigest()).write_text(text, encoding="utf-8")

    def is_wanted(self, operator, arguments):
        """A few uses of each operator, which differ in more than their numbers."""
        form = operator, re.sub(r"\d+", "", compact(arguments))
        self._uses[form] += 1
        self._uses[operator] += self._uses[form] == 1
        return self._uses[form] == 1 and self._uses[operator] <= USES_OF_AN_OPERATOR

    def save_graph(self, text, *_):
        graph = json.loads(text)
        if graph["loops"]:
            kernels = [{"name": "", "loop": kernel["loop"]} for kernel in graph["kernels"]]
            self.save(
                "op_graph", compact(graph | {"layouts": [*map(short_layout, graph["layouts"])], "kernels": kernels})
            )
        for node in graph["nodes"]:
            signature = graph["signatures"][node[0]]
            if self.is_wanted(signature["op"], signature["args"]):
                alone = compact(node_alone(graph, node))
                self.save("op_graph", alone)
                self.save("parser", _core.lower(alone).text())
        pytest.skip()

    def save_loops(self):
        """The rows' own scans are so short that they are unrolled."""

        def steps(start, rows):
            return jax.lax.scan(lambda state, row: (jax.numpy.tanh(state * row), state), start, rows, reverse=True)

        def gradient(start, rows):
            return jax.grad(lambda each: steps(each, rows)[0].sum())(start)

        def nested(start, rows):
            return jax.lax.scan(steps, start, rows)

        for function, counts in [(steps, (30_000,)), (gradient, (30_000,)), (nested, (30_000, 30_000))]:
            operands = tuple(jax.ShapeDtypeStruct(shape, "float32") for shape in [(3,), (*counts, 3)])
            with pytest.MonkeyPatch.context() as patch, contextlib.suppress(pytest.skip.Exception):
                patch.setattr(_core, "lift_op_graph", self.save_graph)
                solbound.analyze(function, operands, hw="h100-sxm")

    def save_operators(self, function, operands):
        with torch.profiler.profile(record_shapes=True) as profile, contextlib.suppress(RuntimeError):
            function(*operands)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            profile.export_chrome_trace(str(path))
            events = json.loads(path.read_text(encoding="utf-8"))["traceEvents"]
        for event in events:
            arguments = {key: value for key, value in event.get("args", {}).items() if "Input" in key}
            if event["name"].startswith("aten::") and self.is_wanted(event["name"], arguments):
                kept = {"ph": "X", "cat": "cpu_op", "name": event["name"], "ts": 0, "dur": 1, "args": arguments}
                self.save("trace", compact([kept]))

    @pytest.fixture(autouse=True)
    def captured_only(self, request, monkeypatch):
        def capture(function, *operands, **_):
            if request.path.name == TESTS[0]:
                self.save_operators(function, *operands)
            solbound.analyze(function, *operands, hw="h100-sxm")

        monkeypatch.setattr(solbound, "validate", capture)
        monkeypatch.setattr(_core, "lift_op_graph", self.save_graph)


def main(folder):
    for target in ("parser", "op_graph", "trace"):
        (folder / target).mkdir(parents=True, exist_ok=True)
    for path in (ROOT / "examples").rglob("*.loop"):
        shutil.copy(path, folder / "parser")
    seeds = Seeds(folder)
    seeds.save_loops()
    paths = [str(ROOT / "tests" / "python" / name) for name in TESTS]
    return pytest.main(["--quiet", "-k", "agrees or dense or layers or products", *paths], plugins=[seeds])


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
