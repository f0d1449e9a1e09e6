"""Verdicts rest on the hard floor, and a time between that and `cache_aware` is told what it takes."""

import json

import pytest

import solbound
from solbound.advice import advise
from solbound.planning import compare, provision
from solbound.systems import system
from solbound.views.analyze import answer

CHIP = """
memory = { bandwidth = "1 TB/s", capacity = "1 GB" }
interconnect.bandwidth = "1 TB/s"
peak.matrix.bf16 = "2 TFLOP/s"
on_chip.l2 = "1 MB"
"""
# 900 us of products as written, and 100.8 us at one for each position and pair of channels.
CONVOLUTION = """
input x: bf16[100, 10080]
weight w: bf16[100, 100, 9]
output y: bf16[100, 10000]
for o < 100, p < 10000, reduce c < 100, reduce t < 9: y[o, p] += x[c, p + 10 * t] * w[o, c, t]
"""
# 2.004 us of traffic from a cold chip, and 1.002 us from a warm one.
PROJECTION = """
input x: bf16[1000]
weight w: bf16[1000, 1000]
output y: bf16[1000]
for n < 1000, reduce k < 1000: y[n] += x[k] * w[k, n]
"""
# 200 kB as declared, and 100 kB in place.
POINTWISE = "input x: f32[25000]  output y: f32[25000]  for i < 25000: y[i] = exp(x[i])"
BETWEEN = pytest.mark.parametrize(
    ("program", "time", "kind", "phrase"),
    [(CONVOLUTION, "400us", "fast_convolution", "fast convolution"), (PROJECTION, "1.5us", "warm_chip", "a warm chip")],
    ids=["convolution", "projection"],
)


@pytest.fixture
def chip(write):
    return write("chip.toml", CHIP)


def said(result):
    return " ".join(str(result).split())


@pytest.fixture
def pipeline(write, chip):
    def judge(stages):
        return system(write("s.toml", f'processors.p.device = "chip.toml"\n{stages}'))

    return judge


@pytest.mark.parametrize(
    ("program", "ending"),
    [
        (CONVOLUTION, "900 us on chip (compute-bound) with the usual algorithms; the hard floor is 101 us"),
        (PROJECTION, "2 us on chip (memory-bound) from a cold chip; the hard floor is 1 us"),
    ],
)
def test_the_headline_has_the_condition_that_matters_and_the_hard_floor(write, chip, program, ending):
    fields = solbound.analyze(write("m.loop", program), hw=chip).to_dict()
    assert answer(fields).endswith(f"takes at least {ending}")
    del fields["credits"]
    assert "from a cold chip, at its rated clock, for the inputs given and with the usual algorithms;" in answer(fields)


@BETWEEN
def test_a_run_that_beats_cache_aware_is_told_the_credit(write, chip, program, time, kind, phrase):
    target = write("m.loop", program)
    found, advice = solbound.headroom(target, hw=chip, measured=time), advise(target, hw=chip, measured=time)
    assert not found.impossible
    assert found.to_dict()["gap"]["credits_needed"] == advice.to_dict()["credits_needed"] == [kind]
    assert f"which takes {phrase}; the hard floor is" in said(found)
    assert f"below cache_aware, which takes {phrase}" in said(advice)


@pytest.mark.parametrize(("time", "impossible"), [("100us", True), ("901us", False)])
def test_a_run_outside_the_two_bounds_has_no_credit(write, chip, time, impossible):
    found = solbound.headroom(write("m.loop", CONVOLUTION), hw=chip, measured=time)
    assert (found.impossible, found.to_dict()["gap"]["needs"]) == (impossible, [])


@BETWEEN
def test_a_target_between_the_bounds_rules_no_device_out(write, chip, program, time, kind, phrase):
    for efficiency in (None, "10%"):
        plan = provision(write("m.loop", program), hw=chip, target=time, efficiency=efficiency)
        (row,) = plan.to_dict()["devices"]
        assert (row["ruled_out"], row["ruled_out_by"], row["credits_needed"]) == (False, [], [kind])
        assert row["needs_warm_chip"] == (kind == "warm_chip")
        assert f"not ruled out, but it takes {phrase}" in said(plan)


@BETWEEN
def test_a_rate_between_the_bounds_names_the_credit(write, pipeline, program, time, kind, phrase):
    write("m.loop", program)
    found = pipeline(f'stages.a = {{ model = "m.loop", on = "p", rate = "{time}" }}')
    assert found.to_dict()["credits_needed"] == [kind]
    assert f"is not ruled out, but it takes {phrase}." in said(found)


@pytest.mark.parametrize(
    ("rate", "verdict", "needs"),
    [("1 ms", "not ruled out", []), ("0.5 ms", "not ruled out", ["fast convolution"]), ("0.1 ms", "impossible", [])],
)
def test_a_pipeline_names_only_the_credits_of_the_stages_that_need_them(write, pipeline, rate, verdict, needs):
    write("a.loop", CONVOLUTION)
    write("b.loop", PROJECTION)
    fields = pipeline(
        f'stages.a = {{ model = "a.loop", on = "p", rate = "{rate}" }}\n'
        'stages.b = { model = "b.loop", on = "p", after = "a" }'
    ).to_dict()
    assert (fields["verdict"], fields["needs"]) == (verdict, needs)


def test_stated_work_may_need_the_highest_clock(write, pipeline):
    write("chip.toml", CHIP + "clock.margin = 1.2")
    found = pipeline('stages.a = { work = "2.2 GFLOP", dtype = "bf16", on = "p", rate = "1 ms" }')
    assert found.to_dict()["needs"] == ["the highest clock"]


@pytest.mark.parametrize(
    ("capacity", "fits", "warning"),
    [
        ("150 kB", True, "does not fit chip: weights, inputs and outputs take 200 kB, and it has 150 kB"),
        ("90 kB", False, "cannot fit chip: weights, inputs and outputs take at least 100 kB, and it has 90 kB"),
    ],
)
def test_cannot_fit_rests_on_the_least_that_must_be_resident(write, pipeline, capacity, fits, warning):
    target, chip = write("m.loop", POINTWISE), write("chip.toml", CHIP.replace("1 GB", capacity))
    fields = solbound.analyze(target, hw=chip).to_dict()
    assert (fields["memory"]["fits"], fields["memory"]["least_resident_bytes"]) == (fits, 100_000)
    assert warning in fields["warnings"][0]
    (row,) = compare(target, hw=chip).to_dict()["devices"]
    assert row["fits"] == row["tight_fit"] == fits
    (row,) = provision(target, hw=chip, target="1s").to_dict()["devices"]
    assert (row["ruled_out"], "results written over inputs" in "".join(row["needs"])) == (not fits, fits)
    assert pipeline('stages.a = { model = "m.loop", on = "p", rate = "1 Hz" }').impossible != fits


@pytest.mark.parametrize(("capacity", "fits"), [("60 kB", True), ("40 kB", False)])
def test_the_same_on_several_devices(run, write, capacity, fits):
    target, chip = write("m.loop", POINTWISE), write("chip.toml", CHIP.replace("1 GB", capacity))
    fields = json.loads(run("analyze", target, "--hw", chip, "--devices", 2, "--parallel", "data", "--json").stdout)
    assert fields["parallel"]["memory"]["fits"] == fits
    (warning,) = fields["warnings"]
    assert f"{'does not' if fits else 'cannot'} fit 2 x chip" in warning
