import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

import solbound
from solbound import _core
from solbound.errors import InputError
from solbound.hardware import Device
from solbound.planning import compare, grid, provision, sweep, sweep_hardware
from solbound.workload import Workload

BOUNDS = ("unfused", "fused", "cache_aware", "hard_floor")
RESOURCES = ("flops_per_second", "vector_ops_per_second", "bytes_per_second")
FORMATS = ("int4", "fp4", "fp6", "int8", "fp8", "fp16", "bf16", "tf32", "fp32", "fp64")
ATTENTION = str(Path(__file__).parents[2] / "examples" / "attention.loop")
LINEAR = """
version 1
size B = 1, N = 1000
input x: bf16[B, N]
weight w: bf16[N, N]
output y: bf16[B, N]
kernel linear { for b < B, n < N, reduce k < N: y[b, n] += x[b, k] * w[k, n] }
"""
# A compute-bound product, a memory-bound one of another type that must wait for it, and vector work.
MIXED = """
version 1
input x: bf16[2048, 2048]
weight u: bf16[2048, 2048]
weight w: f32[2048, 8192]
temp h: bf16[2048, 2048]
temp m: f32[2048]
output y: f32[8192]
kernel wide { for i < 2048, n < 2048, reduce k < 2048: h[i, n] += x[i, k] * u[k, n] }
kernel pool { for n < 2048, reduce i < 2048: m[n] max= tanh(h[i, n]) }
kernel head { for n < 8192, reduce k < 2048: y[n] += m[k] * w[k, n] }
"""
MOSTLY_VECTOR = """
version 1
input x: f32[4096, 2]
weight w: f32[2, 512]
temp h: f32[4096, 512]
output y: f32[4096, 512]
kernel linear { for i < 4096, n < 512, reduce k < 2: h[i, n] += x[i, k] * w[k, n] }
kernel curve { for i < 4096, n < 512: y[i, n] = tanh(exp(tanh(exp(tanh(exp(h[i, n])))))) }
"""
ELEMENTWISE = """
version 1
input x: f32[1000000]
output y: f32[1000000]
kernel grow { for i < 1000000: y[i] = exp(x[i]) }
"""
CHIP = """
power = "100 W"
memory = { bandwidth = "1 TB/s", capacity = "1 GB" }
peak.matrix.bf16 = "100 TFLOP/s"
on_chip.l2 = "1 MB"
"""
# LINEAR as it stands.
FLOPS, BYTES = 2e6, 2_004_000


@pytest.fixture
def linear(write):
    return write("linear.loop", LINEAR)


@pytest.fixture
def chip(write):
    return write("chip.toml", CHIP)


@pytest.fixture
def generation(linear):
    """Its 300 decode steps grow from memory-bound to compute-bound on CHIP."""
    prefill, first, last = (solbound.load(linear, sizes={"B": rows})._core.first_pass for rows in (4096, 1, 300))
    return Workload(_core.Workload(_core.Request(2, 4096), prefill, [_core.Phase(first, last, 300)]))


def built_to(required):
    """What needs no resource gets plenty of it."""
    matrix, vector, bandwidth = (required[each] for each in RESOURCES)
    peaks = {"matrix": dict.fromkeys(FORMATS, f"{matrix or 1e30} FLOP/s")}
    if vector:
        peaks["vector"] = dict.fromkeys(FORMATS, f"{vector} FLOP/s")
    device = Device({"memory": {"bandwidth": f"{bandwidth or 1e30} B/s"}, "peak": peaks})
    return device.with_on_chip(required["on_chip_bytes"])


def check_round_trip(workload, tight=RESOURCES):
    plan = provision(workload, target="2ms", efficiency="50%", on_chip="256 KiB", hw="t4").to_dict()
    for bound in BOUNDS:
        required = plan["required"][bound]
        assert getattr(workload.analyze(built_to(required)), bound).seconds <= 1e-3
        for resource in (each for each in tight if required[each]):
            assert required[resource] >= required["alone"][resource]
            smaller = built_to(required | {resource: 0.99 * required[resource]})
            assert getattr(workload.analyze(smaller), bound).seconds > 1e-3, (bound, resource)
    return plan


def test_a_linear_layer_needs_its_work_and_bytes_over_the_target(run, linear):
    done = run("provision", linear, "--target", "500Hz", "--on-chip", "1MB", "--json")
    required = json.loads(done.stdout)["required"]
    assert required["fused"]["flops_per_second"] == pytest.approx(FLOPS * 500)
    assert required["fused"]["bytes_per_second"] == pytest.approx(BYTES * 500)
    assert required["fused"]["vector_ops_per_second"] == 0
    assert required["fused"]["memory_bytes"] == BYTES
    assert required["hard_floor"]["bytes_per_second"] == pytest.approx((2_002_000 - 1e6) * 500)


@pytest.mark.parametrize("program", [LINEAR, MIXED, ELEMENTWISE], ids=["linear", "mixed", "elementwise"])
def test_a_device_built_to_the_answer_just_meets_the_target(write, program):
    check_round_trip(solbound.load(write("model.loop", program)))


def test_attention_and_generation_round_trip(generation):
    check_round_trip(solbound.load(ATTENTION, sizes={"H": 2, "S": 2048}))
    fused = check_round_trip(generation)["required"]["fused"]
    assert fused["flops_per_second"] > 1.01 * fused["alone"]["flops_per_second"]


def test_a_faster_vector_unit_takes_the_contractions_too(write):
    plan = check_round_trip(solbound.load(write("model.loop", MOSTLY_VECTOR)), tight=RESOURCES[1:])
    assert plan["required"]["fused"]["vector_ops_per_second"] == pytest.approx((6 + 4) * 4096 * 512 / 1e-3, rel=2e-3)


def test_capacity_is_traded_for_bandwidth(linear):
    workload = solbound.load(linear, sizes={"B": 4096, "N": 4096})
    trade = provision(workload, target="1ms", hw="t4").to_dict()["trade"]
    cold = [point["cache_aware_bytes_per_second"] for point in trade]
    assert cold == sorted(cold, reverse=True)
    assert cold[0] > 2 * cold[-1] == pytest.approx(2 * 3 * 2 * 4096**2 / 1e-3)
    assert trade[-1]["hard_floor_bytes_per_second"] == 0
    for point, bandwidth in zip(trade, cold, strict=True):
        device = built_to(dict.fromkeys(RESOURCES, 0) | point | {"bytes_per_second": bandwidth})
        assert workload.analyze(device).cache_aware.seconds == pytest.approx(1e-3)


@pytest.mark.parametrize(
    ("device", "options", "reasons", "factor", "proven", "verdict"),
    [
        (CHIP, {"target": "3us"}, [], 1.002 / 3, False, "not ruled out"),
        (CHIP, {"target": "1.5us"}, [], 1.002 / 1.5, False, "not ruled out, but it takes a warm chip"),
        (CHIP, {"target": "0.5us"}, ["bandwidth"], 2.004, True, "ruled out by bandwidth (2x)"),
        (CHIP, {"target": "3us", "efficiency": "50%"}, [], 2.004 / 1.5, False, "it takes 66.8% of the speed of light"),
        (CHIP, {"target": "1us", "sizes": {"B": 1000}}, ["compute"], 20, True, "ruled out by compute (20x)"),
        (CHIP.replace("1 GB", "1 MB"), {"target": "1s"}, ["capacity"], 1.002e-6, True, "ruled out by capacity (2x)"),
        (CHIP.replace("on_chip", "#"), {"target": "1us"}, [], 0.02, False, "it takes a warm chip"),
    ],
)
def test_what_rules_a_device_out(write, linear, device, options, reasons, factor, proven, verdict):
    plan = provision(linear, hw=write("chip.toml", device), **options)
    (row,) = plan.to_dict()["devices"]
    assert (row["ruled_out"], row["ruled_out_by"], row["proven"]) == (bool(reasons), reasons, proven)
    assert row["factor"] == pytest.approx(factor)
    assert verdict in str(plan)
    assert "will meet" not in str(plan)


def test_a_target_that_no_device_meets_is_named(run, linear):
    done = run("provision", linear, "--target", "1ns", "--size", "B=4096")
    assert done.returncode == 0
    assert "No device here could meet 1 ns. The nearest is" in done.stdout


def test_a_language_model_is_timed_by_answer_token_or_first_token(generation):
    def flops(per):
        plan = provision(generation, target="1s", hw="t4", per=per).to_dict()
        return plan["required"]["fused"]["alone"]["flops_per_second"] / FLOPS

    assert [flops(None), flops("token"), flops("first-token")] == pytest.approx([4096 + 300 * 150.5, 150.5, 4096])
    (row,) = compare(generation, hw="t4", per="token").to_dict()["devices"]
    assert row["per_second"] == pytest.approx(2 / row["seconds"])


def test_opaque_operators_are_warned_about(write):
    program = 'version 1\ninput x: f32[8]\noutput y: f32[8]\nkernel k { call opaque "mystery"(x) -> (y) }\n'
    path = write("opaque.loop", program)
    for plan in (provision(path, target="1ms"), compare(path), sweep(path, hw="t4", vary={"peak": "1x,2x"})):
        assert "mystery" in plan.warnings[0]
        assert "leaving out 1 opaque operator" in " ".join(str(plan).split())


def test_devices_are_compared_per_watt_and_per_dollar(run, write, linear, chip):
    small = write("small.toml", CHIP.replace("1 GB", "1 MB").replace("1 TB/s", "9 TB/s"))
    bare = write("bare.toml", 'memory.bandwidth = { value = "2 TB/s", weak = true }\npeak.matrix.bf16 = "1 PFLOP/s"')
    done = run("compare", linear, "--hw", f"{small},{chip},{bare}", "--price", "chip=$2.50/h", "--json")
    first, second, third = json.loads(done.stdout)["devices"]
    assert [each["name"] for each in (first, second, third)] == ["bare", "chip", "small"]
    assert [first[key] for key in ("fits", "per_second_per_watt", "per_dollar")] == [None] * 3
    assert first["weak"] == ["memory.bandwidth"]
    rate = 1e12 / BYTES
    assert [second[key] for key in ("per_second", "per_second_per_watt", "per_dollar")] == pytest.approx(
        [rate, rate / 100, rate * 3600 / 2.5]
    )
    assert (third["fits"], third["per_second"]) == (False, None)
    bought = compare(linear, hw=[chip, bare], prices={"chip": "30,000"})
    assert bought.to_dict()["devices"][1]["per_dollar"] == pytest.approx(rate / 30000)
    assert "bare*" in str(bought)


def test_every_device_has_the_bounds_of_an_analysis(write):
    workload = solbound.load(write("model.loop", MIXED))
    rows = compare(workload).to_dict()["devices"]
    assert len(rows) == len(solbound.list_devices())
    for row in rows:
        report = workload.analyze(row["name"])
        assert row["bound_seconds"] == {bound: getattr(report, bound).seconds for bound in BOUNDS}


@pytest.mark.parametrize(
    ("text", "kind", "price"),
    [
        ("device,price\nH100 SXM,2.50/h\nt4,0.35/h\n", "hourly", 2.5),
        ("\ufeffOur prices;\r\n\r\nGPU;Cost per hour\r\nh100-sxm;2,50\r\nl4;\r\n;\r\n", "hourly", 2.5),
        ('vendor,name,price (USD)\nA,h100-sxm,"$30,000.00"\n', "purchase", 30000),
        ("device\tprice\nh100-sxm\t30.000,50\n", "purchase", 30000.5),
    ],
)
def test_price_files_are_read_as_saved(write, linear, text, kind, price):
    plan = compare(linear, hw="h100-sxm,l4", price_file=write("prices.csv", text)).to_dict()
    assert (plan["prices"], [row["price"] for row in plan["devices"]]) == (kind, [price, None])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t4,1\n", "needs a header"),
        ("device,price\nt4,2,50\n", "line 2: it has more cells"),
        ('device,$/h\nt4,"1,250"\n', "decimals or thousands"),
        ("device,price per month\nt4,200\n", "neither dollars an hour"),
        ("device,price\nt4,1\nT4,2\n", "two different prices"),
    ],
)
def test_a_doubtful_price_file_is_refused(write, linear, text, message):
    with pytest.raises(InputError, match=message):
        compare(linear, hw="t4", price_file=write("prices.csv", text))


def test_names_stay_text_in_csv(run, write, linear):
    done = run("compare", linear, "--hw", write("odd.toml", 'name = "=1+1"\ntitle = "@a,b"' + CHIP), "--csv", "-")
    (row,) = csv.DictReader(io.StringIO(done.stdout))
    assert (row["name"], row["title"], row["price_dollars"], row["fits"]) == ("'=1+1", "'@a,b", "", "true")


def test_the_batch_of_the_ridge_is_located(run, linear, chip, tmp_path):
    # 2e6 B / 100e12 > (2e6 + 4000 B) / 1e12 from B = 126 on.
    options = ("sweep", linear, "--hw", chip, "--vary", "B=1..1024:x4", "--bound", "fused")
    assert "from memory-bound to compute-bound at size.B = 126" in " ".join(run(*options).stdout.split())
    assert "between size.B = 64 and 256" in " ".join(run(*options, "--no-locate").stdout.split())
    run(*options, "--csv", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["size.B"] for row in rows] == ["1", "4", "16", "64", "256", "1024"]
    assert float(rows[0]["seconds"]) == pytest.approx(BYTES / 1e12)


def test_the_bandwidth_of_the_ridge_is_located(linear, chip):
    plan = sweep(linear, hw=chip, vary={"bandwidth": "50TB/s..150TB/s:50TB/s", "peak": "1x,2x"}, bound="fused")
    assert len(plan.to_dict()["points"]) == 6
    flip = plan.to_dict()["flips"][0]
    assert (flip["axis"], flip["at"], flip["to"]) == ("memory.bandwidth", {"peak": 1}, "compute")
    assert flip["first"] == pytest.approx(BYTES / FLOPS * 100e12, rel=1e-8)


def test_a_grid_agrees_with_analyses_from_one_load(monkeypatch, linear):
    loads = []
    monkeypatch.setattr(grid, "load", lambda *given, **named: loads.append(given) or solbound.load(*given, **named))
    vary = {"B": [1, 512], "dtype": "fp8,fp32", "weights": "int4,bf16", "on_chip": "64KiB,8MiB"}
    points = sweep(linear, hw="h100-sxm", vary=vary, sizes={"N": 2048}).to_dict()["points"]
    assert (len(points), len(loads)) == (16, 1)
    for point in points:
        at = dict(point["at"])
        report = solbound.analyze(linear, hw="h100-sxm", sizes={"N": 2048, "B": at.pop("size.B")}, **at)
        assert point["bound_seconds"] == {bound: getattr(report, bound).seconds for bound in BOUNDS}


PYTHON_TARGETS = """
import torch

batch, width = 1, 1000
shape = (batch, width)

class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(width, width, bias=False, dtype=torch.bfloat16)

def get_inputs():
    return [torch.empty(shape, dtype=torch.bfloat16)]

def layer(rows=1):
    return Model(), torch.empty(rows, width, dtype=torch.bfloat16)
"""


@pytest.mark.parametrize(("entry", "size"), [("", "batch"), (":layer", "rows")])
def test_the_sizes_of_python_code_are_its_named_numbers(write, chip, linear, entry, size):
    target = write("model.py", PYTHON_TARGETS) + entry
    found, expected = (
        sweep(model, hw=chip, vary={name: "1,256"}).to_dict() for model, name in [(target, size), (linear, "B")]
    )
    assert [each["seconds"] for each in found["points"]] == [each["seconds"] for each in expected["points"]]
    assert found["flips"][0]["first"] == expected["flips"][0]["first"]
    with pytest.raises(InputError, match=r"no size 'depth'.*It has: batch, width"):
        sweep(target, hw=chip, vary={"depth": "1,2"})


def test_a_missing_unit_for_a_type_is_shown(linear):
    assert "t4 lists no unit for bf16 contractions" in str(compare(linear, hw="t4,l4"))


def test_a_figure_that_changes_nothing_is_warned_about(linear):
    assert "does not change with clock.rated" in sweep(linear, hw="h200", vary={"clock.rated": "1GHz,2GHz"}).warnings[0]


@pytest.mark.parametrize("bound", BOUNDS)
def test_arrays_of_figures_agree_with_analyses(write, generation, chip, bound):
    bandwidths, peaks = np.array([[1e11], [1e12], [1e14]]), np.array([1e13, 1e14])
    for workload in (generation, solbound.load(write("model.loop", MIXED))):
        found = sweep_hardware(workload, chip, {"memory.bandwidth": bandwidths, "peak.matrix.bf16": peaks}, bound=bound)
        for (row, column), seconds in np.ndenumerate(found):
            text = CHIP.replace("1 TB/s", f"{bandwidths[row, 0]} B/s").replace("100 TFLOP", f"{peaks[column]} FLOP")
            assert seconds == pytest.approx(getattr(workload.analyze(write("other.toml", text)), bound).seconds)
    with pytest.raises(InputError, match="not nan"):
        sweep_hardware(generation, chip, {"memory.bandwidth": [1e12, np.nan]}, bound=bound)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("provision --target 20", "--target: '20' needs a unit"),
        ("provision --target 0ms", "'0ms' must be a finite number greater than zero"),
        ("provision --target -5Hz", "'-5Hz' must be"),
        ("provision --target 1ms --efficiency 60", "--efficiency: '60' is not a percentage"),
        ("provision --target 1ms --efficiency 120%", "not 120%"),
        ("provision --target 1ms --per token", "needs a language model"),
        ("compare --hw t4,l4 --price t4=1/h --price l4=2000", "t4 has an hourly price and l4 a purchase price"),
        ("compare --hw t4 --price l4=1/h", "--price names 'l4'"),
        ("compare --hw t4 --price t4=0/h", "dollars above zero"),
        ("compare --hw t4 --json --csv -", "cannot share standard output"),
        ("sweep --hw t4 --vary batch=1,2", "cannot vary batch"),
        ("sweep --hw t4 --vary M=1,2", "no size named 'M'; it has B, N"),
        ("sweep --hw t4 --vary B=1..1000000000000", "more than 10,000 points"),
        ("sweep --hw t4 --vary B=1..200 --vary N=1..200", "40,000 points"),
        ("sweep --hw t4 --vary B=1..8:x1", "never gets"),
        ("sweep --hw t4 --vary B=1,2 --size B=4", "both given and varied"),
        ("sweep --hw t4 --vary bandwidth=1,2", "'1' needs a unit"),
        ("sweep --hw t4 --vary memory.bandwith=1TB/s", "did you mean 'memory.bandwidth'"),
        ("sweep --hw t4 --vary peak.matrix.fp4=1PFLOP/s", "t4 states no figure"),
        ("sweep --hw t4 --vary peak=2x --vary peak.matrix.fp16=2x", "both set"),
        ("sweep --hw t4 --vary weights=int3", "not 'int3'"),
    ],
)
def test_bad_input_is_named(run, linear, command, message):
    name, *options = command.split()
    done = run(name, linear, *options)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
