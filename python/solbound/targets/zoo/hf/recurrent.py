"""Recurrent layers as their fast kernels run them: one kernel, in small chunks, with products in the model's type."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from solbound.capture.patches.symbol import Patch
from solbound.capture.patches.transformers_kernels import DELTA_RULES, MAMBA2_SCAN, MAMBA_SCAN, Shared, shared_functions
from solbound.errors import InputError
from solbound.targets.zoo.hf.attention import one_kernel
from solbound.targets.zoo.hf.scan import selective_scan

_CHUNK, _TRAINING_CHUNK = 16, 64
"""The work grows with the chunk. No matrix unit takes a smaller one, and no kernel with a backward pass does."""
STATE_FIELDS = ("mamba_ssm_dtype", "mamba_ssm_cache_dtype")
_STATE_TYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16, "auto": None}


def _chunk_states(values: Tensor, queries: Tensor | None, keys: Tensor, decays: Tensor, initial: Tensor) -> Any:
    # Defining an operator takes PyTorch a while, and few models need these.
    from solbound.capture.pytorch.linear_scan import linear_scan
    from solbound.targets.zoo.hf.delta_scan import delta_scan, delta_steps

    if len(values) == 1 or values.requires_grad:
        return delta_steps(values, queries, keys, decays, initial)
    if queries is not None:
        return delta_scan(values, queries, keys, decays, initial)
    added = torch.cat([initial[None], keys.mT @ values])
    return linear_scan(torch.cat([decays[:1], decays]).expand_as(added), added), values


def _chunked(
    query: Tensor, key: Tensor, value: Tensor, gate: Tensor, beta: Tensor | None, initial: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Gated linear attention, and with `beta` the delta rule. The axes are batch, position, head and channel.

    `gate` is the logarithm of the decay, for a head or for each channel of its keys. Heads may share queries and keys.
    """
    batch, length, heads, _ = value.shape
    dtype, size = value.dtype, min(length, _TRAINING_CHUNK if value.requires_grad else _CHUNK)

    def chunks(tensor: Tensor) -> Tensor:
        padded = functional.pad(tensor, (0, 0, 0, 0, 0, -length % size))
        return torch.unflatten(padded, 1, (-1, size)).permute(1, 0, 3, 2, 4).flatten(1, 2)

    def by_head(tensor: Tensor) -> Tensor:
        return tensor.repeat_interleave(batch * heads // tensor.shape[1], 1)

    def decayed(tensor: Tensor, exponent: Tensor) -> Tensor:
        return (by_head(tensor) * exponent.exp()).to(dtype)

    query, key, value, total = chunks(query), chunks(key), chunks(value), chunks(gate.float()).cumsum(2)
    last = total[:, :, -1:]

    def with_keys(left: Tensor) -> Tensor:
        if total.shape[-1] == 1:
            return decayed(left @ key.mT, total - total.mT)
        return decayed(left, total) @ decayed(key, -total).mT

    delta_keys = None
    if beta is not None:
        share = chunks(beta)
        delta_keys, value = (decayed(key, total) * share).to(dtype), (value * share).to(dtype)
        if size > 1:
            system = (with_keys(key) * share).tril(-1).float()
            solve = partial(torch.linalg.solve_triangular, system, upper=False, unitriangular=True)
            delta_keys, value = solve(delta_keys.float()).to(dtype), solve(value.float()).to(dtype)
    shape = (batch * heads, key.shape[-1], value.shape[-1])
    initial = value.new_zeros(shape) if initial is None else initial.reshape(shape).to(dtype)
    states, fresh = _chunk_states(value, delta_keys, decayed(key, last - total), last.exp().mT.to(dtype), initial)
    output = decayed(query, total) @ states[:-1] + with_keys(query).tril() @ fresh
    output = output.unflatten(1, (batch, heads)).permute(1, 0, 3, 2, 4).flatten(1, 2)[:, :length]
    return output.contiguous(), states[-1].unflatten(0, (batch, heads))


# These two have the arguments of transformers' functions.


def delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **_options: Any,
) -> tuple[Tensor, Tensor | None]:
    if use_qk_l2norm_in_kernel:
        query, key = (each * (each.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for each in (query, key))
    query, key = (query * query.shape[-1] ** -0.5).to(value.dtype), key.to(value.dtype)
    output, state = _chunked(query, key, value, g if g.dim() == 4 else g[..., None], beta[..., None], initial_state)
    return output, state if output_final_state else None


def state_space_dual(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, float("inf")),
    return_final_states: bool = False,
    **_options: Any,
) -> Any:
    """Mamba-2's scan."""
    dt = dt if dt_bias is None else dt + dt_bias.to(dt.dtype)
    dt = (functional.softplus(dt) if dt_softplus else dt).clamp(*dt_limit)[..., None]
    initial = None if initial_states is None else initial_states.mT
    output, state = _chunked(C, B, (hidden_states * dt).to(hidden_states.dtype), A[:, None] * dt, None, initial)
    output = output if D is None else output + D[:, None].to(output.dtype) * hidden_states
    return (output, state.mT) if return_final_states else output


def _state_type(config: Any, floats: torch.dtype) -> torch.dtype:
    """Servers hold a state in the model's type, unless its file names another."""
    for name in STATE_FIELDS:
        if (stated := getattr(config, name, None) or "auto") not in _STATE_TYPES:
            raise InputError(f'"{name}" is {stated!r}, which is none of {", ".join(_STATE_TYPES)}')
        floats = _STATE_TYPES[stated] or floats
    return floats


def _with_state_in(dtype: torch.dtype, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    if not isinstance(result, tuple) or result[1] is None:
        return result
    return result[0], result[1].to(dtype, memory_format=torch.contiguous_format, copy=True)


def fused_scans(model: Any) -> Patch:
    def as_kernel(function: Callable[..., Any], _own: Any, /, *args: Any, **kwargs: Any) -> Any:
        dtype = _state_type(model.config.get_text_config(decoder=True), model.dtype)
        return one_kernel(function.__name__, partial(_with_state_in, dtype, function), *args, **kwargs)

    scans: dict[Shared, Callable[..., Any]] = dict.fromkeys(DELTA_RULES, delta_rule)
    scans[MAMBA2_SCAN] = state_space_dual
    # Mamba's scan has no gradient here. It has no products of matrices either.
    if not torch.is_grad_enabled():
        scans[MAMBA_SCAN] = selective_scan
    kinds = {type(each) for each in model.modules()}
    return shared_functions(kinds, {name: partial(as_kernel, function) for name, function in scans.items()})
