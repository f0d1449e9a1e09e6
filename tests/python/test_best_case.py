"""What real software skips, and so no bound may charge."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

import solbound

HW = "h100-sxm"


class Model(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part if isinstance(part, nn.Module) else nn.Parameter(part))
        self.eval()

    def forward(self, *arguments):
        return self.function(self, *arguments)


def floats(*shape):
    return torch.empty(shape)


def indices(*shape):
    return torch.zeros(shape, dtype=torch.int64)


def analyze(model, *arguments, **settings):
    return solbound.analyze(model, arguments, hw=HW, **settings).to_dict()


def floor_macs(report):
    return report["bounds"]["hard_floor"]["macs"]


def credits(report):
    return {each["kind"] for each in report["credits"]}


@pytest.mark.parametrize(
    ("model", "macs", "weights"),
    [
        (Model(lambda m, x: x @ (m.w + m.a @ m.b), w=floats(64, 64), a=floats(64, 4), b=floats(4, 64)), 64**2, 64**2),
        # The factors are smaller than their product, so they are what is read.
        (Model(lambda m, x: x @ (m.a @ m.b), a=floats(64, 4), b=floats(4, 64)), 64**2, 2 * 64 * 4),
        (Model(lambda m, x: x @ (m.a @ m.b), a=floats(64, 256), b=floats(256, 64)), 64**2, 64**2),
        (weight_norm(nn.Linear(64, 64, bias=False)).eval(), 64**2, 64**2),
    ],
)
def test_work_on_weights_is_done_beforehand(model, macs, weights):
    report = analyze(model, floats(1, 64))
    assert report["work"]["macs"] == macs
    assert report["bounds"]["fused"]["bytes"] == 4 * (weights + 2 * 64)


def test_work_on_weights_counts_if_it_is_the_result_or_they_are_trained():
    parts = {"a": floats(64, 256), "b": floats(256, 64)}
    assert analyze(Model(lambda m: m.a @ m.b, **parts))["work"]["macs"] == 64 * 256 * 64
    trained = analyze(Model(lambda m, x: x @ (m.a @ m.b), **parts), floats(2, 64), train="sgd")
    assert trained["work"]["macs"] == 3 * 64 * 256 * 64 + 2 * 2 * 64 * 64


def test_work_on_what_a_call_closes_over_counts_if_it_has_no_inputs():
    a, b, c = (torch.randn(64, 64) for _ in range(3))
    assert analyze(lambda: c.addmm_(a, b))["work"]["macs"] == 64**3
    layers = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64))
    assert analyze(lambda: layers(a))["work"]["macs"] == 64**3


def test_work_on_weights_counts_if_the_input_is_dead():
    model = Model(lambda m, x: (torch.cat([m.token, x]) @ m.w).relu()[0], token=floats(1, 64), w=floats(64, 64))
    assert analyze(model, floats(8, 64))["work"]["macs"] == 64 * 64


def test_work_on_weights_counts_where_they_get_gradients():
    model = Model(lambda m, x: x @ (m.a @ m.b), a=floats(64, 256), b=floats(256, 64))
    report = analyze(lambda x: model(x).square().sum().backward(), floats(2, 64))
    assert report["work"]["macs"] == 3 * 64 * 256 * 64 + 2 * 2 * 64 * 64


def test_all_gradients_may_be_of_one_row():
    with torch.device("meta"):
        report = analyze(nn.Embedding(2**24, 128), indices(2**21), train="sgd")
    assert report["bounds"]["fused"]["bytes"] > 2**31
    assert report["bounds"]["hard_floor"]["bytes"] == 0


def test_an_optimiser_updates_only_the_rows_that_have_a_gradient():
    def by_hand(table, rows, gradient):
        picked = table[rows]
        table -= 0.1 * torch.zeros_like(table).index_add(0, rows, gradient)
        return picked.sum()

    row, rows = 4 * 16, indices(32)
    trained = analyze(nn.Embedding(100_000, 16), rows, train="sgd")
    assert trained["bounds"]["fused"]["bytes"] == 32 * (2 * row + 8) + 4
    assert (
        analyze(by_hand, floats(100_000, 16), rows, floats(32, 16))["bounds"]["fused"]["bytes"]
        == 32 * (3 * row + 8) + 4
    )
    # AdamW decays every row, and its moments too.
    assert analyze(nn.Embedding(100_000, 16), rows, train="adamw")["bounds"]["fused"]["bytes"] > 6 * 100_000 * row


@pytest.mark.parametrize("pool", [nn.AvgPool1d(101, 1, 50), nn.MaxPool1d(101, 1, 50)])
def test_overlapping_windows_are_running_reductions(pool):
    assert 4096 <= analyze(pool, floats(1, 1, 4096))["work"]["vector_ops"] <= 2 * 4096


PAIRS = 32 * 64


@pytest.mark.parametrize(
    ("model", "shape", "positions"),
    [
        (nn.Conv1d(32, 64, 7, padding=3), (100,), 100),
        (nn.Conv2d(32, 64, 3, padding=1), (20, 20), 400),
        (nn.Conv2d(32, 64, 3, padding=1, padding_mode="reflect"), (20, 20), 400),
        (nn.Conv2d(32, 64, 3, stride=2, padding=1), (20, 20), 400),
        (nn.Conv2d(32, 64, 3, padding=2, dilation=2), (20, 20), 400),
        (nn.Conv2d(32, 64, 3, padding=1, groups=4), (20, 20), 100),
        (nn.Conv3d(32, 64, 3, padding=1), (8, 8, 8), 512),
        (nn.ConvTranspose2d(32, 64, 3, padding=1), (20, 20), 400),
        (nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(32, 64, 3, padding=1)), (20, 20), 400),
        (Model(lambda m, x: m.w @ F.unfold(x, 3, padding=1), w=floats(64, 32 * 9)), (20, 20), 400),
    ],
)
def test_fast_convolution_takes_a_product_for_each_position_and_pair_of_channels(model, shape, positions):
    report = analyze(model, floats(1, 32, *shape))
    assert floor_macs(report) == positions * PAIRS < report["work"]["macs"]


def test_both_gradients_of_a_convolution_can_be_fast():
    layers = nn.Sequential(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 32, 3, padding=1))
    report = analyze(layers, floats(64, 32, 20, 20), train="sgd")
    assert floor_macs(report) == 5 * 64 * 400 * PAIRS
    assert "fast_convolution" in credits(report)


def newton_schulz(x):
    gram = x @ x.T
    return (gram + gram @ gram).relu() @ x


TRIANGLE = 64 * 65 // 2


@pytest.mark.parametrize(
    ("function", "macs"),
    [
        (lambda x: x @ x.T, TRIANGLE * 256),
        (lambda x: torch.einsum("ik,jk->ij", x, x), TRIANGLE * 256),
        (torch.cov, TRIANGLE * 256),
        (lambda x: F.normalize(x) @ F.normalize(x).T, TRIANGLE * 256),
        (newton_schulz, TRIANGLE * (256 + 64) + 64 * 64 * 256),
        (lambda x: x @ x.relu().T, 64 * 64 * 256),
        (lambda x: x[:32] @ x[32:].T, 32 * 32 * 256),
    ],
)
def test_a_symmetric_product_takes_one_triangle(function, macs):
    assert floor_macs(analyze(function, floats(64, 256))) == macs


@pytest.mark.parametrize(
    "one_hot",
    [
        lambda rows: F.one_hot(rows, 100).float(),
        lambda rows: (rows[:, None] == torch.arange(100)).float(),
        lambda rows: torch.zeros(100, 100).scatter_(1, rows[:, None], 1.0),
        lambda rows: torch.eye(100)[rows],
        lambda rows: F.one_hot(rows, 100).float().T,
    ],
)
def test_a_product_with_a_one_hot_matrix_is_a_look_up(one_hot):
    report = analyze(lambda rows, table: one_hot(rows) @ table, indices(100), floats(100, 16))
    assert (report["work"]["macs"], floor_macs(report)) == (100 * 100 * 16, 0)


CACHE = (16, 4096, 1024)


@pytest.mark.parametrize(
    "append",
    [
        lambda cache, row, _: torch.cat([cache, row], 1),
        lambda cache, row, _: torch.cat([cache[:, 1:], row], 1),
        lambda cache, row, position: cache.index_copy(1, position, row),
        lambda cache, row, position: torch.where((torch.arange(4096) == position)[:, None], row, cache),
    ],
)
def test_a_cache_can_grow_in_place(append):
    report = analyze(append, floats(*CACHE), floats(16, 1, 1024), indices(1))
    assert report["bounds"]["fused"]["bytes"] >= 8 * 16 * 4096 * 1024
    assert report["bounds"]["hard_floor"]["bytes"] == 0
    assert "append_in_place" in credits(report)


def test_a_plain_copy_is_still_made():
    assert analyze(torch.clone, floats(*CACHE))["bounds"]["hard_floor"]["bytes"] > 4 * 16 * 4096 * 1024


@pytest.mark.parametrize(
    ("hide", "mask"),
    [
        (lambda scores, keep: scores.masked_fill(~keep, -torch.inf), torch.ones(4, 1, 512, dtype=torch.bool)),
        (lambda scores, added: scores + added, floats(4, 1, 512)),
        (lambda scores, keep: scores + (1 - keep) * -10_000, floats(4, 1, 512)),
        (lambda scores, keep: scores.masked_fill(keep < 0.5, -1e9), floats(4, 1, 512)),
        (lambda scores, keep: scores.masked_fill(keep == 0, -1e9), torch.ones(4, 1, 512, dtype=torch.uint8)),
        (lambda scores, length: scores.masked_fill(torch.arange(512) >= length, -1e9), indices(4, 1, 1)),
    ],
)
def test_a_mask_that_is_data_may_leave_one_key(hide, mask):
    keys = floats(4, 512, 64)
    report = analyze(
        lambda q, k, v, m: hide(q @ k.mT, m).softmax(-1) @ v, floats(4, 8, 64), keys, floats(4, 512, 64), mask
    )
    assert report["work"]["macs"] == 2 * 4 * 8 * 512 * 64
    assert floor_macs(report) == 4 * 8 * 64
    assert "data_masks" in credits(report)
    assert any("that is data" in each["text"] and each["errs"] == "upward" for each in report["assumptions"])


def test_a_mask_that_is_data_may_leave_one_token():
    def pooled(x, w, mask):
        return ((x @ w).relu() * mask[..., None]).sum(1)

    for mask in (torch.ones(4, 100, dtype=torch.bool), floats(4, 100)):
        assert floor_macs(analyze(pooled, floats(4, 100, 64), floats(64, 64), mask)) == 64 * 64


@pytest.mark.parametrize("mask", [indices(4, 100), floats(4, 100)])
def test_a_mask_may_have_the_shape_of_what_it_weighs(mask):
    def loss(x, w, mask):
        return ((x @ w).square().sum(-1) * mask).sum() / mask.sum()

    assert floor_macs(analyze(loss, floats(4, 100, 64), floats(64, 64), mask)) == 64 * 64


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
@pytest.mark.parametrize(("kept", "rows"), [(20, 1), (32, 32)])
def test_a_factor_that_is_given_as_zeros_and_ones_is_a_mask(dtype, kept, rows):
    def loss(x, w, weights):
        return ((x @ w).relu().sum(-1) * weights).sum()

    report = analyze(loss, floats(32, 64), floats(64, 64), (torch.arange(32) < kept).to(dtype))
    assert (report["work"]["macs"], floor_macs(report)) == (32 * 64 * 64, rows * 64 * 64)


@pytest.mark.parametrize("train", [None, "sgd"])
@pytest.mark.parametrize("loss", [F.binary_cross_entropy, F.binary_cross_entropy_with_logits, F.mse_loss])
def test_binary_targets_are_no_mask(loss, train):
    model = Model(lambda m, x, targets: loss(m.head(x).sigmoid(), targets), head=nn.Linear(64, 8))
    report = analyze(model, floats(32, 64), torch.eye(32, 8), train=train)
    assert floor_macs(report) == report["work"]["macs"]


@pytest.mark.parametrize("train", [None, "sgd"])
@pytest.mark.parametrize(
    "loss",
    [
        F.cross_entropy,
        lambda scores, targets: (-targets * scores.log_softmax(-1)).sum(-1).mean(),
        lambda scores, targets: -((scores - scores.logsumexp(-1, keepdim=True)) * targets).mean(),
    ],
)
def test_one_hot_targets_are_no_mask(loss, train):
    model = Model(lambda m, x, targets: loss(m.head(x), targets), head=nn.Linear(64, 8))
    report = analyze(model, floats(32, 64), torch.eye(8).repeat(4, 1), train=train)
    assert floor_macs(report) == report["work"]["macs"]


def test_a_one_hot_factor_picks_one_value_of_each_row():
    def taken(x, w, actions):
        return ((x @ w).relu() * actions).sum(-1)

    assert floor_macs(analyze(taken, floats(32, 64), floats(64, 8), torch.eye(8).repeat(4, 1))) <= 32 * 64


def test_a_factor_of_the_log_probabilities_of_labels_is_a_mask():
    def loss(x, w, labels, weights):
        return ((x @ w).log_softmax(-1).gather(-1, labels) * weights).sum()

    weights = (torch.arange(32) < 20).float()[:, None]
    assert floor_macs(analyze(loss, floats(32, 64), floats(64, 8), indices(32, 1), weights)) <= 20 * 64 * 8


def test_a_mask_may_be_spread_over_the_channels_first():
    def pooled(x, w, keep):
        return ((x @ w).relu() * keep[..., None].expand(x.shape).float()).sum(1)

    assert floor_macs(analyze(pooled, floats(4, 100, 64), floats(64, 64), indices(4, 100))) == 64


@pytest.mark.parametrize(
    "loss",
    [
        lambda logits, labels, keep: (F.cross_entropy(logits, labels, reduction="none") * keep).sum(),
        lambda logits, labels, keep: F.cross_entropy(logits, labels, reduction="none").where(keep, 0).sum(),
        lambda logits, labels, keep: F.cross_entropy(logits, labels.masked_fill(~keep, -100)),
    ],
)
def test_a_masked_loss_may_train_on_one_token(loss):
    model = Model(lambda m, x, *rest: loss(m.head(x), *rest), head=nn.Linear(64, 100))
    report = analyze(model, floats(32, 64), indices(32), torch.ones(32, dtype=torch.bool), train="sgd")
    assert report["work"]["macs"] == 2 * 32 * 64 * 100
    assert 64 * 100 <= floor_macs(report) <= 2 * 64 * 100


def test_a_position_that_is_data_is_the_last_but_in_the_floor():
    def pooled(x, w, last):
        return (x @ w).relu().cumsum(1)[torch.arange(4), last]

    def pooled_alone(x, w, last):
        return (x @ w).relu().cumsum(1)[:, last]

    x, w = floats(4, 100, 64), floats(64, 64)
    report = analyze(pooled_alone, x, w, indices(1))
    assert (report["work"]["macs"], floor_macs(report)) == (4 * 100 * 64 * 64, 4 * 64 * 64)
    assert analyze(pooled, x, w, indices(4))["work"]["macs"] == 4 * 100 * 64 * 64


def test_a_layer_can_go_before_a_gather():
    model = nn.Sequential(nn.Embedding(10, 64), nn.Linear(64, 32)).eval()
    assert floor_macs(analyze(model, indices(4, 250))) == 10 * 64 * 32


def adapted(m, x):
    return m.base(x) + 2 * m.up(m.down(x))


def rescaled(m, x):
    """Weight-decomposed adapters use the base layer's result twice."""
    y = m.base(x)
    return y + ((m.gain - 1) * y + m.gain * m.up(m.down(x)))


def low_rank():
    return {"base": nn.Linear(64, 64), "down": nn.Linear(64, 8), "up": nn.Linear(8, 64)}


def branches(m, x):
    return (m.wide(x) + m.narrow(x) + m.norm(x)).relu()


def normed(taps):
    return nn.Sequential(nn.Conv2d(32, 32, taps, padding=taps // 2), nn.BatchNorm2d(32))


@pytest.mark.parametrize(
    ("model", "shape", "macs"),
    [
        (nn.Sequential(nn.Linear(64, 256), nn.Linear(256, 64)).eval(), (512, 64), 512 * 64 * 64),
        (nn.Sequential(*(nn.Linear(64, 64) for _ in range(8))).eval(), (512, 64), 512 * 64 * 64),
        (Model(adapted, **low_rank()), (2, 256, 64), 512 * 64 * 64),
        (Model(rescaled, gain=floats(64), **low_rank()), (2, 256, 64), 512 * 64 * 64),
        (Model(branches, wide=normed(3), narrow=normed(1), norm=nn.BatchNorm2d(32)), (1, 32, 20, 20), 400 * 32 * 32),
        (Model(lambda m, x: m.layer(x).mean(1), layer=nn.Linear(64, 64)), (8, 100, 64), 8 * 64 * 64),
    ],
)
def test_linear_layers_are_merged_and_reordered(model, shape, macs):
    report = analyze(model, floats(*shape))
    assert floor_macs(report) == macs < report["work"]["macs"]


def relative_attention(m, q, k, v):
    distances = torch.arange(32)[:, None] - torch.arange(32) + 32
    return (q @ k.mT + m.table[distances].permute(2, 0, 1)).softmax(-1) @ v


def grouped_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k.repeat_interleave(4, 1), v.repeat_interleave(4, 1))


@pytest.mark.parametrize(
    ("model", "arguments", "settings"),
    [
        (nn.Conv2d(3, 64, 4, 4), [floats(1, 3, 64, 64)], {}),
        (grouped_attention, [floats(1, 8, 32, 64), floats(1, 2, 32, 64), floats(1, 2, 32, 64)], {}),
        (lambda x, w: torch.where(x > 0, x, 0.1 * x) @ w, [floats(32, 64), floats(64, 64)], {}),
        (lambda x, w, gate: (x @ w).relu() * gate, [floats(32, 64), floats(64, 64), floats(32, 1)], {}),
        (lambda x, w: (lambda best: [best == 0, best == 1])((x @ w).argmax(-1)), [floats(32, 64), floats(64, 8)], {}),
        (Model(relative_attention, table=floats(64, 4)), [floats(4, 32, 16) for _ in "qkv"], {}),
        (nn.Sequential(nn.Embedding(1000, 64), nn.ReLU(), nn.Linear(64, 64)), [indices(4, 32)], {"train": "sgd"}),
        (
            Model(lambda m, x, labels: F.cross_entropy(m.head(x), labels), head=nn.Linear(64, 100)),
            [floats(32, 64), indices(32)],
            {"train": "sgd"},
        ),
    ],
)
def test_ordinary_work_stays_in_the_floor(model, arguments, settings):
    report = analyze(model, *arguments, **settings)
    assert floor_macs(report) == report["work"]["macs"] > 0


def test_work_that_only_data_makes_dead_is_listed():
    report = analyze(lambda x, w, kept: (x @ w)[kept], floats(100, 64), floats(64, 64), indices(10))
    assert report["work"]["macs"] == 10 * 64 * 64
    assert any("no index from data picks" in each["text"] for each in report["assumptions"])


@pytest.mark.parametrize("order", [1, -1])
def test_steps_await_each_other_through_a_broadcast_condition(order):
    def denoise(m, x, condition):
        for _ in range(4):
            x = m.out(m.mix(torch.cat([x, condition.expand_as(x)][::order], -1)).relu()).relu()
        return x

    model = Model(denoise, mix=nn.Linear(1024, 512, bias=False), out=nn.Linear(512, 512, bias=False))
    report = analyze(model, floats(8, 512), floats(512), on_chip="64 KiB")
    assert report["bounds"]["cache_aware"]["bytes"] > 2 * report["bounds"]["fused"]["bytes"]


def test_a_layer_that_is_used_again_is_folded_once():
    def repeat(m, x):
        for _ in range(8):
            x = m.layer(x * m.gain).relu()
        return x

    model = Model(repeat, layer=nn.Linear(512, 512, bias=False), gain=floats(512))
    bounds = analyze(model, floats(8, 512), on_chip="64 KiB")["bounds"]
    assert bounds["hard_floor"]["bytes"] > 0.9 * bounds["cache_aware"]["bytes"] > 3 * bounds["fused"]["bytes"]


def next_token_loss(m, tokens, labels, **options):
    return F.cross_entropy(m.head(m.table(tokens).relu()).flatten(0, 1), labels.flatten(), **options)


@pytest.mark.parametrize(
    ("function", "arguments", "tokens"),
    [
        (next_token_loss, [indices(4, 32), indices(4, 32)], 1),
        (lambda m, *a: next_token_loss(m, *a, ignore_index=0), [indices(4, 32), indices(128)], 1),
        (next_token_loss, [indices(4, 32), torch.tensor([7, -100]).repeat(64)], 1),
        (next_token_loss, [indices(4, 32), indices(128)], 128),
        # Labels that are looked up as tokens cannot be -100.
        (lambda m, tokens: next_token_loss(m, tokens[:, :-1], tokens[:, 1:]), [indices(4, 33)], 128),
    ],
)
def test_labels_that_a_loss_can_ignore_are_a_mask(function, arguments, tokens):
    report = analyze(Model(function, table=nn.Embedding(1000, 64), head=nn.Linear(64, 1000)), *arguments)
    assert report["work"]["macs"] == 128 * 64 * 1000
    assert floor_macs(report) <= tokens * 64 * 1000
    assert ("data_masks" in credits(report)) == (tokens == 1)


@pytest.mark.parametrize(
    "weigh",
    [
        lambda y, gates, is_picked: y * (is_picked * gates).sum(-1, keepdim=True),
        lambda y, gates, is_picked: torch.where(is_picked.any(-1, keepdim=True), y, 0),
    ],
)
def test_a_loop_over_all_experts_needs_only_those_picked(weigh):
    def mixture(m, x):
        gates, picks = (x @ m.router).topk(2)
        return sum(weigh((x @ m.experts[each]).relu(), gates, picks == each) for each in range(8))

    report = analyze(Model(mixture, router=floats(64, 8), experts=floats(8, 64, 64)), floats(32, 64))
    assert floor_macs(report) <= 32 * 64 * (8 + 2 * 64) < report["work"]["macs"]


@pytest.mark.parametrize(
    "weigh",
    [
        lambda logits: logits.softmax(-1) * (logits > 0.5),
        lambda logits: torch.where(logits.sigmoid() >= 0.5, logits.sigmoid(), 0),
        lambda logits: logits.masked_fill(logits < logits.topk(2).values[:, 1:], -torch.inf).softmax(-1),
        lambda logits: (logits > 0).float(),
    ],
)
@pytest.mark.parametrize("is_loop", [False, True])
def test_a_threshold_may_pick_the_experts(weigh, is_loop):
    def mixture(m, x):
        gates = weigh(x @ m.router)
        if is_loop:
            return sum((x @ m.experts[each]).relu() * gates[:, each, None] for each in range(8))
        return torch.einsum("te,etd->td", gates, (x @ m.experts).relu())

    report = analyze(Model(mixture, router=floats(64, 8), experts=floats(8, 64, 64)), floats(32, 64))
    assert floor_macs(report) <= 32 * 64 * (8 + 64 + 1) < report["work"]["macs"]
    assert "data_masks" in credits(report)


@pytest.mark.parametrize("train", [None, "sgd"])
def test_a_router_may_send_tokens_past_a_block(train):
    def skipping(m, x):
        h = m.first(x).relu()
        return torch.where(m.router(h) > 0, h + m.block(h).relu(), h)

    model = Model(skipping, first=nn.Linear(64, 64), router=nn.Linear(64, 1), block=nn.Linear(64, 64))
    first = 32 * 64 * 64
    assert first <= floor_macs(analyze(model, floats(32, 64), train=train)) <= (2 * first if train else first + 64 * 64)


def straight_through(score):
    return (score > 0.5).float() - score.detach() + score


@pytest.mark.parametrize(
    "gated",
    [
        lambda x, score, rows: straight_through(score.sigmoid()) * rows,
        lambda x, score, rows: torch.where(torch.cat([score, -score], 1).argmax(1, keepdim=True) == 1, rows, x),
        lambda x, score, rows: torch.where(torch.cat([score, -score], 1).argmax(1, keepdim=True).bool(), rows, x),
        lambda x, score, rows: torch.where(torch.rand(32, 1) < 0.5, rows, x),
        lambda x, score, rows: (score > 0).expand_as(x).float() * rows,
        lambda x, score, rows: torch.where((score > 0).repeat(1, 64), rows, x),
        lambda x, score, rows: torch.where(x.norm(dim=-1, keepdim=True) > 1, rows, x),
        lambda x, score, rows: (rows.logsumexp(-1) * (score[:, 0] >= 0.95)).mean(),
    ],
)
def test_the_forms_of_a_gate(gated):
    def model(x, router, w):
        return gated(x, x @ router, (x @ w).relu())

    report = analyze(model, floats(32, 64), floats(64, 1), floats(64, 64))
    assert floor_macs(report) <= 32 * 64 + 64 * 64 < report["work"]["macs"]


@pytest.mark.parametrize("is_computed", [False, True])
@pytest.mark.parametrize(
    "weighed",
    [
        lambda losses, keep: (losses * keep).sum(),
        lambda losses, keep: (losses * keep.float()).mean(),
        lambda losses, keep: torch.where(keep, losses, 0).mean() * 3,
        lambda losses, keep: (losses * keep * torch.arange(1, 33)).mean(),
    ],
)
def test_a_masked_loss_hides_its_gradients(weighed, is_computed):
    def loss(m, x, labels, keep):
        losses = F.cross_entropy(m.head(x), labels, reduction="none")
        return weighed(losses, x.norm(dim=-1) > 1 if is_computed else keep)

    model = Model(loss, head=nn.Linear(64, 8))
    report = analyze(model, floats(32, 64), indices(32), torch.ones(32, dtype=torch.bool), train="sgd")
    assert floor_macs(report) <= report["work"]["macs"] / 32


@pytest.mark.parametrize(("label", "share"), [(0, 1), (-100, 1 / 32)])
def test_label_smoothing_is_no_mask_by_itself(label, share):
    model = Model(lambda m, x, y: F.cross_entropy(m.head(x), y, label_smoothing=0.1), head=nn.Linear(64, 8))
    report = analyze(model, floats(32, 64), torch.tensor([label] + [1] * 31), train="sgd")
    assert share / 2 <= floor_macs(report) / report["work"]["macs"] <= share


def guarded_norm(x, w):
    h = x @ w
    norm = h.norm(dim=-1, keepdim=True)
    return (h * torch.where(norm > 1e-6, 1 / norm, 0)).relu() @ w


def gated_by_element(x, w):
    gate = x @ w
    return (torch.where(gate > 0, gate, 0) * (x @ w.T)) @ w


@pytest.mark.parametrize("function", [guarded_norm, gated_by_element])
def test_other_tests_of_computed_values_are_no_gates(function):
    report = analyze(function, floats(32, 64), floats(64, 64))
    assert floor_macs(report) == report["work"]["macs"]


def test_a_loop_may_pick_its_cheapest_expert():
    def mixture(m, x):
        pick = (x @ m.router).argmax(-1, keepdim=True)
        return sum((x @ up).relu().sum(-1, True) * (pick == k) for k, up in enumerate(experts))

    experts = [floats(64, width) for width in (512, 4, 256)]
    report = analyze(Model(mixture, router=floats(64, 3)), floats(32, 64))
    assert floor_macs(report) <= 32 * 64 * (3 + 4)


def test_distances_among_one_set_of_points_are_symmetric():
    report = analyze(lambda x: torch.cdist(x, x), floats(100, 64))
    assert (report["work"]["macs"], floor_macs(report)) == (100 * 100 * 64, 100 * 101 // 2 * 64)


@pytest.mark.parametrize("mode", ["zeros", "reflect", "circular"])
def test_padding_adds_no_products_to_a_fast_convolution(mode):
    report = analyze(nn.Conv2d(16, 16, 3, padding=1, padding_mode=mode), floats(1, 16, 8, 8))
    assert floor_macs(report) == 16 * 16 * 8 * 8


def test_work_on_weights_that_feeds_state_is_done_beforehand():
    state = torch.zeros(8, 64)

    def step(m, x):
        state.copy_((state @ (m.a @ m.b)).tanh())
        return x + 1

    report = analyze(Model(step, a=floats(64, 256), b=floats(256, 64)), floats(1))
    assert report["work"]["macs"] == 8 * 64 * 64


def test_the_floor_of_a_backward_pass_does_work_on_frozen_weights_beforehand():
    a, b = floats(64, 256), floats(256, 64)
    report = analyze(lambda x: torch.autograd.grad((x @ (a @ b)).tanh().sum(), x), floats(4, 64).requires_grad_())
    assert floor_macs(report) == 2 * 4 * 64 * 64 < report["work"]["macs"]


def test_a_mask_may_be_gathered_or_rectangular():
    def attend(q, k, v, bias):
        return (q @ k.T + bias).softmax(-1) @ v

    q, k, v = floats(32, 16), floats(64, 16), floats(64, 16)
    order, unread = torch.randperm(64), torch.empty(32, 64, device="meta")
    gathered = analyze(lambda q, k, v, bias: attend(q, k, v, bias[:, order]), q, k, v, floats(32, 64))
    stored = analyze(lambda q, k, v: attend(q, k, v, unread), *(each.to("meta") for each in (q, k, v)))
    assert max(floor_macs(gathered), floor_macs(stored)) <= 2 * 32 * 16


def test_a_weight_that_is_made_beforehand_in_any_way_merges_with_the_next_layer():
    model = Model(lambda self, x: x @ self.a.cumsum(0) @ self.b, a=floats(64, 512), b=floats(512, 64))
    assert floor_macs(analyze(model, floats(4, 64))) == 4 * 64 * 64
