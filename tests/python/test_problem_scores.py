"""A problem's workloads by their axes, and `headroom` for all of them."""

import csv
import io
import json
from statistics import geometric_mean

import jsonschema
import pytest
from pytest import approx

import solbound
from solbound import InputError
from solbound.batches import find_targets
from solbound.runs.measure.scores import score
from solbound.targets.zoo.problem_files import with_axes

DEFINITION = {
    "name": "double",
    "axes": {"M": {"type": "var"}, "N": {"type": "var"}},
    "inputs": {"x": {"shape": ["M", "N"], "dtype": "float32"}},
    "outputs": {"y": {"shape": ["M", "N"], "dtype": "float32"}},
    "reference": "def run(x):\n    return x + x",
}
UUIDS = [f"{digit * 8}-0000-4000-8000-000000000000" for digit in "abc"]
WORKLOADS = [{"uuid": uuid, "axes": {"M": size, "N": 1000}} for uuid, size in zip(UUIDS, (100, 200, 400), strict=True)]
# Each element is read and written once, at 1 GB/s.
BOUNDS = [8e-4, 16e-4, 32e-4]
CHIP = 'name = "chip"\n[memory]\nbandwidth = "1 GB/s"\n[on_chip]\nl2 = "1 KiB"\n[peak.vector]\nfp32 = "1 TFLOP/s"\n'


def lines(records):
    return "".join(json.dumps(each) + "\n" for each in records)


def traced(at, milliseconds, reference=0.0, solution="mine", status="PASSED", hardware="Chip", definition="double"):
    performance = {"latency_ms": milliseconds, "reference_latency_ms": reference} if status == "PASSED" else None
    evaluation = {"status": status, "environment": {"hardware": hardware}, "performance": performance}
    return {"definition": definition, "workload": WORKLOADS[at], "solution": solution, "evaluation": evaluation}


@pytest.fixture
def folder(write, tmp_path):
    write("double/definition.json", json.dumps(DEFINITION))
    write("double/workload.jsonl", lines(WORKLOADS))
    return tmp_path / "double"


@pytest.fixture
def scored(folder, write):
    def find(text, hw=None, **options):
        return score(folder, hw or write("chip.toml", CHIP), measured=write("times", text), **options)

    return find


def column(scores, key):
    return [row[key] for row in scores.to_dict()["workloads"]]


def test_workloads_are_listed_by_their_axes_and_keep_their_other_names(folder, write):
    again, named = WORKLOADS[0] | {"uuid": "d" * 32}, {"uuid": "long", "axes": {"M": 9, "N": 7}}
    write("double/workload.jsonl", lines([*WORKLOADS, again, named]))
    labels = ["M=100,N=1000@1", "M=200,N=1000", "M=400,N=1000", "M=100,N=1000@4", "long"]
    assert find_targets([folder]) == [f"{folder}#{label}" for label in labels]
    assert with_axes(f"{folder}#long") == f"{folder}#long (M=9,N=7)"
    for name in ("M=200,N=1000", "N=1000, M=200", "M=200", UUIDS[1], "bbbb", "2"):
        assert solbound.analyze(f"{folder}#{name}", hw="l4").fused.bytes == 8 * 200 * 1000
    with pytest.raises(InputError, match=r"2 workloads named 'M=100'.*#M=100,N=1000@1"):
        solbound.analyze(f"{folder}#M=100", hw="l4")


def test_traces_are_scored_against_their_reference(scored):
    others = [traced(0, 0.9, definition="other")]
    scores = scored(lines([traced(2, 4, 4), traced(0, 1.6, 3.2), traced(1, 6.4), *others]))
    assert column(scores, "bound_seconds") == approx(BOUNDS)
    assert column(scores, "efficiency") == approx([0.5, 0.25, 0.8])
    assert column(scores, "score") == approx([0.75, None, 0.5])
    (means,) = scores.to_dict()["solutions"]
    assert (means["score"], means["efficiency"]) == approx((0.625, geometric_mean([0.5, 0.25, 0.8])))
    assert "0.625 over 2 of 3 workloads" in " ".join(str(scores).split())
    assert [row["axes_M"] for row in csv.DictReader(io.StringIO(scores.to_csv()))] == ["100", "200", "400"]
    assert "M=400,N=1000" in scores.to_html()
    assert "x: f32[100, 1000]" in str(scores)


def test_a_failure_gets_no_figure_and_solutions_stay_apart(scored):
    wrong = [traced(0, 1e-6, solution="b"), traced(1, 2, solution="b", status="INCORRECT_NUMERICAL")]
    scores = scored(lines([traced(0, 1), traced(0, 2), traced(0, 9), *wrong]))
    assert column(scores, "status") == ["measured", "unmeasured", "unmeasured", "impossible", "failed", "unmeasured"]
    assert column(scores, "efficiency") == approx([0.4, None, None, None, None, None])
    assert "INCORRECT_NUMERICAL" in str(scores)
    jsonschema.validate(scores.to_dict(), solbound.schema("scores"))


@pytest.mark.parametrize(
    "text",
    [
        "M;N;time (ms)\n100;1000;1,6\n200;1000;3,2\n400;1000;6,4\n",
        "M,us\n400,6400\n100,1600\n200,3200\n",
        "uuid,baseline_ms,latency_ms\n" + "".join(f"{u},9,{t}\n" for u, t in zip(UUIDS, (1.6, 3.2, 6.4), strict=True)),
    ],
)
def test_a_table_names_workloads_by_axes_or_uuid(scored, text):
    assert column(scored(text), "efficiency") == approx([0.5] * 3)


def test_another_solution_can_be_the_baseline(scored, write):
    scores = scored(lines([traced(0, 1.6, 9)]), baseline_time=write("base", lines([traced(0, 1.6, solution="b")])))
    assert column(scores, "score") == approx([0.5, None, None])


def test_times_from_other_devices_are_left_out(scored):
    scores = scored(lines([traced(0, 2, hardware="NVIDIA B200"), traced(0, 9, hardware="NVIDIA_H200")]), "b200")
    assert column(scores, "measured_seconds") == approx([0.002, None, None])


@pytest.mark.parametrize(
    ("text", "message"),
    [("ms\n1\n2\n4\n", "add the columns M and N"), ("N,ms\n1000,2\n", "fits 3"), ("M,ms\n7,2\n", "none of its times")],
)
def test_times_are_never_matched_by_guess(scored, text, message):
    with pytest.raises(InputError, match=message):
        scored(text)


def test_the_command(run, folder, write):
    times = write("traces.jsonl", lines([traced(0, 1.6), traced(1, 6.4), traced(2, 4)]))
    options = ("--hw", write("chip.toml", CHIP), "--measured")
    done = run("headroom", folder, *options, times, "--json", "--fail-under", "30%")
    assert (done.returncode, len(json.loads(done.stdout)["workloads"])) == (1, 3)
    done = run("headroom", f"{folder}#M=400", *options, times, "--fail-under", "30%")
    assert (done.returncode, "80%" in done.stdout) == (0, True)
    done = run("headroom", folder, *options, "3ms")
    assert (done.returncode, "#M=100,N=1000" in done.stderr) == (2, True)


def test_every_reference_can_be_run(folder):
    assert all(seconds > 0 for seconds in column(score(folder, "b200", run=True, runs=1), "measured_seconds"))
