"""--train, against counts made by hand."""

import json

import pytest
import torch
from torch import nn

import solbound

B, D = 64, 512
WEIGHTS = 2 * 4 * D * D


def two_layers(device="meta"):
    return nn.Sequential(nn.Linear(D, D, False, device), nn.Tanh(), nn.Linear(D, D, False, device)).eval()


def trained(model, **settings):
    return solbound.analyze(model, torch.empty(B, D), hw="h100-sxm", **settings).to_dict()


@pytest.mark.parametrize(("optimizer", "moments"), [("sgd", 0), ("adamw", 2)])
def test_a_step_by_phase(optimizer, moments):
    found = trained(two_layers(), train=optimizer)
    phases = {each["name"]: each["fused"] for each in found["phases"]}
    assert {name: bound["macs"] for name, bound in phases.items()} == {
        "forward": 2 * B * D * D,
        "backward": 3 * B * D * D,
        "optimizer": 0,
    }
    assert phases["optimizer"]["read_bytes"] == (2 + moments) * WEIGHTS
    assert phases["optimizer"]["written_bytes"] == (1 + moments) * WEIGHTS
    assert found["bounds"]["fused"]["bytes"] == 2 * (1 + moments) * WEIGHTS + 4 * B * D + 4
    assert sum(each["unfused"]["bytes"] for each in found["phases"]) == found["bounds"]["unfused"]["bytes"]
    # The hidden layer, the output and the loss's seed.
    assert found["training"] == {
        "weight_bytes": WEIGHTS,
        "gradient_bytes": WEIGHTS,
        "optimizer_state_bytes": moments * WEIGHTS,
        "saved_activation_bytes": 2 * 4 * B * D + 4,
    }


def test_the_recipe_is_named_and_mixed_precision_can_be_asked_for():
    model, x = two_layers().bfloat16(), torch.empty(B, D, dtype=torch.bfloat16)
    own, mixed = (
        solbound.analyze(model, x, hw="h100-sxm", train="adamw", **settings).to_dict()
        for settings in ({}, {"dtype": "fp32", "autocast": "bf16"})
    )
    assert own["training"]["optimizer_state_bytes"] == WEIGHTS
    assert "moments in bf16, with no master copy" in str(own["assumptions"])
    assert (mixed["training"]["weight_bytes"], mixed["training"]["optimizer_state_bytes"]) == (WEIGHTS, 2 * WEIGHTS)
    assert mixed["work"]["macs_by_type"] == {"bf16": 5 * B * D * D}
    assert "moments in fp32, and computes under bf16 autocast" in str(mixed["assumptions"])
    assert model[0].weight.dtype == torch.bfloat16


def test_the_users_model_is_left_as_it_was():
    model = two_layers("cpu")
    before = model[0].weight.clone()
    assert trained(model, train=True)["training"]["optimizer_state_bytes"] == 2 * WEIGHTS
    assert torch.equal(model[0].weight, before)
    assert (model[0].weight.grad, model.training) == (None, False)


def test_a_closure_trains_what_it_uses_and_frozen_weights_get_no_gradient():
    model = two_layers()
    model[0].requires_grad_(False)
    found = trained(lambda x: model(x), train="adamw")
    assert found["work"]["macs"] == 3 * B * D * D
    assert found["training"]["optimizer_state_bytes"] == WEIGHTS


def test_a_step_that_the_user_wrote_has_phases_too(write):
    model = two_layers()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(x):
        model(x).square().mean().backward()
        optimizer.step()

    workload = solbound.load(step, torch.empty(B, D))
    phases = workload.analyze("h100-sxm").to_dict()["phases"]
    assert [each["name"] for each in phases] == ["forward", "backward", "optimizer"]
    assert solbound.analyze(write("step.loop", workload.loop_ir()), hw="h100-sxm").to_dict()["phases"] == phases


def test_nothing_to_train():
    with pytest.raises(solbound.InputError, match="--train needs an output"):
        trained(torch.relu, train="sgd")


def test_the_command_line(run):
    arguments = ("analyze", "examples/resnet18.py", "--hw", "h100-sxm", "--optimizer", "sgd")
    assert "--optimizer needs --train" in run(*arguments).stderr
    found = json.loads(run(*arguments, "--train", "--autocast", "bf16", "--json").stdout)
    assert list(found["work"]["macs_by_type"]) == ["bf16"]
    assert found["training"]["gradient_bytes"] == 4 * 11_689_512


def test_what_a_backward_kernel_computes_again_does_not_pass_between_the_phases():
    class Attends(nn.Linear):
        def forward(self, x):
            return nn.functional.scaled_dot_product_attention(super().forward(x), x, x)

    def moved(length):
        found = solbound.analyze(Attends(8, 8), torch.empty(1, length, 8), hw="h100-sxm", train="sgd").to_dict()
        return sum(each["fused"]["bytes"] for each in found["phases"])

    assert moved(300) - moved(200) == moved(200) - moved(100)
