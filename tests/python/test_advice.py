"""Advice on small programs, worked out by hand for a device that moves a byte and does 50 bf16 MACs a nanosecond."""

from pathlib import Path

import pytest

from solbound import InputError, Workload, _core, load
from solbound.advice import advise

ROOT = Path(__file__).parents[2]
DEVICE = """
version = 1
memory.bandwidth = "1 GB/s"
on_chip.l2 = "1 MB"
peak.matrix.bf16 = "100 GFLOP/s"
peak.matrix.tf32 = "50 GFLOP/s"
peak.matrix.fp32 = "10 GFLOP/s"
"""
CHAIN = """
input x: f32[1000]
temp a, b: f32[1000]
output y: f32[1000]
kernel double in "net.act" at "net.py:1" { for i < 1000: a[i] = x[i] * 2 }
kernel shift in "net.act.inner" at "net.py:2" { for i < 1000: b[i] = a[i] + 1 }
kernel clip in "net.act" at "net.py:3" { for i < 1000: y[i] = relu(b[i]) }
"""
# 20,000 bytes of weights, and for each row 400 bytes and 200 ns of arithmetic.
SMALL_LAYER = """
input x: bf16[10, 100]
weight w: bf16[100, 100]
output y: bf16[10, 100]
for b < 10, n < 100, reduce k < 100: y[b, n] += x[b, k] * w[k, n]
"""
# 2,000,000 bytes of weights, and for each row 4,000 bytes and 20,000 ns of arithmetic.
LARGE_LAYER = """
size {rows} = {count}
input x: {dtype}[{rows}, 1000]
weight w: {dtype}[1000, 1000]
output y: {dtype}[{rows}, 1000]
for b < {rows}, n < 1000, reduce k < 1000: y[b, n] += x[b, k] * w[k, n]
"""


def large_layer(count, rows="M", dtype="bf16"):
    return LARGE_LAYER.format(rows=rows, count=count, dtype=dtype)


@pytest.fixture
def advice(write):
    def advise_on(program, device="", **options):
        target, hw = write("model.loop", program), write("round.toml", DEVICE + device)
        return advise(target, hw=hw, **{"launch": 0, "least": 0, "on_chip": "100 MB"} | options)

    return advise_on


def items(found, kind):
    return [each for each in found.opportunities if kind in (each["kind"], each["option"])]


def times(found, kind):
    """Before and after, in nanoseconds."""
    return [(round(1e9 * each["before_seconds"]), round(1e9 * each["after_seconds"])) for each in items(found, kind)]


def exact_kinds(found):
    return [each["kind"] for each in found.opportunities if each["alters"] != "results"]


def test_a_pointwise_chain_moves_only_its_ends(advice):
    found = advice(CHAIN)
    (item,) = items(found, "pointwise_chain")
    assert times(found, "pointwise_chain") == [(3 * 8000, 8000)]
    assert (item["bound"], item["alters"], item["saved_share"]) == ("unfused", "kernels", pytest.approx(2 / 3))
    assert (item["sources"], item["modules"]) == (["net.py:1", "net.py:2", "net.py:3"], ["net.act"])
    assert found.stop_tuning is None


@pytest.mark.parametrize("launch", [0, "10us", "1ms"])
def test_a_saving_is_the_change_in_the_time_that_it_is_a_share_of(advice, launch):
    """The kernels take 8 us each, and then a product 44 us."""
    program = (
        CHAIN.replace("output y", "temp y")
        + """
        weight w: f32[1000, 10]  output z: f32[10]
        for n < 10, reduce k < 1000: z[n] += y[k] * w[k, n]
    """
    )
    before, after = (advice(program, launch=launch, **each).to_dict() for each in ({}, {"dtype": "bf16"}))
    (item,) = (each for each in before["opportunities"] if each["option"] == "--dtype bf16")
    assert item["saved_seconds"] == pytest.approx(before["seconds"] - after["seconds"], abs=1e-12)
    assert item["saved_share"] == pytest.approx(1 - after["seconds"] / before["seconds"], abs=1e-9)
    assert (item["saved_seconds"] == 0) == (launch == "1ms")


def test_a_larger_batch_shares_the_launches(advice):
    (item,) = items(advice(large_layer(1, rows="B"), launch="10ms"), "batch")
    assert item["saved_seconds"] == pytest.approx(0.01 * (1 - 1 / int(item["option"].removeprefix("--size B="))))


@pytest.mark.parametrize(
    ("weights", "making", "kinds"),
    [
        ("u, v: bf16[100, 100]", "for i < 100, j < 100: w[i, j] = u[i, j] * v[i, j]", ["precompute"]),
        ("u: bf16[100, 100]", "for i < 100, j < 100: w[i, j] = exp(u[i, j])", ["precompute"]),
        ("u: i8[100, 100]", "for i < 100, j < 100: w[i, j] = exp(u[i, j])", []),
    ],
)
def test_work_on_weights_alone_is_not_called_dead(advice, weights, making, kinds):
    found = advice(f"""
        input x: bf16[10, 100]  weight {weights}  temp w, unused: bf16[100, 100]  output y: bf16[10, 100]
        kernel make {{ {making} }}
        kernel waste {{ for i < 100, j < 100: unused[i, j] = tanh(u[i, j]) }}
        for b < 10, n < 100, reduce k < 100: y[b, n] += x[b, k] * w[k, n]
    """)
    assert [each["kernels"] for each in items(found, "dead_work")] == [["waste"]]
    assert [each["kind"] for each in found.opportunities if each["kernels"] == ["make"] and not each["option"]] == kinds


def test_a_value_that_is_returned_is_still_written(advice):
    assert times(advice(CHAIN + "return a"), "pointwise_chain") == [(3 * 8000, 12_000)]


def test_equal_layers_are_one_epilogue_with_a_count(advice):
    layer = """
    weight w{k}: bf16[100, 100]
    temp h{k}, x{next}: bf16[10, 100]
    for b < 10, n < 100, reduce k < 100: h{k}[b, n] += x{k}[b, k] * w{k}[k, n]
    for b < 10, n < 100: x{next}[b, n] = relu(h{k}[b, n])
    """
    found = advice("input x0: bf16[10, 100]" + "".join(layer.format(k=k, next=k + 1) for k in range(3)) + "return x3")
    assert times(found, "epilogue") == [(3 * (24_000 + 4000), 3 * 24_000)]
    assert items(found, "epilogue")[0]["count"] == 3


@pytest.mark.parametrize(("role", "named"), [("input", True), ("weight", False)])
def test_attention_is_a_softmax_between_products_of_activations(advice, role, named):
    found = advice(f"""
        input q: bf16[100, 10]
        {role} k, v: bf16[100, 10]
        temp s, e, p: bf16[100, 100]
        temp total: bf16[100]
        output y: bf16[100, 10]
        for i < 100, j < 100, reduce d < 10: s[i, j] += q[i, d] * k[j, d]
        kernel softmax {{
          for i < 100, j < 100: e[i, j] = exp(s[i, j])
          for i < 100, reduce j < 100: total[i] += e[i, j]
          for i < 100, j < 100: p[i, j] = e[i, j] / total[i]
        }}
        for i < 100, d < 10, reduce j < 100: y[i, d] += p[i, j] * v[j, d]
    """)
    assert times(found, "attention") == [(24_000 + 40_000 + 24_000, 4 * 2000)] * named


def test_a_group_does_not_reach_around_another_kernel(advice):
    found = advice("""
        input x: bf16[10, 100]
        weight w: bf16[100, 100]
        temp a, m: bf16[10, 100]
        output y: bf16[10, 100]
        kernel scale { for b < 10, n < 100: a[b, n] = relu(x[b, n]) }
        kernel product { for b < 10, n < 100, reduce k < 100: m[b, n] += a[b, k] * w[k, n] }
        kernel add { for b < 10, n < 100: y[b, n] = m[b, n] + a[b, n] }
    """)
    assert [each["kernels"] for each in items(found, "epilogue")] == [["product", "add"]]
    assert times(found, "epilogue") == [(24_000 + 6000, 24_000)]
    assert not items(found, "pointwise_chain")


def test_a_kernel_is_not_moved_past_an_update_of_what_it_reads(advice):
    found = advice("""
        input x: bf16[10, 10]
        state s: bf16[10, 10]
        update next of s
        temp a: bf16[10, 10]
        output y: bf16[10, 10]
        for i < 10, j < 10: a[i, j] = s[i, j] * 2
        for i < 10, j < 10, reduce k < 10: next[i, j] += x[i, k] * x[k, j]
        for i < 10, j < 10: y[i, j] = relu(a[i, j])
    """)
    assert not items(found, "pointwise_chain")


def test_a_table_is_not_fused_with_a_gather_from_it(advice):
    found = advice("""
        input x: f32[1000]
        input ids: i32[1000]
        temp table: f32[1000]
        output y: f32[1000]
        for i < 1000: table[i] = exp(x[i])
        for i < 1000: y[i] = table[ids[i]]
    """)
    assert exact_kinds(found) == []


@pytest.mark.parametrize(("on_chip", "again"), [("100 MB", 0), ("1 MB", 3_000_000)])
def test_a_fused_norm_reads_again_what_does_not_fit(advice, on_chip, again):
    program = """
        input x: f32[1000000]
        temp total: f32[1]
        output y: f32[1000000]
        for j < 1, reduce i < 1000000: total[j] += x[i]
        for i < 1000000: y[i] = x[i] / total[0]
    """
    ((before, after),) = times(advice(program, on_chip=on_chip), "norm_chain")
    assert (before, after) == (12_000_008, pytest.approx(8_000_000 + again, abs=16))


def test_a_transposed_copy_goes_into_its_reader(advice):
    found = advice("""
        input x: bf16[10, 100]
        input w: bf16[100, 100]
        temp t: bf16[100, 100]
        output y: bf16[10, 100]
        for i < 100, j < 100: t[i, j] = w[j, i]
        for b < 10, n < 100, reduce k < 100: y[b, n] += x[b, k] * t[k, n]
    """)
    assert times(found, "layout_copy") == [(40_000 + 24_000, 24_000)]


def test_a_copy_of_a_product_is_advised_on_once(advice):
    found = advice(
        SMALL_LAYER.replace("output", "temp") + "output t: bf16[100, 10] for n < 100, b < 10: t[n, b] = y[b, n]"
    )
    assert (times(found, "layout_copy"), times(found, "epilogue")) == ([(24_000 + 4000, 24_000)], [])


def test_a_chain_says_which_phase_it_is_in(advice):
    for phase, words in [("backward", "in the backward pass"), ("optimizer", "the optimiser's step")]:
        (item,) = items(advice(CHAIN.replace('" {', f'" during {phase} {{')), "pointwise_chain")
        assert words in item["change"]


def test_dead_repeated_and_copied_work_is_removed(advice):
    found = advice("""
        input x: f32[1000]
        temp a, again, copy: f32[1000]
        temp unused: f64[1000]
        output y: f32[1000]
        kernel first { for i < 1000: a[i] = exp(x[i]) }
        kernel second { for i < 1000: again[i] = exp(x[i]) }
        kernel clone { for i < 1000: copy[i] = a[i] }
        kernel idle { for i < 1000: unused[i] = sin(x[i]) }
        kernel add { for i < 1000: y[i] = copy[i] + again[i] }
    """)
    for kind, kernel, before in [("repeated_work", "second", 8000), ("layout_copy", "clone", 8000)]:
        assert (times(found, kind), items(found, kind)[0]["kernels"]) == ([(before, 0)], [kernel])
    assert times(found, "dead_work") == [(12_000, 0)]


def test_rows_that_nothing_uses_are_not_computed(advice):
    program = large_layer(1000).replace("output", "temp") + "return for n < 1000: y[999, n]"
    assert times(advice(program), "dead_work") == [(1000 * 20_000, 2_000_000 + 4000)]


@pytest.mark.parametrize(
    "statements",
    [
        """temp p: bf16[10, 10, 10]
        for i < 10, j < 10, k < 10: p[i, j, k] = x[i, k] * x[k, j]
        for i < 10, j < 10, reduce k < 10: y[i, j] += p[i, j, k]""",
        "for i < 10, j < 10: y[i, j] = x[i, j]",
    ],
)
def test_a_product_for_a_sum_and_a_copy_for_the_caller_are_needed(advice, statements):
    found = advice(f"input x: bf16[10, 10] output y: bf16[10, 10] {statements}")
    assert not {"dead_work", "repeated_work", "layout_copy"} & set(exact_kinds(found))


def test_short_kernels_wait_for_their_launches(advice):
    assert times(advice(CHAIN, launch="20us"), "graph_capture") == [(3 * 20_000, 3 * 8000)]
    assert "faster kernels save nothing" in " ".join(advice(CHAIN, launch="20us").to_dict()["notes"])
    assert not items(advice(CHAIN, launch="8us"), "graph_capture")
    assert not items(advice(SMALL_LAYER, launch="1ms"), "graph_capture")


def test_the_host_runs_ahead_during_a_long_kernel(advice):
    assert not items(
        advice(large_layer(1).replace(" x", " u").replace(" y", " v") + CHAIN, launch="20us"), "graph_capture"
    )


def test_a_loop_launches_at_each_step(advice):
    program = """
        input x: f32[100, 10]
        output y: f32[100, 10]
        loop t < 100 { kernel step { for i < 10: y[t, i] = exp(x[t, i]) } }
    """
    assert times(advice(program, launch="1us"), "graph_capture") == [(100 * 1000, 100 * 80)]


def test_narrower_weights_cut_traffic(advice):
    found = advice(SMALL_LAYER)
    assert times(found, "--weights int8") == [(24_000, 4000 + 10_000 + 2 * 100)]
    assert {each["alters"] for each in found.opportunities if each["kind"] != "batch"} == {"results"}
    assert not items(found, "--dtype bf16")
    assert not items(advice(large_layer(1000)), "--weights int8")


def test_a_type_for_arithmetic_needs_units(advice):
    assert not items(advice(large_layer(1000)), "--dtype fp8")
    assert times(advice(large_layer(1000), 'peak.matrix.fp8 = "200 GFLOP/s"'), "--dtype fp8") == [(20e6, 10e6)]
    found = advice(large_layer(1000, dtype="f32"), fp32="ieee")
    assert (times(found, "--fp32 tf32"), times(found, "--dtype bf16")) == ([(200e6, 40e6)], [(200e6, 20e6)])


def test_pruning_and_sparsity(advice):
    assert times(advice(SMALL_LAYER, prune="40%"), "pruning") == [(24_000, 0.6 * 22_000 + 2000)]
    assert not items(advice(large_layer(1000)), "sparsity")
    assert times(advice(large_layer(1000), "sparsity.speedup = 2"), "sparsity") == [(20e6, 10e6)]
    assert not items(advice(CHAIN, "sparsity.speedup = 2"), "sparsity") + items(advice(CHAIN), "pruning")


@pytest.mark.parametrize(("rows", "option"), [("B", "--size B=126"), ("M", None)])
def test_the_batch_that_reaches_the_ridge(advice, rows, option):
    # 20,000 b >= 2,000,000 + 4,000 b from 125 rows on.
    found = advice(large_layer(2, rows))
    (item,) = items(found, "batch")
    assert (item["change"], item["option"]) == (
        "For throughput, run 63 times the batch at once, which reaches the ridge",
        option,
    )
    assert times(found, "batch") == [(2_008_000, 2 * 20_000)]
    assert not items(advice(large_layer(126, rows)), "batch")


def test_the_batch_fits_in_memory(advice):
    (item,) = items(advice(large_layer(1), 'memory.capacity = "2.04 MB"'), "batch")
    assert item["change"] == "For throughput, run 10 times the batch at once, the most that fits in memory"


def test_no_batch_reaches_the_ridge_if_each_item_brings_more_traffic_than_work(advice):
    for program, count, reason in [(SMALL_LAYER, 1, "each item's own traffic"), (CHAIN, 0, "few weights or none")]:
        found = advice(program)
        assert len(items(found, "batch")) == count
        assert any("No batch reaches the ridge" in note and reason in note for note in found.to_dict()["notes"])


def test_the_cheaper_order_of_two_contractions(advice):
    found = advice("""
        input a, b: bf16[1000, 1000]
        input v: bf16[1000, 2]
        temp ab: bf16[1000, 1000]
        output y: bf16[1000, 2]
        for i < 1000, j < 1000, reduce k < 1000: ab[i, j] += a[i, k] * b[k, j]
        for i < 1000, c < 2, reduce j < 1000: y[i, c] += ab[i, j] * v[j, c]
    """)
    assert times(found, "contraction_order") == [(20e6 + 2_008_000, 2 * 2_008_000)]
    assert items(found, "contraction_order")[0]["cache_aware_saved_seconds"] == pytest.approx(20.04e-3 - 4.008e-3)


def test_a_sum_of_the_outputs_moves_onto_the_weights(advice):
    program = SMALL_LAYER.replace("output", "temp") + "output z: bf16[10] for b < 10, reduce n < 100: z[b] += y[b, n]"
    assert times(advice(program), "moved_sum") == [(24_000 + 2020, 2000 + 200 + 20)]


def test_a_gain_folds_into_the_weights(advice):
    scaled = "weight g: bf16[100] output z: bf16[10, 100] for b < 10, n < 100: z[b, n] = y[b, n] * g[n]"
    found = advice(SMALL_LAYER.replace("output", "temp") + scaled)
    assert times(found, "folded_weights") == [(24_000 + 4200, 24_000)]
    assert items(found, "folded_weights")[0]["cache_aware_saved_seconds"] == pytest.approx(200e-9)


def test_one_product_at_its_limit_gets_no_exact_advice(advice):
    found = advice(large_layer(1000), launch="5us")
    assert exact_kinds(found) == []
    assert str(found).startswith("Stop tuning")
    assert advice(large_layer(1000), measured="21ms").stop_tuning == "the measured time is within 10% of cache_aware"
    assert advice(large_layer(1000), measured="21ms", near="1%").stop_tuning is None


def test_an_opaque_operator_is_no_reason_to_stop(advice):
    program = 'input x: f32[1000] output y: f32[1000] call opaque "mine"(x) -> (y)'
    assert advice(program).stop_tuning is None
    assert advice(program, measured="8.1us").stop_tuning is not None


def test_a_measured_time_caps_the_savings(advice):
    found = advice(CHAIN, measured="10us", launch="20us")
    assert exact_kinds(found) == ["pointwise_chain"]
    assert items(found, "pointwise_chain")[0]["saved_seconds"] == pytest.approx(10e-6 - 8e-6)
    assert (items(found, "--dtype bf16")[0]["bound"], times(found, "--dtype bf16")) == ("cache_aware", [(8000, 4000)])


def test_a_trace_ranks_by_measured_time(write):
    model = write(
        "block.loop",
        """
        input x: f32[256, 512]
        weight w: f32[512, 2048]
        weight bias: f32[2048]
        temp sums, h: f32[256, 2048]
        output y: f32[256, 2048]
        kernel linear {
          for b < 256, n < 2048, reduce k < 512: sums[b, n] += x[b, k] * w[k, n]
          for b < 256, n < 2048: h[b, n] = sums[b, n] + bias[n]
        }
        kernel gelu { for b < 256, n < 2048: y[b, n] = 0.5 * h[b, n] * (1 + erf(h[b, n] * 0.7071)) }
        """,
    )
    found = advise(model, hw=ROOT / "examples" / "cpu.toml", trace=ROOT / "examples" / "mlp_trace.json.gz", least=0)
    # The trace's loader sleeps for 50 ms.
    assert (found.opportunities[0]["kind"], round(found.opportunities[0]["saved_seconds"], 2)) == ("input", 0.05)
    (item,) = items(found, "epilogue")
    taken = sum(
        each["measured_seconds"]
        for each in items(found, "slow_kernel")
        if "[256, 512], f32[512" in each["kernels"][0] or "gelu" in each["kernels"][0]
    )
    assert item["measured_seconds"] == pytest.approx(taken)
    assert item["saved_seconds"] == pytest.approx(taken * (1 - item["after_seconds"] / item["before_seconds"]))


def test_a_generation_is_advised_by_pass_and_summed_over_its_steps(write, monkeypatch):
    def chain(size):
        return load(write("chain.loop", CHAIN.replace("1000", str(size))))._core.first_pass

    decode = [_core.Phase(chain(10), chain(30), 3), _core.Phase(chain(40), chain(40), 1)]
    monkeypatch.setattr("solbound.advice.load", lambda *_, **__: request)
    request, hw = Workload(_core.Workload(_core.Request(1, 1000), chain(1000), decode)), write("round.toml", DEVICE)
    found = advise("chain", hw=hw, launch=0)
    assert times(found, "pointwise_chain") == [(24 * 1000, 8 * 1000), (24 * 100, 8 * 100)]
    assert [(each["pass"], each["count"]) for each in items(found, "pointwise_chain")] == [
        ("prefill", 1),
        ("decode", 1),
    ]
    assert times(found, "--dtype bf16") == [(24 * 1100, 12 * 1100)]
    with pytest.raises(InputError, match="whole request"):
        advise("chain", hw=hw, trace=ROOT / "examples" / "mlp_trace.json.gz")


def test_a_narrower_cache(advice):
    found = advice("""
        input new: bf16[100]
        state cache: bf16[1000, 100]
        update grown of cache
        output y: bf16[100]
        for d < 100: grown[999, d] = new[d]
        for d < 100, reduce j < 1000: y[d] += grown[j, d]
    """)
    assert times(found, "--kv-dtype fp8") == [(400 + 200_200, 300 + 100_200)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--measured", "1ns"], "impossible on t4"),
        (["--measured", "3"], "--measured: '3' needs a unit"),
        (["--prune", "25"], "--prune: '25' is not a percentage"),
        (["--prune", "100%"], "--prune takes"),
        (["--near", "200%"], "--near takes"),
        (["--step", "2"], "--step needs --trace"),
        (["--trace", "run.json", "--measured", "1ms"], "its own times"),
    ],
)
def test_bad_options_are_named(run, options, message):
    done = run("advise", ROOT / "examples" / "attention.loop", "--hw", "t4", *options)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_the_command_and_its_page(run, write):
    target = write("chain.loop", CHAIN.replace("net.py:1", "\x1b[2J.py:1"))
    arguments = ("advise", target, "--hw", write("round.toml", DEVICE), "--launch", "0")
    shown = run(*arguments).stdout
    assert "could save 16 us of 24 us" in " ".join(shown.split())
    assert "net.py:2,3" in shown
    assert "\x1b" not in shown
    assert max(map(len, shown.splitlines())) <= 120
