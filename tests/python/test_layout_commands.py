"""Layouts in `advise`, `batch`, `curve` and `system`, which must agree with `analyze`."""

import json

import pytest
from pytest import approx

import solbound
from solbound import InputError
from test_estimate import flat
from test_layouts import DEVICE, LLAMA, ROUND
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
    assert len(plan["search"]) == 2


def test_a_limit_on_a_search_does_not_go_with_a_layout(llama):
    with pytest.raises(InputError, match="limits a search"):
        solbound.serving(llama, DEVICE, prompt=64, generate=8, devices=2, max_devices=4)
