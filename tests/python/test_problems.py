import json
import textwrap
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import solbound
from solbound.targets.zoo.problems import workloads

EXAMPLE = Path(__file__).parents[2] / "examples" / "problem"
RANDOM, CUSTOM = {"type": "random"}, {"type": "custom"}


def tensor(*shape, dtype="bfloat16"):
    return {"shape": list(shape), "dtype": dtype}


PRODUCT = {
    "axes": {
        "K": {"type": "expr", "expression": "(N + 2) / 2"},
        "M": {"type": "var"},
        "N": {"type": "const", "value": 30},
    },
    "inputs": {"a": tensor("M", "K"), "b": tensor("K", "N")},
    "outputs": {"c": tensor("M", "N")},
    "reference": "def run(left, right):\n    return left @ right",
}
FIRST = {"uuid": "first", "axes": {"M": 4}, "inputs": {"a": RANDOM, "b": RANDOM}}


@pytest.fixture
def problem(tmp_path, monkeypatch):
    """Writes the product above, with changes, and returns its folder."""
    monkeypatch.delenv("FLASHINFER_TRACE_DIR", raising=False)

    def write_problem(*lines, **changes):
        folder = tmp_path / "problems" / "one"
        folder.mkdir(parents=True, exist_ok=True)
        definition = PRODUCT | changes
        if isinstance(definition["reference"], str):
            definition["reference"] = textwrap.dedent(definition["reference"]).lstrip()
        (folder / "definition.json").write_text(json.dumps(definition, indent=1))
        texts = [line if isinstance(line, str) else json.dumps(line) for line in lines or [FIRST]]
        (folder / "workload.jsonl").write_text("\n".join(texts) + "\n")
        return folder

    return write_problem


def analyze(folder, label="1"):
    return solbound.analyze(f"{folder}#{label}", hw="h100-sxm")


def test_the_example_gives_a_report_for_each_workload(run):
    done = run("analyze", EXAMPLE, "--hw", "h100-sxm", "--json")
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    weights = 3 * 4096 * 14336
    assert [report["workload"]["source"].partition("#")[2] for report in reports] == ["decode", "batched", "prefill"]
    assert [(report["work"]["macs"], report["bounds"]["fused"]["bytes"]) for report in reports] == [
        (tokens * weights, 2 * (weights + 4096 + 2 * tokens * 4096)) for tokens in (1, 64, 8192)
    ]


def test_labels(problem):
    trace = {"definition": "one", "solution": None, "workload": {"uuid": "9f3c-traced", "axes": {"M": 6}}}
    folder = problem(FIRST, "", {"axes": {"M": 5}}, trace, FIRST | {"axes": {"M": 7}}, "{damaged")
    assert workloads(folder) == ["first", "M=5", "9f3c-traced", "M=7", "6"]
    rows = {"first": 4, "1": 4, "3": 5, "9f3c": 6, "5": 7, "M=4": 4, "M=7": 7}
    assert {label: analyze(folder, label).fused.macs / (16 * 30) for label in rows} == rows
    with pytest.raises(solbound.InputError, match=r"no workloads named '2'.*#first"):
        analyze(folder, "2")


def test_files_from_windows_read_the_same(problem):
    folder = problem(FIRST, {"axes": {"M": 5}})
    before = analyze(folder, "2").to_dict()
    for file in folder.iterdir():
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert analyze(folder, "2").to_dict() == before


def test_inputs_go_by_name_where_the_names_agree(problem):
    folder = problem(inputs=dict(reversed(PRODUCT["inputs"].items())), reference="def run(a, b):\n    return a @ b")
    assert analyze(folder).fused.macs == 4 * 16 * 30


def test_a_scalar_steers_the_reference(problem):
    folder = problem(
        *({"axes": {"M": 4}, "inputs": {"rows": {"type": "scalar", "value": rows}}} for rows in (1, 3)),
        inputs=PRODUCT["inputs"] | {"rows": {"shape": None, "dtype": "int32"}},
        reference="def run(a, b, rows):\n    return {'c': a[:rows] @ b, 'spare': a @ a.T}",
    )
    assert [analyze(folder, label).fused.macs for label in "12"] == [16 * 30, 3 * 16 * 30]


@pytest.mark.parametrize(
    ("dtype", "width"),
    [("float8_e4m3fn", 1), ("float8_e5m2", 1), ("int8", 1), ("bool", 1), ("float4_e2m1fn_x2", 1), ("int64", 8)],
)
def test_each_type_is_read_at_its_width_and_outputs_are_written_as_declared(problem, dtype, width):
    unpacked = "a.view(torch.uint8)" if "float4" in dtype else "a"
    folder = problem(
        {"axes": {"M": 4}},
        inputs={"a": tensor("M", "3", dtype=dtype)},
        outputs={"c": tensor("M", "3")},
        reference=f"import torch\ndef run(a):\n    return {unpacked}.float() * 2",
    )
    bound = analyze(folder).fused
    assert (bound.read_bytes, bound.written_bytes) == (12 * width, 12 * 2)


def test_custom_inputs_are_data_and_have_values_on_request(problem):
    folder = problem(
        {"axes": {"M": 2**20, "used": 3}, "inputs": dict.fromkeys(("a", "b", "rows", "scale", "spare"), CUSTOM)},
        inputs=PRODUCT["inputs"] | {"rows": tensor(dtype="int64"), "scale": {"shape": None, "dtype": "float32"}},
        custom_inputs_entrypoint="make",
        reference="""
            import torch
            def make(sizes, device):
                a = torch.zeros(sizes["K"], device=device, dtype=torch.bfloat16).expand(sizes["M"], -1)
                scale = torch.randn(2**20, 2**20).abs().max().item()
                return {"a": a, "b": a[:30].T, "rows": torch.tensor(sizes["used"]), "scale": scale}
            def run(a, b, rows, scale):
                return a[: int(rows)] @ b * scale
        """,
    )
    bound = analyze(folder).fused
    assert (bound.macs, bound.read_bytes) == (3 * 16 * 30, 2 * (3 * 16 + 16 * 30) + 4)


BLOB = "blob/ragged/ends.safetensors"
RAGGED = """
    import torch
    def run(a, b, ends):
        return torch.cat([a[start:end] @ b for start, end in ends.tolist()])
"""


def ragged(problem, reference=RAGGED, path=BLOB, key="ends"):
    return problem(
        {"axes": {"M": 100}, "inputs": {"ends": {"type": "safetensors", "path": path, "tensor_key": key}}},
        inputs=PRODUCT["inputs"] | {"ends": tensor("2", "2", dtype="int32")},
        reference=reference,
    )


def save_ends(root, dtype=torch.int32):
    (root / BLOB).parent.mkdir(parents=True, exist_ok=True)
    save_file({"ends": torch.tensor([[0, 5], [20, 22]], dtype=dtype)}, root / BLOB)


def test_control_flow_reads_the_values_in_a_blob(problem, tmp_path, monkeypatch):
    save_ends(tmp_path)
    report = analyze(ragged(problem, path=f"./{BLOB}")).to_dict()
    assert report["work"]["macs"] == 7 * 16 * 30
    assert any("definition.json (reference):3" in each["text"] for each in report["assumptions"])
    monkeypatch.setenv("FLASHINFER_TRACE_DIR", str(tmp_path))
    assert analyze(ragged(problem, path=f"data/traces/{BLOB}")).fused.macs == 7 * 16 * 30


def test_a_missing_blob_matters_only_if_its_values_do(problem):
    assert analyze(ragged(problem, "def run(a, b, ends):\n    return a[ends.flatten()] @ b")).fused.macs == 4 * 16 * 30
    with pytest.raises(
        solbound.InputError, match=rf"reference\):3: .*values of ends, and {BLOB} is missing.*TRACE_DIR"
    ):
        analyze(ragged(problem))


def test_wrong_blobs(problem, tmp_path):
    save_ends(tmp_path, torch.int64)
    with pytest.raises(solbound.InputError, match=r"int64\[2, 2\] in .* but the definition has .*int32\[2, 2\]"):
        analyze(ragged(problem))
    with pytest.raises(solbound.InputError, match=r"workload.jsonl:1: inputs.ends.tensor_key is 'x'.* only: ends"):
        analyze(ragged(problem, key="x"))
    (tmp_path / BLOB).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(solbound.InputError, match=r"cannot read .*ends.safetensors.*Git LFS"):
        analyze(ragged(problem))


def with_k(expression):
    return {"axes": PRODUCT["axes"] | {"K": {"type": "expr", "expression": expression}}}


@pytest.mark.parametrize(
    ("line", "changes", "message"),
    [
        ('{"axes": {"M": 4}', {}, "workload.jsonl:2:18: not valid JSON"),
        ("[" * 33 + "]" * 33, {}, "workload.jsonl:2: it is nested more than 32 levels"),
        ("[4]", {}, "workload.jsonl:2: expected a JSON object"),
        ({}, {}, "workload.jsonl:2: axes.M is missing"),
        ({"axes": {"M": "4"}}, {}, 'axes.M must be a whole number, not "4"'),
        ({"axes": {"M": -4}}, {}, "axes.M has '-4'"),
        ({"axes": {"M": 4, "N": 8}}, {}, "axes.N is 8, but the definition fixes it at 30"),
        (FIRST | {"inputs": {"z": RANDOM}}, {}, "inputs.z is not an input of the definition, which has: a, b"),
        (FIRST | {"inputs": {"a": {"type": "zeros"}}}, {}, "inputs.a.type is 'zeros'; it must be one of random"),
        (FIRST | {"inputs": {"a": CUSTOM}}, {}, "definition.json: custom_inputs_entrypoint is missing"),
        (FIRST, with_k("N / 4"), "axes.K.expression has 'N / 4', which comes to 15/2"),
        (FIRST, with_k("N // (M - 4)"), "divides by zero"),
        (FIRST, with_k("N ** N ** N"), "is not a size"),
        (FIRST, with_k("L + 1"), "'L' is not an axis"),
        (FIRST, with_k("len(M)"), "only numbers, axes and"),
        (FIRST, {"inputs": {"a": tensor("M", dtype="half")}}, "inputs.a.dtype is 'half'"),
        (FIRST, {"outputs": {"c": tensor(), "d": tensor()}}, r"outputs has 2 entries, but run\(\) returns 1"),
        (FIRST, {"reference": None}, "definition.json: reference is missing"),
        (FIRST, {"reference": "def run(:"}, "reference cannot be read as Python.*line 1"),
        (FIRST, {"reference": "x = 1"}, "defines no function 'run'"),
        (
            FIRST,
            {"reference": "def run(a, b):\n    return a @ a"},
            r"definition.json \(reference\):2: the model raised",
        ),
    ],
)
def test_mistakes(problem, line, changes, message):
    with pytest.raises(solbound.InputError, match=message):
        analyze(problem(FIRST, line, **changes), "2")


def test_damaged_and_empty_files(problem):
    with pytest.raises(solbound.InputError, match=r"workload\.jsonl has no workload"):
        workloads(folder := problem(" "))
    (folder / "definition.json").write_text('{\n "name": "one",\n}')
    with pytest.raises(solbound.InputError, match=r"definition\.json:[23]:\d+: not valid JSON"):
        workloads(folder)
