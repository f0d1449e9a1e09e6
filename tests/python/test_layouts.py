"""Each scheme's traffic and memory, and a training run, derived by hand on a device with round numbers."""

import json

import pytest
import torch
from pytest import approx
from torch import nn

import solbound
from test_estimate import TERMS, flat
from test_parallel import EXPERTS, MLP, TRAINING, exchanges

ROUND = {"name": "round", "cores": 4, "memory": {"bandwidth": "1 GB/s", "capacity": "1 GB"}}
ROUND |= {"peak": {"matrix": {"bf16": "1 TFLOP/s"}}, "interconnect": {"bandwidth": "100 MB/s"}, "estimate": TERMS}
DEVICE = solbound.Device(ROUND)
LAYERS, WIDTH, HEADS = 4, 256, 8
LLAMA = {"model_type": "llama", "dtype": "bfloat16", "num_hidden_layers": LAYERS, "hidden_size": WIDTH}
LLAMA |= {"intermediate_size": 512, "num_attention_heads": HEADS, "num_key_value_heads": 2, "vocab_size": 128}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
# For each token: two heads of 32 in each layer, for keys and for values.
CACHE_BYTES = LAYERS * 2 * 2 * 32 * 2


def on(write, program, **options):
    return solbound.analyze(write("m.loop", program), hw=DEVICE, **options).to_dict()


def by_name(folder, fields, **settings):
    (path := folder.mktemp("model") / "config.json").write_text(json.dumps(fields))
    return solbound.load(path, **settings)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return by_name(tmp_path_factory, LLAMA, batch=4, prompt=128, generate=0)


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    return by_name(tmp_path_factory, LLAMA, batch=16, prompt=128, train=True, master="fp32")


@pytest.mark.parametrize(
    ("scheme", "weights", "gradients", "state"),
    [("data", 2e6, 2e6, 2e6), ("zero1", 2e6, 2e6, 0.5e6), ("zero2", 2e6, 0.5e6, 0.5e6), ("fsdp", 2.5e6, 0.5e6, 0.5e6)],
)
def test_each_stage_of_zero_shards_one_more_kind(write, scheme, weights, gradients, state):
    """FSDP also holds the one matrix while it is gathered."""
    found = on(write, TRAINING, devices=4, parallel=scheme)["parallel"]
    held = found["held_memory"]
    assert (held["weight_bytes"], held["gradient_bytes"], held["optimizer_state_bytes"]) == (weights, gradients, state)
    assert found["memory"]["weight_bytes"] == (0.5e6 if scheme == "fsdp" else 2e6)
    assert found["interconnect"]["bytes_per_device"] == 2e6


@pytest.mark.parametrize("scheme", ["data", "zero1", "zero2", "fsdp"])
def test_a_limit_on_data_parallelism_holds_for_its_sharded_kinds(write, scheme):
    found = on(write, TRAINING, devices=4, parallel=scheme, interconnect="data=1 MB/s")["parallel"]
    assert found["floor"]["interconnect_seconds"] == approx(2)


def test_gradients_are_added_within_a_context_group_before_they_cross_slow_links(step):
    alone, beside = (
        step.analyze(DEVICE, parallel=ways, interconnect="data=1 kB/s").to_dict()["parallel"]["floor"]["seconds"]
        for ways in ("data=2", "data=2,context=4")
    )
    assert beside == approx(alone / 4)


def test_fsdp_gathers_weights_and_scatters_gradients(write):
    found = on(write, TRAINING, devices=4, parallel="zero3")["parallel"]
    assert sorted(exchanges(found)) == [("all-gather", "", 2e6, 1e6), ("reduce-scatter", "t.py:7", 2e6, 1e6)]
    # Each device reads and writes only its share of w and m.
    assert found["floor"]["memory_seconds"] == approx(8.2e-3 / 4)
    assert on(write, MLP, devices=4, parallel="fsdp")["parallel"]["interconnect"]["bytes_per_device"] == 2e6


def test_a_node_adds_up_its_gradients_before_they_cross_the_network(write):
    found = on(write, TRAINING, devices=16, parallel="data", node=4, network="1 MB/s")["parallel"]
    assert found["interconnect"]["network_bytes_per_device"] == 2e6 / 4
    assert found["hard_floor"]["seconds"] == approx(0.5)
    # The devices of a node now hold different parts of the matrix.
    split = on(write, TRAINING, parallel="tensor=4,data=4", node=4, network="1 MB/s")["parallel"]
    assert [row["network_bytes_per_device"] for row in split["collectives"] if row["scheme"] == "data"] == [2e6 / 4]
    assert on(write, TRAINING, devices=4, parallel="data", node=4, network="1 MB/s")["parallel"]["floor"][
        "seconds"
    ] == approx(0.02)


def test_no_floor_rests_on_a_node_that_is_only_usual(write):
    usual, stated, alone = (
        solbound.analyze(write("m.loop", TRAINING), hw="h100-sxm", devices=16, parallel="data", **options).parallel
        for options in ({}, {"node": "dgx-h100", "network": "1 GB/s"}, {"interconnect": "450 GB/s"})
    )
    assert usual["interconnect"]["node"] == {"devices": 8, "bytes_per_second": 50e9, "stated": False}
    assert usual["hard_floor"] == alone["hard_floor"]
    assert stated["hard_floor"]["seconds"] == approx(2e6 / 8 / 1e9)


@pytest.mark.parametrize(
    ("parallel", "devices", "copies"),
    [
        ("expert", 4, 1),
        ("data=4,expert=4", 4, 1),
        ("data=4,expert=2", 4, 2),
        ("tensor,expert", 4, 1),
        ("tensor=2,expert=8", 8, 1),
    ],
)
def test_experts_may_lie_on_the_devices_of_attention(write, parallel, devices, copies):
    found = on(write, EXPERTS, devices=devices, parallel=parallel)["parallel"]
    router = 1600 / found["schemes"].get("tensor", 1)
    assert (found["devices"], found["held_memory"]["weight_bytes"]) == (devices, 160e3 * copies / devices + router)
    assert any(row["kind"] == "all-to-all" for row in found["collectives"]) == (parallel != "tensor,expert")


def test_whole_experts_need_fewer_sums_than_split_ones(tmp_path_factory):
    workload = by_name(tmp_path_factory, MIXTRAL, batch=4, prompt=1, context=16, generate=0)
    whole, split = (workload.analyze(DEVICE, devices=2, parallel=each).parallel for each in ("tensor,expert", "tensor"))
    assert 0 < whole["interconnect"]["bytes_per_device"] < split["interconnect"]["bytes_per_device"]
    assert whole["memory"]["weight_bytes"] == split["memory"]["weight_bytes"]


@pytest.mark.parametrize(("devices", "copies"), [(2, 1), (4, 2), (8, 4)])
def test_engines_copy_a_cache_with_fewer_heads_than_devices(llama, devices, copies):
    found = llama.analyze(DEVICE, devices=devices, parallel="tensor").parallel
    assert found["held_memory"]["cache_bytes"] == 4 * 128 * CACHE_BYTES * copies / devices
    own = found["memory"]["resident_bytes"] - found["memory"]["weight_bytes"]
    assert own == approx(4 * 128 * CACHE_BYTES / devices, rel=0.02)


def test_context_parallelism_moves_the_keys_of_all_devices_but_one(llama):
    found = llama.analyze(DEVICE, devices=4, parallel="context").parallel
    # The last layer needs only the last query, which is not a whole sequence.
    keys = (LAYERS - 1) * 4 * 128 * 2 * 32 * 2
    assert found["interconnect"]["bytes_per_device"] == keys * (3 / 4) / 4
    assert found["held_memory"]["cache_bytes"] == 4 * 128 * CACHE_BYTES / 4
    assert found["memory"]["weight_bytes"] == llama.analyze(DEVICE).to_dict()["memory"]["weight_bytes"]


def test_master_weights_and_moments_take_twelve_bytes_a_weight(step):
    held = step.analyze(DEVICE).to_dict()["training"]
    assert held["optimizer_state_bytes"] == 6 * held["gradient_bytes"] == approx(6 * held["weight_bytes"], rel=1e-3)


def test_adapters_train_only_themselves_and_leave_the_model_as_it_was():
    model = nn.Sequential(nn.Linear(256, 512, bias=False), nn.ReLU(), nn.Linear(512, 128, bias=False))
    report = solbound.analyze(model, (torch.empty(64, 256),), hw="h100-sxm", train=True, lora=4).to_dict()
    adapters = 4 * (256 + 512 + 512 + 128)
    assert report["training"]["gradient_bytes"] == 4 * adapters
    # The frozen layers run forward, and only the second passes a gradient back.
    assert report["work"]["macs"] == 64 * (256 * 512 + 2 * 512 * 128 + 3 * adapters - 4 * 256)
    assert [each.requires_grad for each in model.parameters()] == [True, True]


def test_a_checkpoint_trades_memory_for_time_and_leaves_the_floor(step):
    none, selective, full = (
        step.analyze("h100-sxm", checkpoint=each).to_dict() for each in (None, "selective", "full")
    )
    saved = [each["training"]["saved_activation_bytes"] for each in (none, selective, full)]
    times = [each["estimate"]["tuned"]["seconds"] for each in (none, selective, full)]
    assert saved == sorted(set(saved), reverse=True) and times == sorted(set(times))
    assert none["bounds"] == full["bounds"]
    tokens = 16 * 128
    # Each layer's input, and what the last norm, the head and the loss keep.
    assert LAYERS * tokens * WIDTH * 2 < saved[2] < (LAYERS + 8) * tokens * WIDTH * 2


@pytest.mark.parametrize(("schedule", "in_flight"), [("gpipe", 16), ("1f1b", 2), ("interleaved=2", 2.5)])
def test_a_schedule_decides_how_many_microbatches_are_held(step, schedule, in_flight):
    def activations(name):
        report = step.analyze(DEVICE, devices=2, parallel="pipeline", accumulate=16, schedule=name)
        return report.parallel["held_memory"]["activation_bytes"]

    saved = step.analyze(DEVICE).to_dict()["training"]["saved_activation_bytes"]
    assert activations(schedule) - activations("1f1b") == approx(saved / 16 / 2 * (in_flight - 2), rel=1e-3)


def test_interleaving_and_filling_shorten_a_pipeline_s_bubble(step):
    quick = solbound.Device(ROUND | {"interconnect": {"bandwidth": "1 TB/s"}})
    times = [
        step.analyze(quick, devices=2, parallel="pipeline", accumulate=4, schedule=each).parallel["estimate"]["eager"][
            "seconds"
        ]
        for each in ("1f1b", "interleaved=2", "zero-bubble")
    ]
    # Four microbatches, and a bubble of one, of a half, or of a third.
    assert (times[0] - times[1]) / (times[0] - times[2]) == approx(1.5 / 2, rel=0.01)


def test_the_busiest_replica_has_whole_samples(step):
    quick = solbound.Device(ROUND | {"interconnect": {"bandwidth": "1 TB/s"}})
    even, uneven = (step.analyze(quick, devices=count, parallel="data").parallel for count in (8, 12))
    assert uneven["held_memory"] == even["held_memory"]
    assert uneven["estimate"]["tuned"]["seconds"] == approx(even["estimate"]["tuned"]["seconds"], rel=0.01)
    assert uneven["floor"]["compute_seconds"] == approx(even["floor"]["compute_seconds"] * 8 / 12)


def test_the_largest_stage_has_whole_layers(step):
    quick = solbound.Device(ROUND | {"interconnect": {"bandwidth": "1 TB/s"}})
    two, three = (step.analyze(quick, devices=count, parallel="pipeline", accumulate=16).parallel for count in (2, 3))
    # Of four layers, some stage has two either way.
    for pick in (lambda each: each["held_memory"]["weight_bytes"], lambda each: each["estimate"]["tuned"]["seconds"]):
        assert pick(three) == approx(pick(two), rel=0.08)
    assert "4 layers cannot fill 8 parts" in str(step.analyze(quick, devices=8, parallel="pipeline").warnings)


def test_a_pipeline_cuts_between_nested_blocks():
    layers = [nn.Linear(256, 256, device="meta") for _ in range(9)]
    plain, nested = (
        solbound.analyze(
            model, (torch.empty(16, 256, device="meta"),), hw=DEVICE, train=True, parallel="pipeline=3"
        ).parallel
        for model in (nn.Sequential(*layers), nn.Sequential(nn.Sequential(*layers[:8]), layers[8]))
    )
    assert nested["held_memory"] == plain["held_memory"]
    assert nested["estimate"]["tuned"]["seconds"] == approx(plain["estimate"]["tuned"]["seconds"])


def test_a_frozen_base_stays_quantised(tmp_path_factory):
    nf4 = {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}}

    def weight_bytes(fields, **settings):
        found = by_name(tmp_path_factory, fields, prompt=8, **settings).analyze(DEVICE)
        return found.to_dict()["memory"]["weight_bytes"]

    adapters = weight_bytes(LLAMA, train=True, lora=4) - weight_bytes(LLAMA)
    assert weight_bytes(LLAMA | nf4, train=True, lora=4) == weight_bytes(LLAMA | nf4) + adapters
    assert weight_bytes(LLAMA, train=True, lora=4, weights="int4") == weight_bytes(LLAMA, weights="int4") + adapters


def test_gpt2_takes_adapters(tmp_path_factory):
    fields = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_layer": 1, "n_embd": 64, "n_head": 2}
    found = by_name(tmp_path_factory, fields, prompt=8, train=True, lora=2).analyze(DEVICE).to_dict()
    assert found["training"]["gradient_bytes"] == 4 * 2 * 64 * (4 + 2 + 5 + 5)


def test_a_language_model_s_loss_holds_its_logits_in_fp32(tmp_path_factory):
    def activations(vocabulary):
        workload = by_name(tmp_path_factory, LLAMA | {"vocab_size": vocabulary}, prompt=4096, train=True)
        return workload.analyze(DEVICE).to_dict()["training_run"]["memory"]["activation_bytes"]

    assert 10 <= (activations(2**15) - activations(2**14)) / (4096 * 2**14) <= 14


def test_an_optimiser_s_first_step_makes_its_state():
    layer = nn.Linear(64, 64, bias=False)
    optimizer = torch.optim.AdamW(layer.parameters())

    def first_step(x):
        layer(x).square().sum().backward()
        optimizer.step()

    found = solbound.analyze(first_step, (torch.randn(8, 64),), hw=DEVICE).to_dict()
    assert found["training"]["optimizer_state_bytes"] == approx(2 * 4 * 64 * 64, abs=8)
    assert not optimizer.state
    first_step(torch.randn(8, 64))
    optimizer.zero_grad()
    later = solbound.analyze(first_step, (torch.randn(8, 64),), hw=DEVICE).to_dict()
    first, then = (each["training_run"]["memory"]["total_bytes"] for each in (found, later))
    assert 4 * 4 * 64 * 64 < first <= then


def test_a_list_says_what_trainers_cannot_hold_and_a_search_adds_checkpoints(step):
    held = step.analyze(DEVICE, parallel="data=2", accumulate=8).parallel["held_memory"]["total_bytes"]
    tight = solbound.Device(ROUND | {"memory": {"bandwidth": "1 GB/s", "capacity": f"{held - 1} B"}})
    compared = solbound.compare(step, hw=tight, parallel="data=2", accumulate=8)
    (row,) = compared.to_dict()["devices"]
    assert (row["fits"], row["likely_fits"]) == (True, False) and "unlikely" in str(compared)
    (row,) = solbound.provision(step, hw=tight, target="100s").to_dict()["devices"]
    (layout,) = row["several"]["layouts"]
    assert (layout["devices"], layout["accumulate"], layout["checkpoint"]) == (1, 16, "selective")


def test_a_run_is_so_many_steps_at_a_price(step):
    report = step.analyze(DEVICE, devices=4, parallel="fsdp", tokens="2.048M", price="3/h").to_dict()
    run, floor = report["training_run"], report["parallel"]["floor"]["seconds"]
    assert (run["per_step"], run["floor"]["seconds"]) == (2048, approx(1000 * floor))
    assert run["floor"]["dollars"] == approx(1000 * floor / 3600 * 4 * 3)
    assert run["estimate"]["mfu"] == approx(2 * report["work"]["macs"] / 4e12 / run["estimate"]["step_seconds"])


@pytest.mark.parametrize(("rate", "seconds"), [("2,048 tokens/s", 1), ("1.024k tok/s/GPU", 0.5), ("8 samples/s", 2)])
def test_a_rate_is_a_measurement(write, rate, seconds):
    options = {"batch": 16, "prompt": 128, "train": True, "devices": 4, "parallel": "fsdp"}
    report = solbound.headroom(write("config.json", json.dumps(LLAMA)), hw=DEVICE, measured=rate, **options)
    fields = report.to_dict()
    assert report.seconds == approx(seconds)
    assert report.efficiency == approx(fields["parallel"]["floor"]["seconds"] / seconds)
    assert fields["training_rate"]["mfu"] == approx(2 * fields["work"]["macs"] / 4e12 / seconds)
    assert "4 x round" in flat(report) and "MFU" in str(report) and "<html" in report.to_html()


def test_plans_take_a_layout(write):
    path, layout = write("m.loop", TRAINING), {"devices": 4, "parallel": "data"}
    floor = on(write, TRAINING, **layout)["parallel"]["floor"]["seconds"]
    compared = solbound.compare(path, hw=[DEVICE, "rtx-4090"], prices={"round": "2/h"}, **layout)
    (row,) = compared.to_dict()["devices"]
    assert (row["seconds"], row["bottleneck"], row["per_dollar"]) == (floor, "interconnect", approx(3600 / floor / 8))
    assert "rtx-4090" in compared.to_dict()["warnings"][0] and "<html" in compared.to_html()
    (judged,) = solbound.provision(path, hw=DEVICE, target=floor / 2, **layout).to_dict()["devices"]
    assert judged["ruled_out_by"] == ["interconnect"]
    swept = solbound.sweep(path, hw=DEVICE, vary={"devices": "1,4"}, parallel="data")
    assert [each["seconds"] for each in swept.to_dict()["points"]] == [approx(8.2e-3), floor]
    assert "<html" in swept.to_html()


def test_provision_finds_the_fewest_devices_and_ranks_their_layouts(write):
    small = solbound.Device(ROUND | {"memory": {"bandwidth": "1 GB/s", "capacity": "1.5 MB"}})
    found = solbound.provision(write("m.loop", MLP), hw=small, target="1 s")
    several = found.to_dict()["devices"][0]["several"]
    # Two matrices of 2 MB.
    assert (several["least_devices"], several["likely_devices"]) == (4, 4)
    times = [each["estimate"]["tuned"]["seconds"] for each in several["layouts"]]
    assert times == sorted(times) and {each["parallel"] for each in several["layouts"]} == {
        "tensor=4",
        "tensor=2,pipeline=2",
    }
    assert "tensor=4" in str(found)


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        (MLP, {"devices": 2, "parallel": "context"}, "there is none here"),
        (MLP, {"accumulate": 2}, "--accumulate needs a training step"),
        (MLP, {"tokens": 1e9}, "need a training step"),
        (TRAINING, {"checkpoint": "full"}, "numbered modules"),
        (TRAINING, {"checkpoint": "most"}, "none of the kinds of checkpoint"),
        (TRAINING, {"accumulate": 101}, "a batch of 100 cannot be split into 101"),
        (TRAINING, {"devices": 2, "parallel": "data", "schedule": "gpipe"}, "needs --parallel pipeline"),
        (TRAINING, {"devices": 2, "parallel": "data", "node": 1}, "no usual network"),
        (TRAINING, {"devices": 2, "parallel": "data", "node": "dgx"}, "one of dgx-a100"),
        (TRAINING, {"tokens": "many"}, "--tokens takes a number"),
        (TRAINING, {"tokens": 1e9, "price": "30000"}, "for an hour"),
        (EXPERTS, {"devices": 4, "parallel": "tensor=4,expert=8"}, "does not come to the 4"),
    ],
)
def test_what_cannot_apply_is_refused_with_the_reason(write, program, options, message):
    with pytest.raises(solbound.InputError, match=message):
        on(write, program, **options)
