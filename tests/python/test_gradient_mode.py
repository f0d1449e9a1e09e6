"""Whether a call differentiates, and which gradients it leaves behind."""

import pytest
import torch
import torch.nn.functional as F
from torch import is_grad_enabled, nn
from torch.autograd import grad

import solbound

LAYER = nn.Linear(8, 8, bias=False).requires_grad_(False)
FORWARD = 4 * 64


def macs(target, *args):
    return solbound.analyze(target, args, hw="h100-sxm").to_dict()["work"]["macs"]


def leaf(*shape):
    return torch.empty(shape, requires_grad=True)


def learn(loss):
    loss.backward()


def learns():
    return torch.is_grad_enabled()


def asks_the_mode(loss, _x):
    if torch.is_grad_enabled():
        loss.backward()


def asks_by_another_name(loss, _x):
    if is_grad_enabled():
        loss.backward()


def asks_and_delegates(loss, _x):
    if loss.requires_grad:
        learn(loss)


def delegates_both(loss, _x):
    if learns():
        learn(loss)


def asks_the_node(loss, x):
    return grad(loss, x) if loss.grad_fn is not None else loss


def insists(loss, x):
    assert loss.requires_grad
    return getattr(torch.autograd, "gr" + "ad")(loss, x)


def retains(loss, x):
    loss.retain_grad()
    return grad(loss, x)


def hooks_several(loss, x):
    torch.autograd.graph.register_multi_grad_hook([loss], lambda _: None)
    return grad(loss, x)


def starts_at_an_edge(loss, x):
    return grad(torch.autograd.graph.get_gradient_edge(loss), x, torch.ones(()))


class Trainer:
    def finish(self, loss, _x):
        if torch.is_grad_enabled():
            self.update(loss)

    def update(self, loss):
        loss.backward()


FINISHERS = [asks_the_mode, asks_and_delegates, delegates_both, asks_the_node, insists, retains, Trainer().finish]
FINISHERS += [hooks_several, starts_at_an_edge]


@pytest.mark.parametrize("finish", [*FINISHERS, asks_by_another_name])
def test_a_backward_pass_in_a_helper(finish):
    assert macs(lambda x: finish(LAYER(x).square().sum(), x), leaf(4, 8)) == 2 * FORWARD


@pytest.mark.parametrize("finish", FINISHERS)
def test_a_backward_pass_in_a_callback(finish):
    callbacks = [finish]
    assert macs(lambda x: callbacks[0](LAYER(x).square().sum(), x), leaf(4, 8)) == 2 * FORWARD


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_code_that_asks_the_mode_can_be_scripted_during_the_call():
    def scaled(x):
        return 2 * x if torch.is_grad_enabled() else x

    assert macs(lambda x: torch.jit.script(scaled)(LAYER(x)), torch.empty(4, 8)) == FORWARD


def test_a_model_that_fails_is_run_once():
    calls = []

    def fails(x):
        calls.append(x)
        return x @ x

    with pytest.raises(solbound.InputError):
        macs(fails, torch.empty(4, 8))
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (F.scaled_dot_product_attention, [(2, 16, 8)] * 3),
        (lambda x, w: F.rms_norm(LAYER(x.detach()), [8], w), [(4, 8), (8,)]),
        (
            lambda x, w, u: torch.lstm(x, [torch.ones(1, 2, 4)] * 2, [w, u], False, 1, 0, True, False, False)[0],
            [(5, 2, 8), (16, 8), (16, 4)],
        ),
    ],
)
def test_leaves_that_go_straight_into_a_whole_kernel(layer, shapes):
    direct = macs(lambda *x: layer(*x).square().sum().backward(), *(leaf(*each) for each in shapes))
    copied = macs(lambda *x: layer(*(each * 1 for each in x)).square().sum().backward(), *(leaf(*s) for s in shapes))
    assert direct == copied > 0


def test_the_gradients_of_a_recurrent_module():
    lstm = nn.LSTM(8, 4)
    forward = macs(lstm, torch.empty(5, 2, 8))
    assert macs(lambda x: lstm(x)[0].square().sum().backward(), torch.empty(5, 2, 8)) > 2 * forward
