"""A schema allows a number below zero only where a result can have one."""

import pytest
from jsonschema import Draft202012Validator

import solbound

LAYER = """
    input x: bf16[8, 64]  weight w: bf16[64, 64]  output y: bf16[8, 64]
    for b < 8, n < 64, reduce k < 64: y[b, n] += x[b, k] * w[k, n]
"""


def is_valid(kind, result):
    return Draft202012Validator(solbound.schema(kind)).is_valid(result)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("work", "macs", -1),
        ("hardware", "bytes_per_second", -1.0),
        ("memory", "capacity_bytes", -1.0),
        ("parallel", "schemes", {"data": -2}),
        ("parallel", "schemes", {"sideways": 2}),
    ],
)
def test_a_negative_figure_or_an_unknown_scheme_fails(write, section, key, value):
    report = solbound.load(write("layer.loop", LAYER)).analyze("h100-sxm", devices=2, parallel="data").to_dict()
    assert is_valid("analyze", report)
    report[section][key] = value
    assert not is_valid("analyze", report)


def test_a_difference_may_be_negative(write):
    report = solbound.headroom(write("layer.loop", LAYER), hw="l4", measured="1ns").to_dict()
    assert report["headroom"]["fused"]["seconds"] < 0
    assert is_valid("headroom", report)
