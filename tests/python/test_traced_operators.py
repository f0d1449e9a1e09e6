"""Operators in real traces of the CPU, against the same models captured."""

import re
from collections import Counter
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import solbound
from solbound.runs.traces.report import trace

SCHEMAS = Path(__file__).parents[2] / "src/solbound/diagnose/recorded/schemas.cpp"


def table_entries():
    for table in re.findall(r'R"\((.*?)\)"', SCHEMAS.read_text(), re.DOTALL):
        for entry in table.split(";")[:-1]:
            names, parameters = (side.split(">")[0].split() for side in entry.split(":"))
            yield from ((name, [re.split("[~=/]", each)[0] for each in parameters]) for name in names)


def test_the_names_of_arguments_are_those_of_pytorch():
    def fits(name, parameters):
        packets = [getattr(torch.ops.aten, each, None) for each in (name, name + "_")]
        schemas = [getattr(packet, overload)._schema for packet in packets if packet for overload in packet.overloads()]
        return any(
            len(parameters) <= len(schema.arguments)
            and all(ours in ("-", theirs.name) for ours, theirs in zip(parameters, schema.arguments, strict=False))
            for schema in schemas
        )

    entries = list(table_entries())
    assert len(entries) > 150
    # PyTorch 1.11 removed the two that are left.
    assert [name for name, parameters in entries if not fits(name, parameters)] == [
        "cudnn_convolution_backward",
        "miopen_convolution_backward",
    ]


def recorded(run, folder):
    with torch.profiler.profile(record_shapes=True) as profile:
        run()
    profile.export_chrome_trace(str(folder / "trace.json"))
    return trace(folder / "trace.json", "h100-sxm", step="all").to_dict()["operators"]


def total(rows, field):
    return round(sum(row[field] for row in rows))


def refused(rows):
    """Whether the operators around the calls have rows depends on how long they took."""
    known = {name for name, _ in table_entries()}
    return [row["name"] for row in rows if row["no_bound"] and row["name"].removeprefix("aten::").rstrip("_") in known]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.project = nn.Embedding(50, 16), nn.LayerNorm(16), nn.Linear(16, 48)

    def forward(self, tokens):
        query, key, value = (
            self.project(self.norm(self.embed(tokens).tanh())).view(2, 12, 3, 2, 8).permute(2, 0, 3, 1, 4)
        )
        return F.gelu(F.scaled_dot_product_attention(query, key, value, is_causal=True))


def perceptron():
    return nn.Sequential(nn.Linear(8, 24), nn.SiLU(), nn.RMSNorm(24), nn.Linear(24, 5)), torch.randn(3, 7, 8)


def convolutions():
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4), nn.GroupNorm(2, 8), nn.AvgPool2d(2)]
    return nn.Sequential(*layers, nn.ConvTranspose2d(8, 4, 3, 2, 1)), torch.randn(2, 3, 32, 32)


def transformer():
    return Block(), torch.randint(50, (2, 12))


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("make", [perceptron, convolutions, transformer])
def test_traced_macs_are_the_captured_ones(make, trains, tmp_path):
    model, data = make()

    def run(data):
        with torch.set_grad_enabled(trains):
            output = model(data)
            return torch.autograd.grad(output.square().sum(), list(model.parameters())) if trains else output

    rows = recorded(lambda: run(data), tmp_path)
    captured = solbound.analyze(run, (data,), hw="h100-sxm").to_dict()["work"]
    # A call of attention's backward alone has to form the scores again.
    scores = 2 * 2 * (12 * 13 // 2) * 8 if trains and make is transformer else 0
    assert total(rows, "macs") == captured["macs"] + scores > 0
    assert total(rows, "nominal_macs") == captured["nominal_macs"]
    assert refused(rows) == []


def test_common_operators_have_bounds_and_views_are_no_calls(tmp_path):
    x, index, weight = torch.randn(6, 8), torch.tensor([0, 2]), torch.randn(5, 7, requires_grad=True)
    weight.grad = torch.ones(5, 7)
    optimiser = torch.optim.AdamW([weight], fused=True)

    def run():
        x.t().contiguous(), x.half(), x.view(48), x.softmax(1), x.max(1), x.index_select(0, index), x.topk(2)
        torch.cat([x, x[:2]]), x.cumsum(0), x.var(1), x.clamp(max=1), torch.where(x > 0, x, 0), F.mse_loss(x, x)
        optimiser.step()

    rows = recorded(run, tmp_path)
    assert refused(rows) == []
    moved = Counter({(row["name"], row["operands"]): row["bytes"] / row["calls"] for row in rows})
    assert moved["aten::copy_", "f32[8, 6], f32[8, 6]"] == 2 * 192
    assert moved["aten::copy_", "f16[6, 8], f32[6, 8]"] == 96 + 192
    assert moved["aten::max", "f32[6, 8]"] == 192 + 6 * (4 + 8)
    assert {"aten::_fused_adamw_", "aten::cat"} <= {name for name, _ in moved}
    assert not {"aten::t", "aten::view", "aten::contiguous"} & {name for name, _ in moved}


def test_an_update_of_a_slice_is_not_charged_for_the_copy_to_itself(tmp_path):
    x = torch.zeros(4, 100)

    def run():
        x[1] += 1

    assert total(recorded(run, tmp_path), "bytes") == 800


def test_a_sparse_operand_is_not_taken_for_a_dense_one(tmp_path):
    table, gradient = torch.zeros(1000, 8), torch.eye(1000, 8).to_sparse(1)
    rows = recorded(lambda: table.add_(gradient), tmp_path)
    assert total(rows, "bytes") < 1000 * 8
