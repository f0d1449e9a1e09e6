"""Layouts in `advise`, `batch`, `curve` and `system`, which must agree with `analyze`."""

import json

import pytest
from pytest import approx

import solbound
from solbound import InputError
from test_estimate import flat
from test_layouts import DEVICE, LLAMA, MIXTRAL, ROUND
from test_parallel import MLP

SIZES = {"batch": 8, "prompt": 128}


@pytest.fixture
def llama(write):
    return write("config.json", json.dumps(LLAMA))


def shared(model, **options):
    return solbound.analyze(model, hw=DEVICE, **options).to_dict()["parallel"]


def tuned(model, **options):
    return shared(model, **options)["estimate"]["tuned"]["seconds"]


def test_advice_has_the_layout_s_floors_and_saves_what_analyze_shows(llama):
    job = SIZES | {"generate": 0}
    found = solbound.advise(llama, hw=DEVICE, parallel="tensor=4", **job)
    now = shared(llama, parallel="tensor=4", **job)
    assert found.to_dict()["bounds"]["cache_aware"]["seconds"] == approx(now["floor"]["seconds"])
    by_option = {each["option"]: each for each in found.opportunities}
    saved = now["estimate"]["tuned"]["seconds"] - tuned(llama, parallel="data=4", **job)
    assert by_option["--parallel data=4"]["saved_seconds"] == approx(saved)
    assert "on 4 x round (tensor=4) could save" in flat(found) and "(--parallel data=4)" in flat(found)


def test_a_what_if_is_laid_out_too(llama):
    job = {"parallel": "data=2", "batch": 2, "prompt": 1, "generate": 0}
    found = {each["option"]: each for each in solbound.advise(llama, hw=DEVICE, **job).opportunities}
    assert found["--weights int8"]["after_seconds"] == approx(shared(llama, weights="int8", **job)["floor"]["seconds"])


def test_a_needless_checkpoint_is_dropped_only_if_the_step_then_fits(llama):
    job = SIZES | {"train": True, "parallel": "data=2", "checkpoint": "full"}
    held = shared(llama, **job)["held_memory"]["total_bytes"]
    tight = solbound.Device(ROUND | {"memory": {"bandwidth": "1 GB/s", "capacity": f"{held + 1} B"}})
    options = [
        [each["option"] for each in solbound.advise(llama, hw=hw, **job).opportunities] for hw in (DEVICE, tight)
    ]
    assert ["--checkpoint none" in each for each in options] == [True, False]


def test_a_measured_job_is_held_against_the_floor_of_all_its_devices(llama):
    job = SIZES | {"generate": 0, "parallel": "data=4"}
    likely, floor = tuned(llama, **job), shared(llama, **job)["hard_floor"]["seconds"]
    first = solbound.advise(llama, hw=DEVICE, measured=10 * likely, **job).opportunities[0]
    assert (first["kind"], first["saved_seconds"]) == ("tuned_software", approx(9 * likely))
    with pytest.raises(InputError, match="impossible"):
        solbound.advise(llama, hw=DEVICE, measured=floor * 0.9, **job)


def test_no_search_splits_a_head(llama):
    job = {"prompt": 64, "generate": 8, "devices": 6}
    (found,) = solbound.provision(llama, hw=DEVICE, target="1s", batch=6, **job).to_dict()["devices"]
    assert found["several"]["layouts"]
    assert not [
        each for each in found["several"]["layouts"] if {"tensor=3", "tensor=6"} & {*each["parallel"].split(",")}
    ]
    for report in (
        solbound.analyze(llama, hw=DEVICE, parallel="tensor", **job),
        solbound.serving(llama, DEVICE, parallel="tensor", **job),
    ):
        assert any("8 heads of attention do not divide among tensor=6" in each for each in report.to_dict()["warnings"])


def test_heads_of_keys_are_split_or_copied_evenly(write):
    model = write("config.json", json.dumps(LLAMA | {"num_attention_heads": 24, "hidden_size": 384}))
    reports = (solbound.analyze(model, hw=DEVICE, devices=ways, parallel="tensor", prompt=8) for ways in (3, 6))
    assert ["2 heads of attention do not divide" in str(each.warnings) for each in reports] == [True, False]


def test_a_batch_has_the_layout_s_floors_and_keeps_layouts_apart(write, tmp_path):
    path = write("m.loop", MLP)
    for ways in (2, 4):
        outcomes = solbound.batch(path, DEVICE, parallel=f"data={ways}", results=tmp_path / "kept.db")
        (row,) = solbound.BatchSummary(outcomes).to_dict()["workloads"]
        floor = shared(path, parallel=f"data={ways}")["floor"]["seconds"]
        assert (row["devices"], row["cache_aware_seconds"], row["fused_seconds"]) == (ways, floor, None)


@pytest.mark.parametrize("scheme", ["data", "tensor"])
def test_a_curve_is_that_of_each_device(write, scheme):
    workload = solbound.load(write("m.loop", MLP))
    curve = workload.curve(DEVICE, devices=4, parallel=scheme).to_dict()
    floor = workload.analyze(DEVICE, devices=4, parallel=scheme).to_dict()["parallel"]["floor"]
    assert curve["fused_bytes"] == curve["points"][-1]["proven_bytes"] == approx(floor["memory_seconds"] * 1e9)
    alone = {each["on_chip_bytes"]: each["proven_bytes"] for each in workload.curve().to_dict()["points"]}
    assert curve["points"][0]["proven_bytes"] == max(alone[4096] // 4, curve["fused_bytes"])
    assert {each["attainable_bytes"] for each in curve["points"]} == {None}


def on_several(write, processor="devices = 4", stage='parallel = "pipeline"\nmicrobatches = 1', period=1.0):
    write("m.loop", MLP)
    write("d.toml", 'memory.bandwidth = "1 GB/s"\npeak.matrix.bf16 = "1 GFLOP/s"\ninterconnect.bandwidth = "1 GB/s"')
    stated = f'[processors.p]\ndevice = "d.toml"\n{processor}\n[stages.s]\nmodel = "m.loop"\non = "p"\n{stage}\n'
    return solbound.system(write("s.toml", f'{stated}rate = "{period} s"'))


def test_a_stage_takes_its_layout_s_floor_and_other_items_fill_the_pipeline(write, tmp_path):
    two = "devices = 2"
    (stage,) = on_several(write, two).to_dict()["stages"]
    report = solbound.analyze(tmp_path / "m.loop", hw=tmp_path / "d.toml", parallel="pipeline=2", microbatches=1)
    latency = report.to_dict()["parallel"]["hard_floor"]["seconds"]
    assert stage["floor_seconds"] == approx(latency)
    assert [on_several(write, two, period=latency * share).impossible for share in (0.55, 0.45)] == [False, True]


@pytest.mark.parametrize(
    ("processor", "stage", "cause"),
    [
        ("devices = 4", "", "say how the 4 devices of 'p' share"),
        ("", 'parallel = "tensor"', "needs a processor of several devices"),
        ("devices = 2.5", "", "whole number"),
        ("devices = 4", 'parallel = "tensor=8"', "does not come to the 4"),
    ],
)
def test_a_system_names_what_is_wrong_with_a_layout(write, processor, stage, cause):
    with pytest.raises(InputError, match=cause):
        on_several(write, processor, stage)


def test_a_device_with_no_network_is_searched_within_one_node(llama):
    found = solbound.provision(llama, hw=DEVICE, target="1us", node=2, batch=8).to_dict()["devices"][0]["several"]
    assert (found["most_devices"], found["least_devices"]) == (2, None)
    plan = solbound.serving(llama, [DEVICE, "h100-sxm"], prompt=64, generate=8, node=2, max_devices=8).to_dict()
    counts = {each["name"]: {point["devices"] for point in each["frontier"]} for each in plan["search"]}
    assert max(counts["round"]) == 2


def test_a_limit_on_a_search_does_not_go_with_a_layout(llama):
    with pytest.raises(InputError, match="limits a search"):
        solbound.serving(llama, DEVICE, prompt=64, generate=8, devices=2, max_devices=4)


@pytest.mark.parametrize(
    ("fields", "job"),
    [
        (MIXTRAL, {"parallel": "pipeline=4", "generate": 4, "prompt": 4}),
        (LLAMA, {"parallel": "tensor=4", "accumulate": 4, "train": True, "master": "fp32"}),
    ],
)
def test_each_advised_option_gives_its_saving(write, fields, job):
    model, job = write("config.json", json.dumps(fields)), SIZES | job
    items = solbound.advise(model, hw=DEVICE, least=0, **job).opportunities
    assert "layout" in [each["kind"] for each in items]
    for item in (each for each in items if each["option"]):
        words = [int(word) if word.isdecimal() else word for word in item["option"].split()]
        changed = job | {name[2:].replace("-", "_"): value for name, value in zip(words[::2], words[1::2], strict=True)}
        assert shared(model, **changed)["devices"] == 4
        assert tuned(model, **job) - tuned(model, **changed) == approx(item["saved_seconds"], rel=0.02)


def test_a_search_that_can_try_nothing_gives_no_verdict(llama):
    job = {"prompt": 64, "generate": 8}
    with pytest.raises(InputError, match="rtx-4090 states no interconnect"):
        solbound.serving(llama, "rtx-4090", devices=4, **job)
    with pytest.raises(InputError, match="rtx-4090 states no interconnect"):
        solbound.provision(llama, hw="rtx-4090", target="1s", devices=4, **job)
    with pytest.raises(InputError, match=r"none of the usual layouts of 5 devices applies\. For data=5: a batch of 1"):
        solbound.provision(llama, hw=DEVICE, target="1s", devices=5, **job)


def test_a_stage_is_held_to_its_layout_s_memory_and_links(write, llama):
    def system(capacity, stage):
        hw = f'memory = {{ bandwidth = "1 TB/s", capacity = "{capacity}" }}, peak.matrix.bf16 = "1 PFLOP/s"'
        stated = f'[processors.p]\ndevice = {{ {hw}, interconnect.bandwidth = "1 GB/s" }}\ndevices = 4\n'
        model = '[stages.s]\nmodel = "config.json"\non = "p"\nbatch = 4\nprompt = 16\ngenerate = 0\n'
        found = solbound.system(write("s.toml", stated + model + stage))
        return found.limit if found.impossible else None

    # The weights take 4.6 MB, and the all-reduces of six halves of layers 0.2 MB.
    assert system("2 MB", 'parallel = "data"\nrate = "1 Hz"') == "memory"
    assert system("2 MB", 'parallel = "tensor"\nrate = "1 kHz"') is None
    assert system("2 MB", 'parallel = "tensor"\nrate = "10 kHz"') == "io"


def test_an_option_of_a_layout_needs_one(write, llama):
    with pytest.raises(InputError, match="need --devices and --parallel"):
        solbound.sweep(llama, hw=DEVICE, vary={"batch": [2, 4]}, node=2)
    with pytest.raises(InputError, match="need --devices and --parallel"):
        on_several(write, "", 'interconnect = "1 GB/s"')


def test_adapters_add_little_to_the_exchanges_of_tensor_parallelism(llama):
    job = SIZES | {"train": True, "parallel": "tensor=4"}
    narrow, wide = (shared(llama, lora=rank, **job)["interconnect"]["bytes_per_device"] for rank in (4, 64))
    assert wide == approx(narrow, rel=0.01)


def test_a_step_may_have_more_macs_than_64_bits_hold(write):
    wide = {"hidden_size": 2**14, "intermediate_size": 2**16, "num_attention_heads": 128, "num_hidden_layers": 8}
    model = write("config.json", json.dumps(LLAMA | wide))
    small, large = (
        solbound.analyze(model, hw="h100-sxm", train=True, batch=batch, prompt=1024, parallel="fsdp=64").to_dict()
        for batch in (2**10, 2**18)
    )
    assert large["work"]["macs"] == approx(2**8 * small["work"]["macs"]) and large["work"]["macs"] > 2**63
    assert large["parallel"]["floor"]["seconds"] == approx(2**8 * small["parallel"]["floor"]["seconds"])
