"""Floors on several devices, derived by hand on a device with round numbers."""

import json
import re

import pytest
from pytest import approx

import solbound

# 500 G MACs and 1 GB a second; 100 MB a second to other devices.
DEVICE = """
version = 1
name = "round"
[memory]
bandwidth = "1 GB/s"
capacity = "3 MB"
[peak.matrix]
bf16 = "1 TFLOP/s"
[interconnect]
bandwidth = "100 MB/s"
"""
# Two matrices of 2 MB. A row of x or y is 1 kB, and one of h is 4 kB.
MLP = """
size B = 100, D = 500, H = 2000
input x: bf16[B, D]
weight up: bf16[H, D]
weight down: bf16[D, H]
temp h, a: bf16[B, H]
output y: bf16[B, D]
kernel up at "m.py:1" { for b < B, j < H, contract k < D: h[b, j] += x[b, k] * up[j, k] }
kernel act at "m.py:2" { for b < B, j < H: a[b, j] = relu(h[b, j]) }
kernel down at "m.py:3" { for b < B, j < D, contract k < H: y[b, j] += a[b, k] * down[j, k] }
"""
TWO_MLPS = (
    MLP.replace("output y", "temp y")
    + """
weight up2: bf16[H, D]
weight down2: bf16[D, H]
temp h2: bf16[B, H]
output z: bf16[B, D]
kernel up2 at "m.py:4" { for b < B, j < H, contract k < D: h2[b, j] += y[b, k] * up2[j, k] }
kernel down2 at "m.py:5" { for b < B, j < D, contract k < H: z[b, j] += relu(h2[b, k]) * down2[j, k] }
"""
)
# A matrix of 2 MB, with a moment of the same size. x is 200 kB.
TRAINING = """
size B = 100, D = 1000
input x: bf16[B, D]
weight w: bf16[D, D]
state m: bf16[D, D]
temp y: bf16[B, D]
temp wide: f32[D, D]
temp g: bf16[D, D]
update m2 of m
update w2 of w
kernel forward { for b < B, j < D, reduce k < D: y[b, j] += x[b, k] * w[j, k] }
kernel gradient at "t.py:7" during backward {
  for j < D, k < D, reduce b < B: wide[j, k] += y[b, j] * x[b, k]
  for j < D, k < D: g[j, k] = wide[j, k]
}
kernel step during optimizer {
  for j < D, k < D: m2[j, k] = m[j, k] + g[j, k]
  for j < D, k < D: w2[j, k] = w[j, k] - m2[j, k]
}
"""
# Eight experts of 20 kB, of which a token of 200 bytes picks two.
EXPERTS = """
size T = 1000, D = 100, E = 8
input x: bf16[T, D]
weight router: bf16[E, D]
weight experts: bf16[E, D, D]
temp scores: bf16[T, E]
temp picks: i32[T, 2]
output y: bf16[T, D]
for t < T, e < E, reduce k < D: scores[t, e] += x[t, k] * router[e, k]
call argsort "top"(scores) -> (picks)
for t < T, j < D, contract p < 2, contract k < D: y[t, j] += x[t, k] * experts[picks[t, p], j, k]
"""


@pytest.fixture
def shared(write):
    def report(program, device=DEVICE, **options):
        return solbound.analyze(write("m.loop", program), hw=write("d.toml", device), **options).to_dict()

    return report


def exchanges(report):
    return [(row["kind"], row["source"], row["bytes"], row["bytes_per_device"]) for row in report["collectives"]]


def test_one_device_is_the_plain_report_and_its_fields_keep_their_meaning(shared):
    plain = shared(MLP)
    assert plain["parallel"] is None
    assert shared(MLP, devices=1, parallel="tensor") == plain
    several = shared(MLP, devices=4, parallel="tensor")
    assert {key for key in plain if plain[key] != several[key]} == {"parallel", "assumptions", "warnings"}


def test_each_replica_reads_and_holds_all_weights(shared):
    report = shared(MLP, devices=4, parallel="data")
    found = report["parallel"]
    assert found["floor"]["seconds"] == approx(4.05e-3)
    assert found["floor"]["compute_seconds"] == approx(2e8 / 4 / 500e9)
    assert found["speedup"] == approx(4.2 / 4.05)
    assert found["collectives"] == []
    assert (found["memory"]["resident_bytes"], found["memory"]["fits"]) == (4_050_000, False)
    assert [each.split(":")[0] for each in report["warnings"]] == ["The model cannot fit 4 x round"]
    assert "not with FSDP" in report["warnings"][0]


def test_the_hard_floor_credits_every_chip(shared):
    # Of each device's reads, 4.025 MB, 1 MB is on chip. So are all of its writes.
    found = shared(MLP, devices=4, parallel="data", on_chip="1 MB")["parallel"]
    assert found["hard_floor"]["seconds"] == approx(3.025e-3)


def test_a_replica_reads_only_what_its_samples_need(shared):
    program = """
    input x: bf16[4, 50, 100]
    weight own: bf16[4, 50, 100]
    weight position: bf16[50, 100]
    temp cast: f32[50, 100]
    output y: bf16[200, 100]
    for s < 50, d < 100: cast[s, d] = position[s, d]
    for i < 200, d < 100: y[i, d] = x[i / 50, i % 50, d] * own[i / 50, i % 50, d] + cast[i % 50, d]
    """
    # A quarter each of x, own and y, and the whole of position.
    assert shared(program, devices=4, parallel="data")["parallel"]["floor"]["seconds"] == approx(4 * 10e3 / 1e9)


@pytest.mark.parametrize("devices", [2, 10])
def test_a_gradient_crosses_each_link_once_in_its_narrowest_type(shared, devices):
    found = shared(TRAINING, devices=devices, parallel="data")["parallel"]
    assert exchanges(found) == [("all-reduce", "t.py:7", 2e6, 2e6)]
    assert (found["floor"]["seconds"], found["floor"]["bottleneck"]) == (approx(20e-3), "interconnect")
    # Each device reads and writes all of w, but only its share of m and x.
    assert found["floor"]["memory_seconds"] == approx(4e-3 + 4.2e-3 / devices)
    assert found["memory"]["resident_bytes"] == 2e6 + 2.2e6 / devices


def test_a_pair_of_products_needs_one_reduction(shared):
    report = shared(TWO_MLPS, devices=4, parallel="tensor")
    found = report["parallel"]
    # The result may stay split, which spares the second half of its all-reduce.
    assert exchanges(found) == [("all-reduce", "m.py:3", 1e5, 1e5), ("reduce-scatter", "m.py:5", 1e5, 5e4)]
    assert found["floor"]["interconnect_seconds"] == approx(1.5e-3)
    assert (found["floor"]["seconds"], found["floor"]["bottleneck"]) == (approx(8.2e-3 / 4), "memory")
    assert (found["memory"]["fits"], report["memory"]["fits"], report["warnings"]) == (True, False, [])


def test_a_narrow_middle_is_exchanged_instead(shared):
    # h is 20 kB. It is gathered for `down`, and h2 is reduced and gathered.
    found = shared(TWO_MLPS, devices=4, parallel="tensor", sizes={"H": 100})["parallel"]
    assert found["interconnect"]["bytes_per_device"] == 10e3 + 20e3


def test_partial_sums_are_added_before_they_travel(shared):
    program = (
        MLP.replace("output y", "temp y")
        + """
    weight other: bf16[D, H]
    temp y2: bf16[B, D]
    output z: bf16[B, D]
    for b < B, j < D, reduce k < H: y2[b, j] += a[b, k] * other[j, k]
    for b < B, j < D: z[b, j] = y[b, j] + SECOND
    """
    )
    traffic = [
        shared(program.replace("SECOND", second), devices=2, parallel="tensor")["parallel"]["interconnect"]
        for second in ("y2[b, j] * 2", "relu(y2[b, j])")
    ]
    assert [each["bytes_per_device"] for each in traffic] == [5e4, 1e5]


def test_schemes_combine_and_may_have_links_of_their_own(shared):
    # Each replica has a fifth of the activations.
    found = shared(TWO_MLPS, devices=20, parallel="tensor=4,data")["parallel"]
    assert found["schemes"] == {"data": 5, "tensor": 4}
    assert found["interconnect"]["bytes_per_device"] == 1.5e5 / 5
    assert found["floor"]["seconds"] == approx(2e-3 + 0.2e-3 / 20)
    # Each device has a quarter of the gradient.
    found = shared(TRAINING, parallel="tensor=4,data=5", interconnect="data=1 MB/s")["parallel"]
    assert found["floor"]["seconds"] == approx(0.5)


def test_a_link_slower_than_the_devices_own_is_an_upward_assumption(shared):
    report = shared(TRAINING, devices=2, parallel="data", interconnect="1 MB/s")
    assert report["parallel"]["floor"]["seconds"] == approx(2)
    assert [each["errs"] for each in report["assumptions"] if "--interconnect" in each["text"]] == ["upward"]


@pytest.mark.parametrize(("microbatches", "turns"), [(1, 2), (4, 5)])
def test_a_pipeline_fills_and_drains(shared, microbatches, turns):
    # Each of two stages has 0.4 s of arithmetic.
    slow = DEVICE.replace("1 TFLOP/s", "1 GFLOP/s")
    found = shared(TWO_MLPS, slow, devices=2, parallel="pipeline", microbatches=microbatches)["parallel"]
    assert found["floor"]["seconds"] == approx(0.4 / microbatches * turns)
    assert found["pipeline"] == {"microbatches": microbatches, "period_seconds": approx(0.4)}
    assert exchanges(found) == [("send", "m.py:3", 1e5, 5e4)]
    assert found["floor"]["interconnect_seconds"] == approx(1e-3)


def test_each_microbatch_reads_the_weights_that_do_not_stay_on_chip(shared):
    found = shared(TWO_MLPS, devices=2, parallel="pipeline", microbatches=4, on_chip="1 MB")["parallel"]
    assert found["pipeline"]["period_seconds"] == approx(4.1e-3 + 3 * 3e-3)
    assert found["floor"]["seconds"] == approx(5 * (3e-3 + 0.1e-3 / 4 / 2))
    # So one microbatch is best, and then a second device gains nothing.
    found = shared(TWO_MLPS, devices=2, parallel="pipeline")["parallel"]
    assert (found["pipeline"]["microbatches"], found["speedup"]) == (1, approx(1))


def test_microbatches_need_not_divide_the_batch(shared):
    # A stage has 404 ms of arithmetic, and reads its weights for 40 ms in each of M microbatches.
    slow = DEVICE.replace("1 TFLOP/s", "1 GFLOP/s").replace('"1 GB/s"', '"100 MB/s"')
    found = shared(TWO_MLPS, slow, devices=2, parallel="pipeline", sizes={"B": 101})["parallel"]
    assert (found["pipeline"]["microbatches"], found["floor"]["seconds"]) == (10, approx(0.404 / 10 * 11))


def test_a_pipeline_is_not_cut_in_a_tiny_head(shared):
    head = """
    weight narrow: bf16[2, D]
    weight last: bf16[2, 2]
    temp n: bf16[B, 2]
    output logits: bf16[B, 2]
    for b < B, j < 2, reduce k < D: n[b, j] += z[b, k] * narrow[j, k]
    for b < B, j < 2, reduce k < 2: logits[b, j] += n[b, k] * last[j, k]
    """
    found = shared(TWO_MLPS.replace("output z", "temp z") + head, devices=2, parallel="pipeline")["parallel"]
    assert exchanges(found) == [("send", "m.py:3", 1e5, 5e4)]


def test_tokens_may_stay_with_local_experts(shared):
    found = shared(EXPERTS, devices=2, parallel="expert")["parallel"]
    assert found["floor"]["interconnect_seconds"] == 0
    assert found["memory"]["weight_bytes"] == 4 * 20e3 + 1600
    # Both picks are local with a chance of 4/8 x 3/7. The others of a device's 500 tokens go and come back.
    assert found["routing"]["expected_bytes_per_device"] == approx(2 * 500 * 200 * (1 - 3 / 14))
    assert found["routing"]["expected"]["bottleneck"] == "interconnect"
    # With one expert on each device, every token visits another.
    assert (
        shared(EXPERTS, devices=8, parallel="expert")["parallel"]["interconnect"]["bytes_per_device"] == 2 * 125 * 200
    )


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        (MLP, {"devices": 2, "parallel": "expert"}, "no experts"),
        (EXPERTS, {"devices": 16, "parallel": "expert"}, "8 experts cannot be spread over 16"),
        (MLP, {"devices": 101, "parallel": "data"}, "a batch of 100 cannot be split into 101"),
        (MLP, {"devices": 2, "parallel": "pipeline", "microbatches": 101}, "a batch of 100"),
        (MLP, {"devices": 3, "parallel": "pipeline"}, "3 stages need a product each, and the forward pass has 2"),
        (MLP.replace("weight", "input"), {"devices": 2, "parallel": "tensor"}, "no product here has one"),
        (MLP, {"devices": 2}, "say how the 2 devices share the job"),
        (MLP, {"parallel": "data"}, "give --devices N"),
        (MLP, {"devices": 0, "parallel": "data"}, "--devices must be from 1"),
        (MLP, {"devices": 2**70, "parallel": "data"}, "whole numbers"),
        (MLP, {"devices": 2, "parallel": "tensr"}, "did you mean 'tensor'"),
        (MLP, {"devices": 6, "parallel": "tensor=4,data"}, "does not come to the 6"),
        (MLP, {"parallel": "tensor=0"}, "tensor=0 is not a whole number"),
        (MLP, {"parallel": "data=2,data=2"}, "names data twice"),
        (MLP, {"devices": 2, "parallel": "data", "microbatches": 2}, "needs --parallel pipeline"),
        (MLP, {"devices": 2, "parallel": "data", "interconnect": "50"}, "unit"),
        (MLP, {"interconnect": "50 GB/s"}, "need --devices"),
        (
            MLP,
            {"devices": 2, "parallel": "data", "device": DEVICE.split("[interconnect]")[0]},
            "states no interconnect",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_scheme_that_cannot_apply_says_why(shared, program, options, message):
    with pytest.raises(solbound.InputError, match=message):
        shared(program, **options)


def test_the_terminal_report_speaks_of_all_devices(run, write):
    target = write("m.loop", TWO_MLPS)
    done = run("analyze", target, "--hw", write("d.toml", DEVICE), "--devices", 4, "--parallel", "tensor")
    assert (done.returncode, done.stderr) == (0, "")
    assert "takes at least 2.05 ms on 4 x round (tensor parallel, memory-bound)" in " ".join(done.stdout.split())
    assert re.search(r"all-reduce +tensor +down +m\.py:3 +1 +100 kB +100 kB", done.stdout)


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    """Three layers of width 256, with one head of keys and values."""
    config = tmp_path_factory.mktemp("model") / "config.json"
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4, "num_key_value_heads": 1}
    config.write_text(json.dumps({"model_type": "llama", "dtype": "bfloat16", "num_hidden_layers": 3, **sizes}))
    return solbound.load(str(config), batch=2, prompt=256, generate=2)


def test_a_transformer_layer_needs_two_all_reduces(transformer, write):
    report = transformer.analyze(write("d.toml", DEVICE), devices=4, parallel="tensor", interconnect="1 kB/s")
    found = report.parallel
    assert found["generation"]["seconds_per_token"] == approx(3 * 2 * (2 * 256 * 2) / 1e3)
    assert found["generation"]["decode"]["bottleneck"] == "interconnect"
    assert [row["kind"] for row in found["collectives"][:2]] == ["all-reduce", "all-reduce"]
    assert "tokens/s (interconnect-bound)" in str(report)


def test_a_token_passes_every_stage_before_the_next_can_start(transformer, write):
    hw = write("d.toml", DEVICE)
    alone = transformer.analyze(hw).to_dict()["generation"]["seconds_per_token"]
    steps = {
        scheme: transformer.analyze(hw, devices=3, parallel=scheme).parallel["generation"]["seconds_per_token"]
        for scheme in ("tensor", "pipeline")
    }
    assert steps == {"tensor": approx(alone / 3), "pipeline": approx(alone, rel=0.02)}


def test_a_prompt_can_follow_itself_through_the_stages(transformer, write):
    # With memory this fast, each of the 512 tokens is a microbatch.
    hw = write("d.toml", DEVICE.replace("1 TFLOP/s", "1 GFLOP/s").replace('"1 GB/s"', '"1000 TB/s"'))
    alone = transformer.analyze(hw).to_dict()["generation"]["first_token_seconds"]
    for microbatches, used in [(None, 512), (8, 8)]:
        found = transformer.analyze(hw, devices=3, parallel="pipeline", microbatches=microbatches).parallel
        assert found["generation"]["first_token_seconds"] == approx(alone / 3 / used * (used + 2))
