import json
from pathlib import Path

import pytest

import solbound
from solbound.runs.baselines import diff

TARGET = Path(__file__).parents[2] / "examples" / "attention.loop"


@pytest.fixture
def saved(run, tmp_path):
    def save(time, hw="h100-sxm"):
        path = tmp_path / f"{time}-{hw}.json"
        assert run("headroom", TARGET, "--hw", hw, "--measured", time, "--save", path).returncode == 0
        return path

    return save


def traced(write, name, causes, kernels):
    gap = {"measured_seconds": 1 + sum(causes.values()), "bound_seconds": 1, "causes": causes, "violations": []}
    rows = [{"name": kernel, "measured_seconds": seconds} for kernel, seconds in kernels.items()]
    fields = {"schema": 1, "workload": {"source": name}, "hardware": None, "trace": {}, "gap": gap, "kernels": rows}
    return write(name, json.dumps(fields))


def test_what_changed(run, saved):
    before, after = saved("4ms"), saved("5ms")
    found = diff(before, after).to_dict()
    assert found["measured_seconds"] == pytest.approx(
        {"before": 0.004, "after": 0.005, "change": 0.001, "relative": 0.25}
    )
    assert found["efficiency"]["relative"] == pytest.approx(-0.2)
    assert found["warnings"] == []
    assert run("diff", before, after).stdout.startswith("The time rose by 25%, from 4 ms to 5 ms")


def test_traces_differ_by_cause_and_kernel(run, write):
    before = traced(write, "a.json", {"launch_and_host": 1, "layout_and_casts": 0}, {"gemm": 2, "old": 0.5})
    after = traced(write, "b.json", {"launch_and_host": 0.5, "layout_and_casts": 2}, {"gemm": 2, "copy\x1b[2J": 2})
    found = diff(before, after).to_dict()
    assert [(each["name"], each["change"]) for each in found["causes"]] == [
        ("layout_and_casts", 2),
        ("launch_and_host", -0.5),
    ]
    assert [each["change"] for each in found["kernels"]] == [2, -0.5, 0]
    assert found["warnings"] == []
    assert "copy\\x1b[2J" in run("diff", before, after).stdout


def test_plain_reports_differ_in_their_bounds(run, write, saved):
    reports = [solbound.analyze(TARGET, hw=hw) for hw in ("h100-sxm", "t4")]
    assert diff(*reports).to_dict()["kernels"][0]["change"] > 0
    before, after = (write(f"{k}.json", "\ufeff" + each.to_json()) for k, each in enumerate(reports))
    done = run("diff", before, after, "--max-regression", "5%")
    assert (done.returncode, done.stdout[:14]) == (1, "The bound rose")
    assert "The devices differ: h100-sxm and t4" in done.stderr
    assert run("diff", before, after, "--fail-under", "5%").returncode == 2
    assert run("diff", before, saved("4ms"), "--max-regression", "5%").returncode == 2


def test_another_workload_is_warned_of():
    reports = [solbound.analyze(TARGET, hw="t4", sizes={"S": size}) for size in (64, 128)]
    assert "The workloads differ" in diff(*reports).to_dict()["warnings"][0]


@pytest.mark.parametrize(
    ("time", "gate", "status"),
    [
        ("4.2ms", ["--max-regression", "5%"], 0),
        ("4.21ms", ["--max-regression", "5%"], 1),
        ("3ms", ["--max-regression", "0"], 0),
        ("1ns", ["--max-regression", "5%"], 1),
        ("4ms", ["--fail-under", "0.001%"], 0),
        ("4ms", ["--fail-under", "40%"], 1),
        ("1ns", ["--fail-under", "40%"], 1),
        ("4ms", ["--fail-under", "40"], 2),
    ],
)
def test_gates(run, saved, time, gate, status):
    before = saved("4ms")
    assert run("diff", before, saved(time), *gate).returncode == status
    done = run("headroom", TARGET, "--hw", "h100-sxm", "--measured", time, "--baseline", before, "--json", *gate)
    assert done.returncode == status
    assert status == 2 or json.loads(done.stdout)["schema"] == 1


def test_a_gate_needs_a_baseline_and_keeps_it(run, saved):
    command = ("headroom", TARGET, "--hw", "h100-sxm", "--measured", "9ms", "--max-regression", "5%")
    assert "needs --baseline" in run(*command).stderr
    text = (path := saved("4ms")).read_text()
    assert run(*command, "--baseline", path, "--save", path).returncode == 2
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "cut off"),
        (lambda _: '{"bounds": 1, "schema": ' + "[" * 10**6 + "]" * 10**6 + "}", "32 levels"),
        (lambda _: "[1, 2]", "not a solbound result"),
        (lambda text: text.replace('"schema":1', '"schema":2'), "schema 2"),
        (lambda text: text.replace('"measured_seconds"', '"other"'), "not a whole result"),
    ],
)
def test_a_damaged_result_is_named(run, write, saved, damage, message):
    good = saved("4ms")
    done = run("diff", good, write("bad.json", damage(good.read_text())))
    assert done.returncode == 2
    assert "bad.json" in done.stderr
    assert message in done.stderr
