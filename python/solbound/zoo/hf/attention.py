"""Attention as a server runs it: one kernel, and while decoding, latent keys and values that are never expanded."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from solbound.capture.pytorch.recorder import Recorder

Attend = Callable[..., tuple[Tensor, Any]]


def _keep_latent(latent: Tensor, rotary: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([latent, rotary], -1), latent


def _attend_latent(attend: Attend, module: Any, query: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
    """Applies the expansion to the one query and its result, in place of every cached position."""
    plain = module.qk_nope_head_dim
    for_keys, for_values = module.kv_b_proj.weight.unflatten(0, (query.shape[1], -1)).split(
        [plain, module.v_head_dim], 1
    )
    absorbed = torch.einsum("bhqd,hdl->bhql", query[..., :plain], for_keys)
    mixed, _ = attend(module, torch.cat([absorbed, query[..., plain:]], -1), *args, **kwargs)
    return torch.einsum("bqhl,hdl->bqhd", mixed, for_values), None


@contextmanager
def _wrapping(wrap: Callable[..., Any]) -> Iterator[None]:
    find = ALL_ATTENTION_FUNCTIONS.get_interface
    with patch.object(ALL_ATTENTION_FUNCTIONS, "get_interface", lambda *args: partial(wrap, find(*args))):
        yield


@contextmanager
def absorbing(model: torch.nn.Module) -> Iterator[None]:
    """For multi-head latent attention. The sums come in another order, with far fewer products."""
    latent = {each for each in model.modules() if "kv_b_proj" in each._modules and hasattr(each, "expand_kv")}

    def wrap(attend: Attend, module: Any, *args: Any, **kwargs: Any) -> Any:
        return (partial(_attend_latent, attend) if module in latent else attend)(module, *args, **kwargs)

    with ExitStack() as stack:
        for kind in {type(each) for each in latent}:
            stack.enter_context(patch.object(kind, "expand_kv", staticmethod(_keep_latent)))
        stack.enter_context(_wrapping(wrap))
        yield


@contextmanager
def as_one_kernel() -> Iterator[None]:
    """Keeps scores, and keys that are repeated for a group of heads, out of the unfused bound's traffic."""

    def wrap(attend: Attend, *args: Any, **kwargs: Any) -> Any:
        body = partial(attend, *args, **kwargs)
        return Recorder.current().kernel("attention", body, attend, args, kwargs)

    with _wrapping(wrap):
        yield
