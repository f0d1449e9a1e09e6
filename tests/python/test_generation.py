"""Summing a few decode steps gives what analysing every one does."""

import pytest

import solbound
from solbound import _core
from solbound.settings import Settings
from solbound.targets.generation import decode_phases

STEP = """
size L = 1, H = 2048
input q: bf16[H, 64]
weight w: bf16[64, 20000]
state cache: bf16[L, 64]
output s: bf16[H, L]
output y: bf16[20000]
for h < H, j < L, contract d < 64: s[h, j] += q[h, d] * cache[j, d]
for n < 20000, contract d < 64: y[n] += q[0, d] * w[d, n]
"""
DEVICE = """
[memory]
bandwidth = "1 TB/s"
[on_chip]
l2 = "1 MB"
[peak.matrix]
bf16 = "10 TFLOP/s"
"""
LENGTHS = range(40, 240)


@pytest.mark.parametrize(
    ("attended", "limits", "most_captures"),
    [
        (lambda cached: cached + 1, [], 3),
        (lambda cached: min(cached + 1, 128), [128], 6),
        (lambda cached: min(cached + 1, 128), [], 30),
        (lambda cached: -(-cached // 64) * 64, [], 70),
    ],
    ids=["growing", "window", "unstated window", "blocks"],
)
def test_phases_add_up_to_the_steps(write, attended, limits, most_captures):
    device = solbound.load_device(write("chip.toml", DEVICE))
    captured = []

    def step(cached):
        captured.append(cached)
        return _core.lift(_core.parse_program(STEP, "step").resize({"L": attended(cached)}), Settings().type_changes())

    phases = list(decode_phases(step, LENGTHS, limits).values())
    assert len(captured) <= most_captures
    found = solbound.Workload(_core.Workload(_core.Request(2, 40), step(0), phases)).analyze(device).to_dict()
    steps = [solbound.Workload(_core.Workload(step(cached))).analyze(device) for cached in LENGTHS]
    assert {each.fused.bottleneck for each in steps} == {"memory", "compute"}
    for bound in ("fused", "unfused"):
        for field in ("seconds", "bytes", "macs"):
            total = sum(getattr(getattr(each, bound), field) for each in steps)
            assert found["phases"][1][bound][field] == pytest.approx(total, rel=1e-9)
    assert [each["phase"] for each in found["kernels"]] == ["prefill"] * 2 + ["decode"] * 2
    warm = sum(
        max(each.fused.compute_seconds, (each.fused.read_bytes - 1e6 + max(each.fused.written_bytes - 1e6, 0)) / 1e12)
        for each in steps
    )
    assert found["generation"]["tokens_per_second"] == pytest.approx(2 * len(LENGTHS) / warm, rel=1e-9)


def test_small_stairs_are_charged_as_their_first_step(write):
    captured = []

    def step(cached):
        captured.append(cached)
        program = _core.parse_program(STEP, "step").resize({"L": 3000 + cached // 4})
        return _core.lift(program, Settings().type_changes())

    phases = list(decode_phases(step, LENGTHS, []).values())
    assert len(captured) <= 7
    device = solbound.load_device(write("chip.toml", DEVICE))
    found = solbound.Workload(_core.Workload(_core.Request(1, 40), step(0), phases)).analyze(device).to_dict()
    exact = sum(64 * (20000 + 2048 * (3000 + cached // 4)) for cached in LENGTHS)
    assert 0.99 * exact < found["phases"][1]["fused"]["macs"] < exact
