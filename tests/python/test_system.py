"""Systems whose floors can be worked out by hand. Unless stated, a processor does 1 GFLOP in 1 ms."""

import itertools
import json
import math
import random
import re
from pathlib import Path

import pytest
from pytest import approx

import solbound
from solbound import InputError
from solbound.systems import system
from solbound.views.system import answer, document

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "systems" / "camera-to-actuator.toml"


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def chip(peak="1 TFLOP/s", **keys):
    return {"device": {"peak": {"matrix": {"fp16": peak}}, "memory": {"bandwidth": "10 GB/s"}}, **keys}


@pytest.fixture
def judge(write):
    def judge_tables(stages, processors=None, **tables):
        tables |= {"processors": processors or {"p": chip()}, "stages": stages}
        return system(write("s.toml", "\n".join(f"{key} = {toml(each)}" for key, each in tables.items()))).to_dict()

    return judge_tables


def binding(report):
    return report["verdict"], report["binding"]["limit"], approx(report["binding"]["ratio"])


def loads(report):
    return {each["name"]: each["load"] for each in report["resources"]}


def periods(report, clock=0):
    return [approx(report["clocks"][clock][f"{kind}_buffered"]["floor_seconds"]) for kind in ("double", "single")]


def latency(report):
    return approx(report["chains"][0]["latency"]["floor_seconds"])


def test_compute_memory_and_io(judge):
    def one(**keys):
        return binding(judge({"a": {"rate": "100 Hz", **keys}}, links={"wire": {"bandwidth": "8 Gbit/s"}}))

    assert one(on="p", work="12 GFLOP", bytes="10 MB") == ("impossible", "compute", 1.2)
    assert one(on="p", work="5 GMAC") == ("not ruled out", "compute", 1)
    assert one(on="p", work="1 GFLOP", bytes="150 MB") == ("impossible", "memory", 1.5)
    assert one(link="wire", bytes="20 MB") == ("impossible", "io", 2)


def test_processors_contend_for_one_memory(judge):
    stages = {name: {"rate": "100 Hz", "bytes": "60 MB", "on": name} for name in "pq"}
    assert binding(judge(stages, {name: chip() for name in "pq"})) == ("not ruled out", "memory", 0.6)
    shared = judge(stages, {name: chip(memory="m") for name in "pq"}, memories={"m": {"bandwidth": "10 GB/s"}})
    assert binding(shared) == ("impossible", "contention", 1.2)
    assert loads(shared) == approx({"p": 0.6, "q": 0.6, "m": 1.2})


def test_a_concurrent_processor_overlaps_arithmetic_with_traffic(judge):
    stages = {
        "a": {"rate": "100 Hz", "work": "7 GFLOP", "on": "p"},
        "b": {"rate": "100 Hz", "bytes": "60 MB", "on": "p"},
    }
    assert binding(judge(stages)) == ("impossible", "compute", 1.3)
    assert binding(judge(stages, {"p": chip(scheduling="concurrent")})) == ("not ruled out", "compute", 0.7)


def test_the_budget_lowers_the_clock_but_not_the_memory(judge):
    # 10 W are left of 80, so f/f0 = (1/8)^(1/3).
    def one(**keys):
        processors = {"p": chip(power={"static": "3 W", "dynamic": "80 W"})}
        stage = {"rate": "10 Hz", "deadline": "10 ms", "on": "p", **keys}
        return judge({"a": stage}, processors, power={"base": "2 W", "budget": "15 W"})

    slowed = one(work="6 GFLOP")
    assert binding(slowed) == ("impossible", "power", 1.2)
    assert slowed["rests_on_power_model"]
    assert slowed["processors"][0]["clock_share"] == approx(0.5)
    assert binding(one(work="1 GFLOP", bytes="90 MB")) == ("not ruled out", "latency", 0.9)
    anyway = one(work="11 GFLOP")
    assert (binding(anyway), anyway["rests_on_power_model"]) == (("impossible", "latency", 2.2), False)


@pytest.mark.parametrize(
    ("limit", "power"),
    [
        ("power", {"budget": "32 W"}),
        ("thermal", {"thermal": {"resistance": "2 K/W", "ambient": "-4 C", "limit": "60 °C"}}),
    ],
)
def test_mean_power(judge, limit, power):
    # Each needs half of its clock: 2 x 100 W x 0.5^2. 32 W allow 0.4.
    processors = {name: chip(power={"dynamic": "100 W", "exponent": 2}) for name in "pq"}
    stages = {"a": {"rate": "100 Hz", "work": "5 GFLOP", "on": "p"}, "b": {"after": "a", "work": "5 GFLOP", "on": "q"}}
    report = judge(stages, processors, power=power)
    assert binding(report) == ("impossible", limit, 1.25)
    assert (report["power"]["least_watts"], report["rests_on_power_model"]) == (approx(50), True)
    assert periods(report)[0] == 0.0125


FORK = {
    "in": {"rate": "10 Hz", "time": "1 ms"},
    "left": {"after": "in", "work": "4 GFLOP", "on": "p"},
    "right": {"after": "in", "work": "3 GFLOP", "on": "p"},
    "out": {"after": ["left", "right"], "time": "2 ms"},
}


@pytest.mark.parametrize(
    ("deadline", "expected"),
    [
        (5, ("impossible", "latency", 2)),
        (8, ("impossible", "contention", 1.25)),
        (10, ("not ruled out", "contention", 1)),
    ],
)
def test_branches_on_one_processor_add_up(judge, deadline, expected):
    assert binding(judge(FORK, chains={"c": {"from": "in", "to": "out", "deadline": f"{deadline} ms"}})) == expected


def test_buffering(judge):
    stages = FORK | {"in": {"rate": "125 Hz", "time": "1 ms"}}
    assert periods(judge(stages)) == [0.007, 0.010]
    assert binding(judge(stages)) == ("not ruled out", "compute", 7 / 8)
    assert binding(judge(stages, buffering="single")) == ("impossible", "contention", 10 / 8)
    # Another rate takes 30% of the processor.
    assert periods(judge(stages | {"x": {"rate": "1 kHz", "time": "0.3 ms", "on": "p"}}))[0] == 0.010


def test_an_output_crosses_a_link_once_and_may_not_be_worth_it(judge):
    def one(output):
        stages = {"a": {"rate": "10 Hz", "time": "1 ms", "on": "p", "output": output}}
        stages |= {name: {"after": "a", "work": "4 GFLOP", "on": ["p", "q"]} for name in "bc"}
        stages["d"] = {"after": ["b", "c"], "time": "1 ms"}
        links = {"bus": {"between": ["q", "p"], "bandwidth": "1 GB/s", "latency": "0.5 ms"}}
        chains = {"all": {"from": "a", "to": "d", "deadline": "20 ms"}}
        return judge(stages, {"p": chip(), "q": chip("4 TFLOP/s")}, links=links, chains=chains)

    small, large = one("1 MB"), one("20 MB")
    assert (latency(small), loads(small)["bus (back)"]) == (0.0055, approx(0.01))
    assert [each["processor"] for each in small["stages"]] == ["p", "q", "q", None]
    assert (latency(large), large["crossings"]) == (0.010, [])


def test_deadlines_of_stages_that_cannot_be_due_together_do_not_compete(judge):
    first = {"rate": "10 Hz", "time": "2 ms", "deadline": "2 ms", "on": "p"}
    second = {"time": "2 ms", "deadline": "2 ms", "on": "p"}
    assert judge({"a": first, "b": second | {"after": "a"}})["verdict"] == "not ruled out"
    assert binding(judge({"a": first, "b": second | {"rate": "7 Hz"}})) == ("impossible", "contention", 2)


def test_blocking_proves_only_what_no_schedule_avoids(judge):
    def one(long):
        stages = {"fast": {"rate": "100 Hz", "time": "1 ms", "deadline": "4 ms", "on": "p"}}
        stages["slow"] = {"rate": "10 Hz", "time": long, "on": "p"}
        return judge(stages, {"p": chip(scheduling="non-preemptive")})

    # The widest gap runs from 1 ms to 13 ms.
    assert binding(one("12 ms")) == ("not ruled out", "contention", 1)
    assert one("12 ms")["processors"][0]["edf"]["demand_with_blocking"] == approx(13 / 4)
    assert binding(one("13 ms")) == ("impossible", "contention", 15 / 14)


def edf_misses(tasks):
    """Millisecond by millisecond, all released together."""
    pending = []
    for now in range(math.lcm(*(period for _, period, _ in tasks)) + 1):
        if any(due <= now for due, _ in pending):
            return True
        pending = sorted(pending + [[now + due, time] for time, period, due in tasks if now % period == 0])
        if pending:
            pending[0][1] -= 1
        pending = [each for each in pending if each[1]]
    return False


def test_edf_against_a_simulated_schedule(judge):
    draw, outcomes = random.Random(1), set()
    for _ in range(200):
        lengths = [draw.choice([4, 6, 8, 10, 12, 15]) for _ in range(draw.randint(2, 4))]
        tasks = [(time := draw.randint(1, each // 3), each, draw.randint(time, each)) for each in lengths]
        stages = {
            f"s{k}": {"time": f"{time} ms", "rate": f"{period} ms", "deadline": f"{due} ms", "on": "p"}
            for k, (time, period, due) in enumerate(tasks)
        }
        report = judge(stages)
        assert (report["processors"][0]["edf"]["verdict"] == "impossible") == edf_misses(tasks), tasks
        outcomes.add((report["verdict"], report["binding"]["test"]))
    assert outcomes >= {("impossible", "demand"), ("impossible", "load"), ("not ruled out", "demand")}


@pytest.mark.parametrize("seed", range(10))
def test_placement_against_brute_force(judge, seed):
    draw = random.Random(seed)
    power = {"dynamic": "20 W"}
    processors = {
        "p": chip(memory="m", power=power),
        "q": chip("2 TFLOP/s", memory="m", power=power, scheduling="non-preemptive"),
        "r": chip("3 TFLOP/s", power=power, scheduling="concurrent"),
    }
    stages = {}
    for k in range(5):
        stage = {
            key: f"{draw.randint(1, 9)} {unit}" for key, unit in [("work", "GFLOP"), ("bytes", "MB"), ("output", "MB")]
        }
        stage |= {"after": sorted({f"s{draw.randrange(k)}" for _ in range(2)})} if k else {}
        if k == 0 or draw.random() < 0.3:
            stage |= {"rate": f"{draw.randint(30, 150)} Hz", "deadline": f"{draw.randint(4, 12)} ms"}
        stages[f"s{k}"] = stage | {"on": draw.sample("pqr", 3 if k < 2 else 2)}
    tables = {
        "memories": {"m": {"bandwidth": "4 GB/s"}},
        "links": {"bus": {"between": ["m", "r"], "bandwidth": "3 GB/s"}},
        "power": {"budget": "15 W"},
        "chains": {"c": {"from": "s0", "to": "s4", "deadline": "14 ms"}},
    }

    def figures(chosen):
        report = judge(chosen, processors, **tables)
        floors = [report["chains"][0]["latency"], *(report["clocks"][0][f"{k}_buffered"] for k in ("double", "single"))]
        return [report["binding"]["ratio"], *(each["floor_seconds"] or math.inf for each in floors)]

    every = [
        figures({name: stage | {"on": on} for (name, stage), on in zip(stages.items(), chosen, strict=True)})
        for chosen in itertools.product(*(each["on"] for each in stages.values()))
    ]
    assert figures(stages) == approx([min(column) for column in zip(*every, strict=True)])


def test_a_model_has_its_bounds_and_its_result_crosses(judge):
    model, sizes = EXAMPLE.with_name("blocks.loop"), {"L": 8, "T": 2, "D": 1024}
    stages = {"m": {"rate": "1 Hz", "model": str(model), "sizes": sizes, "weights": "int8", "on": "p"}}
    stages["n"] = {"after": "m", "time": "1 ms", "on": "q"}
    links = {"bus": {"between": ["p", "q"], "bandwidth": "1 GB/s"}}
    report = judge(stages, {"p": {"device": "jetson-orin-nano"}, "q": chip()}, links=links)
    alone = solbound.analyze(model, hw="jetson-orin-nano", sizes=sizes, weights="int8").to_dict()
    floor, cold = (alone["bounds"][each]["seconds"] for each in ("hard_floor", "cache_aware"))
    assert [report["stages"][0][f"{each}_seconds"] for each in ("floor", "cache_aware")] == approx([floor, cold])
    assert floor < cold
    assert report["crossings"][0]["bytes"] == 2 * 1024 * 2
    assert all(each in report["assumptions"] for each in alone["assumptions"])


def test_a_model_is_placed_where_it_fits(judge):
    # 8 x 1024^2 weights of two bytes, and 2,048 bytes of input, which the output may replace.
    stage = {"rate": "1 Hz", "model": str(EXAMPLE.with_name("blocks.loop")), "sizes": {"L": 1, "T": 1, "D": 1024}}
    small = {
        "device": {"peak": {"matrix": {"fp16": "9 TFLOP/s"}}, "memory": {"bandwidth": "1 TB/s", "capacity": "8 MiB"}}
    }
    processors = {"small": small, "p": chip()}
    assert judge({"m": stage | {"on": ["small", "p"]}}, processors)["stages"][0]["processor"] == "p"
    report = judge({"m": stage | {"on": "small"}}, processors)
    assert (binding(report), report["binding"]["test"]) == (("impossible", "memory", 2 + 1 / 4096), "capacity")
    assert "holds at least 16.8 MB, and its processor has 8.39 MB" in answer(report)


def test_work_of_a_type_that_a_processor_lacks_is_an_assumption(judge):
    report = judge({"a": {"rate": "1 Hz", "work": "1 GFLOP", "dtype": "fp64", "on": "p"}})
    assert any("p lists no unit for f64" in each["text"] for each in report["assumptions"])


def test_samples(judge, write):
    def one(times):
        write("t.txt", "\n".join(map(str, times)))
        stage = {"rate": "1 Hz", "time": "5 ms", "deadline": "11 ms", "samples": {"file": "t.txt", "unit": "ms"}}
        report = judge({"a": stage})
        return report["stages"][0]["measured"], report["warnings"]

    few, warnings = one([4, 6, 12])
    assert (few["below_floor"], few["late"], few["worst_case_estimate_seconds"]) == (1, 1, None)
    assert "1 of the 3 samples of stage 'a' are below its floor of 5 ms" in warnings[0]
    # Of 6 ms plus an exponential time with a mean of 0.1 ms, one in a million exceeds 6 + 0.1 ln(10^6).
    draw = random.Random(0)
    many, warnings = one([6 + draw.expovariate(10) for _ in range(10_000)])
    assert many["p99_seconds"] == approx(0.00646, abs=3e-5)
    assert (many["worst_case_estimate_seconds"], warnings) == (approx(0.00738, abs=1.5e-4), [])


SOURCE = {"rate": "1 Hz", "time": "1 ms"}


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ({"a": SOURCE | {"after": "b"}, "b": SOURCE | {"after": "a"}}, "cycle: a after b after a"),
        ({"a": SOURCE | {"on": "gpy"}}, "stages.a.on: unknown processor 'gpy'; did you mean 'gpu'"),
        ({"a": {"rate": "1 Hz", "time": {"gpy": "1 ms"}}}, "stages.a.time.gpy: unknown processor 'gpy'"),
        ({"a": SOURCE | {"after": "zebra"}}, "stages.a.after: unknown stage 'zebra'"),
        ({"a": {"rate": "1 Hz", "link": "usb", "bytes": "1 MB"}}, "stages.a.link: unknown link 'usb'"),
        ({"a": SOURCE | {"dedline": "1 ms"}}, "did you mean 'deadline'"),
        ({"a": SOURCE | {"deadline": 5}}, "stages.a.deadline: '5' needs a unit"),
        ({"a": SOURCE | {"rate": 30}}, "stages.a.rate needs a unit"),
        ({"a": SOURCE | {"rate": "1e-300 Hz"}}, "stages.a.rate: '1e-300 Hz' is out of range"),
        ({"a": SOURCE | {"in_flight": 1.5}}, "in_flight must be a whole number"),
        ({"a": SOURCE | {"work": 2e9, "on": "gpu"}}, "stages.a.work: '2000000000.0' needs a number and a unit"),
        ({"a": {"time": "1 ms"}}, "stages.a.rate is missing"),
        ({"a": SOURCE | {"batch": 2}}, "batch does not go with time"),
        ({"a": {"rate": "1 Hz", "work": "1 GFLOP"}}, "name the processors"),
        ({"a": {"rate": "1 Hz", "model": "none.loop", "on": "gpu"}}, "none.loop: no such file"),
        ({"a": {"rate": "1 Hz", "model": "m.loop", "sizes": 3, "on": "gpu"}}, "sizes takes a table"),
        ({"a": SOURCE | {"on": "gpu", "output": "1 MB"}, "b": SOURCE | {"after": "a", "on": "dsp"}}, "no link joins"),
        ({f"s{k}": SOURCE | {"on": ["gpu", "dsp"]} for k in range(17)}, "131072 ways"),
    ],
)
def test_mistakes_are_named(judge, stages, message):
    with pytest.raises(InputError, match=re.escape(message)):
        judge(stages, {"gpu": chip(), "dsp": chip()})


def test_the_command_on_a_file_from_windows(run, tmp_path):
    done = run("system", EXAMPLE)
    assert (done.returncode, done.stdout.split(".")[0]) == (0, "camera-to-actuator is not ruled out")
    assert max(map(len, done.stdout.splitlines())) <= 120
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "blocks.loop").write_text(EXAMPLE.with_name("blocks.loop").read_text())
    text = EXAMPLE.read_text().replace('"blocks.loop"', r"'models\blocks.loop'").replace('"20 ms"', '"2 ms"')
    (tmp_path / "tight.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    done = run("system", tmp_path / "tight.toml")
    assert done.returncode == 1
    assert re.match(r"tight is impossible.*chain 'reaction' takes at least", " ".join(done.stdout.split()))


@pytest.mark.parametrize(
    "stage",
    [
        {"time": "80 ms"},
        {"time": "80 ms", "link": "wire", "bytes": "1 kB"},
        {"link": "far", "bytes": "1 kB"},
        {"time": "80 ms", "work": "1 GFLOP", "on": "p"},
    ],
)
def test_items_overlap_in_a_stage_unless_the_file_limits_them(judge, stage):
    def one(limit=None, **tables):
        links = {"wire": {"bandwidth": "1 GB/s"}, "far": {"bandwidth": "1 TB/s", "latency": "80 ms"}}
        stages = {"a": {"rate": "25 Hz", **stage} | ({"in_flight": limit} if limit else {})}
        return judge(stages, {"p": chip(scheduling="concurrent")}, links=links, **tables)

    assert one()["verdict"] == one(3)["verdict"] == "not ruled out"
    assert one()["clocks"][0]["double_buffered"]["floor_seconds"] <= 0.001
    assert (one(1)["verdict"], one(1)["binding"]["ratio"]) == ("impossible", approx(2))
    assert one(buffering="single")["verdict"] == "impossible"


def test_items_in_flight_still_share_the_units_and_the_memory(judge):
    device = {"peak": {"matrix": {"fp16": "1 TFLOP/s"}, "vector": {"fp32": "1 GFLOP/s"}}}
    processors = {
        "p": {"device": device | {"memory": {"bandwidth": "1 GB/s"}}, "scheduling": "concurrent", "memory": "m"}
    }

    def one(**keys):
        stages = {"a": {"rate": "10 Hz", "on": "p", **keys}}
        return binding(judge(stages, processors, memories={"m": {"bandwidth": "1 TB/s"}}))

    assert one(work="0.2 GFLOP", dtype="fp32") == ("impossible", "compute", 2)
    assert one(bytes="300 MB") == ("impossible", "memory", 3)


def test_a_fixed_time_holds_one_core_of_a_cpu(judge):
    def one(cores, **keys):
        device = {"cores": cores, "peak": {"vector": {"fp32": "1 GFLOP/s"}}, "memory": {"bandwidth": "1 GB/s"}}
        report = judge({"a": {"rate": "10 Hz", "time": "300 ms", "on": "p"}}, {"p": {"device": device, **keys}})
        return report["verdict"], approx(report["binding"]["ratio"]), report["needs"]

    assert one(4) == ("not ruled out", 0.75, ["work that overlaps on p"])
    assert one(4, scheduling="concurrent") == ("not ruled out", 0.75, [])
    assert one(2) == ("impossible", 1.5, [])
    assert one(4, scheduling="preemptive") == ("impossible", 3, [])


def test_a_fixed_time_may_overlap_on_cores_that_have_a_matrix_peak(judge):
    def one(stage=None, **keys):
        peaks = {"vector": {"fp32": "4 TFLOP/s"}, "matrix": {"bf16": "60 TFLOP/s"}}
        device = {"cores": 32, "peak": peaks, "memory": {"bandwidth": "300 GB/s"}}
        stages = {"a": {"rate": "30 Hz", "time": "80 ms", "on": "p"} | (stage or {})}
        return judge(stages, {"p": {"device": device, **keys}})

    assert (one()["verdict"], one()["needs"]) == ("not ruled out", ["work that overlaps on p"])
    assert "Nothing in the file limits it" in answer(one())
    assert one({"in_flight": 3})["verdict"] == "not ruled out"
    for limited in (one({"in_flight": 2}), one({"work": "3 TFLOP"}), one(scheduling="preemptive")):
        assert limited["verdict"] == "impossible"


def test_stages_may_overlap_on_an_accelerator_whose_scheduling_is_left_open(judge):
    def one(rate, **keys):
        stages = {"a": {"work": "7 GFLOP"}, "b": {"bytes": "60 MB"}}
        device = chip()["device"] | {"cores": 8}
        return judge({k: v | {"rate": rate, "on": "p"} for k, v in stages.items()}, {"p": {"device": device, **keys}})

    assert (binding(one("50 Hz")), one("50 Hz")["needs"]) == (("not ruled out", "compute", 0.65), [])
    assert binding(one("100 Hz")) == ("not ruled out", "compute", 0.7)
    assert "is not ruled out, but it takes work that overlaps on p." in answer(one("100 Hz"))
    assert binding(one("100 Hz", scheduling="preemptive")) == ("impossible", "compute", 1.3)


def test_locked_clocks_can_be_staggered(judge):
    stages = {name: {"rate": "10 Hz", "time": "8 ms", "deadline": "10 ms", "on": "p"} for name in "ab"}
    assert binding(judge(stages)) == ("impossible", "contention", 1.6)
    assert binding(judge(stages, clocks="locked"))[::2] == ("not ruled out", 0.8)


def test_models_that_fit_only_one_at_a_time_are_warned_of(judge):
    def one(capacity):
        model = {"rate": "1 Hz", "model": str(EXAMPLE.with_name("blocks.loop")), "sizes": {"L": 1, "T": 1, "D": 1024}}
        device = chip()["device"] | {"memory": {"bandwidth": "1 TB/s", "capacity": capacity}}
        return judge({name: model | {"on": "p"} for name in "ab"}, {"p": {"device": device}})

    assert one("40 MB")["warnings"] == []
    assert one("20 MB")["verdict"] == "not ruled out"
    assert "'a', 'b' hold 33.6 MB together, and 'p memory' has 20 MB" in one("20 MB")["warnings"][0]


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"time": "99 ms"}, "the load is 109%"),
        ({"time": "2 ms", "deadline": "2 ms"}, "3 ms of work is due within 2 ms"),
    ],
)
def test_edf_says_why_it_is_impossible(judge, other, reason):
    stages = {"a": {"rate": "100 Hz", "time": "1 ms", "deadline": "2 ms"}, "b": {"rate": "10 Hz", **other}}
    report = judge({name: each | {"on": "p"} for name, each in stages.items()})
    notes = [row[-1] for row in document(report)["resources"].cells()]
    assert [f"EDF: impossible, as {reason}"] in notes
