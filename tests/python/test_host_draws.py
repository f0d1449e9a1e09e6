"""The hard floor holds for other draws from Python's `random` and NumPy."""

import importlib
import random
import secrets
import tempfile
import threading
import time
from argparse import Namespace
from random import random as imported_random
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

import solbound

LAYER = 32 * 64 * 64
GLOBAL_GENERATOR = np.random.default_rng(0)


class Stack(nn.Module):
    def __init__(self, keeps):
        super().__init__()
        self.keeps, self.rate = keeps, 0.0
        self.a, self.b = nn.Linear(64, 64), nn.Linear(64, 64)
        self.own = SimpleNamespace(python=random.Random(0), legacy=np.random.RandomState(0))
        self.options, self.coins = Namespace(generator=np.random.default_rng(0)), coins()
        next(self.coins)

    def forward(self, x):
        h = self.a(x).relu()
        return self.b(h) if self.keeps(self) else h


def analyze(model, **settings):
    return solbound.analyze(model, (torch.ones(32, 64),), hw="h100-sxm", **settings).to_dict()


def draws(report):
    return [each for each in report["assumptions"] if "`random` or NumPy" in each["text"]]


def compared_later(m):
    chance = random.uniform(0, 1)
    return chance > 1e-9


def scaled(m):
    chance = np.random.rand()
    chance *= 2
    return chance < 3


def after_a_seeded_part(m):
    state = np.random.get_state()
    np.random.seed(0)
    np.random.rand()
    np.random.set_state(state)
    return np.random.rand() > 1e-9


def seeded_by_entropy(m):
    random.seed()
    return random.random() > 1e-9


def seeded_by_the_clock(m):
    random.seed(time.time())
    return random.random() > 1e-9


def with_another_bit_generator(m):
    np.random.set_bit_generator(np.random.PCG64(0))
    return np.random.rand() > 1e-9


def by_import(m):
    from test_host_draws import GLOBAL_GENERATOR as generator

    return generator.random() > 1e-9


def coins():
    generator = random.Random(0)
    while True:
        yield generator.random()


def by_helper():
    return GLOBAL_GENERATOR.random()


@pytest.mark.parametrize(
    "keeps",
    [
        lambda m: random.random() > 1e-9,
        lambda m: np.float64(1e-9) < random.random(),
        lambda m: torch.tensor(1e-9) < random.random(),
        lambda m: random.random() < random.uniform(2, 3),
        lambda m: random.choice([1, 2]),
        lambda m: np.random.randint(1, 3),
        lambda m: np.random.binomial(1, 1 - 1e-9),
        lambda m: np.random.default_rng().random() > 1e-9,
        lambda m: random.Random().random() > 1e-9,
        lambda m: secrets.randbelow(2) + 1,
        compared_later,
        scaled,
        after_a_seeded_part,
        seeded_by_entropy,
        seeded_by_the_clock,
        with_another_bit_generator,
        lambda m: np.random.default_rng(id(m)).random() > 1e-9,
        lambda m: random.Random(id(m)).random() > 1e-9,
        lambda m: GLOBAL_GENERATOR.spawn(1)[0].random() > 1e-9,
        lambda m: sum(map(random.uniform, [0, 0], [1, 1])) < 3,
    ],
)
def test_a_draw_may_drop_layers(keeps):
    report = analyze(Stack(keeps))
    assert report["work"]["macs"] == 2 * LAYER
    assert report["bounds"]["hard_floor"]["macs"] == 0
    assert "other_paths" in {each["kind"] for each in report["credits"]}
    [assumption] = draws(report)
    assert assumption["errs"] == "upward"
    assert "test_host_draws.py:" in assumption["text"]


@pytest.mark.parametrize(
    "keeps",
    [
        lambda m: imported_random() > 1e-9,
        lambda m: m.own.python.random() > 1e-9,
        lambda m: m.own.legacy.rand() > 1e-9,
        lambda m: by_helper() > 1e-9,
        lambda m: m.options.generator.random() > 1e-9,
        lambda m: next(m.coins) > 1e-9,
        by_import,
    ],
)
def test_a_draw_is_found_by_the_state_of_its_generator(keeps):
    report = analyze(Stack(keeps))
    assert (report["work"]["macs"], report["bounds"]["hard_floor"]["macs"]) == (2 * LAYER, 0)
    assert draws(report)


def only_in_training(m):
    chance = random.uniform(0, 1)
    return not (m.training and chance < 0.5)


def only_seeds(m):
    np.random.seed(3)
    random.seed(3)
    return True


def logs_at_times(m):
    if random.random() < 0.5:
        print("still running")
    return True


def makes_a_file(m):
    with tempfile.TemporaryFile():
        return True


@pytest.mark.parametrize(
    "keeps",
    [
        lambda m: np.random.random() >= m.rate,
        lambda m: np.random.uniform(0, 1) <= 1 - m.rate,
        only_in_training,
        only_seeds,
        logs_at_times,
        makes_a_file,
    ],
)
def test_draws_that_cannot_steer_leave_the_floor_whole(keeps):
    report = analyze(Stack(keeps).eval())
    assert report["bounds"]["hard_floor"]["macs"] == report["work"]["macs"] == 2 * LAYER
    assert not draws(report)


def test_a_module_may_draw_as_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "draws_on_import.py").write_text("from random import random\nKEY = random()\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert not draws(analyze(Stack(lambda m: importlib.import_module("draws_on_import"))))
    assert draws(analyze(Stack(lambda m: importlib.import_module("draws_on_import").random())))


@pytest.mark.parametrize(
    "shorten",
    [lambda x: x[: random.randint(16, 32)], lambda x: x * torch.from_numpy(np.random.rand(32, 1) < 0.9)],
    ids=["shape", "mask"],
)
def test_a_draw_may_pick_a_shape_or_a_mask(shorten):
    layer = nn.Linear(64, 64)
    report = analyze(lambda x: layer(shorten(x)))
    assert report["work"]["macs"] > 0
    assert report["bounds"]["hard_floor"]["macs"] <= 64 * 64


def test_what_is_finished_before_a_draw_stays_in_the_floor():
    model = nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters())

    def step(x):
        model(x).relu().sum().backward()
        optimizer.step()
        return model(x) if random.random() > 1e-9 else None

    report = analyze(step)
    assert (report["work"]["macs"], report["bounds"]["hard_floor"]["macs"]) == (3 * LAYER, 2 * LAYER)


def test_a_capture_leaves_the_generators_as_they_were():
    model = Stack(lambda m: random.random() + np.random.rand() + m.own.legacy.rand() + m.own.python.random())
    states = random.getstate(), np.random.get_state()[1:3]
    analyze(model)
    assert random.getstate() == states[0]
    np.testing.assert_equal(np.random.get_state()[1:3], states[1])
    assert model.own.legacy.rand() == np.random.RandomState(0).rand()
    assert model.own.python.random() == random.Random(0).random()


def test_another_thread_keeps_its_draws():
    drawn = []

    def waits_for_a_thread(m):
        thread = threading.Thread(target=lambda: drawn.append(random.random()))
        thread.start()
        thread.join()
        return True

    assert not draws(analyze(Stack(waits_for_a_thread)))
    assert random.random() not in drawn


def test_a_model_that_draws_is_validated_on_the_same_draws():
    layer = nn.Linear(8, 8)
    assert solbound.validate(lambda x: layer(x) * np.random.rand() + random.random(), (torch.rand(4, 8),)).passed


@pytest.mark.parametrize("train", [None, "sgd"])
@pytest.mark.parametrize(("rate", "is_decided"), [(1e-9, True), (0, False)])
def test_a_jax_function_may_drop_layers(rate, is_decided, train):
    def model(params, x):
        for weight in params:
            x = jnp.tanh(x @ weight) if np.random.rand() >= rate else x
        return x

    arguments = [jnp.ones((64, 64)), jnp.ones((64, 64))], jnp.ones((32, 64))
    report = solbound.analyze(model, arguments, hw="h100-sxm", train=train).to_dict()
    assert report["work"]["macs"] == (5 if train else 2) * LAYER
    assert report["bounds"]["hard_floor"]["macs"] == (0 if is_decided else report["work"]["macs"])
    assert bool(draws(report)) == is_decided


def test_a_jax_argument_may_have_been_donated():
    donated = jnp.ones((32, 64))
    donated.delete()
    assert solbound.analyze(lambda w, x: x @ w, (jnp.ones((64, 64)), donated), hw="h100-sxm").fused.macs == LAYER
