"""Mamba's selective scan with one loop, in place of transformers' Python loop over the positions."""

from typing import Any

import torch
from torch import Tensor


def selective_scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    **_options: Any,
) -> Any:
    """The arguments have transformers' names, and positions along their last axis."""
    # Defining an operator takes PyTorch a while, and few models need this one.
    from solbound.capture.pytorch.linear_scan import linear_scan

    dt = dt if delta_bias is None else dt + delta_bias.to(dt.dtype)[:, None]
    dt = torch.nn.functional.softplus(dt) if delta_softplus else dt
    step, drive, into, out_of = (each.movedim(-1, 0) for each in (dt, dt.float() * x, B, C))
    states = linear_scan((step[..., None] * A).exp(), drive[..., None] * into[..., None, :])
    y = (states.to(x.dtype) @ out_of[..., None])[..., 0].movedim(0, -1)
    y = y if D is None else y + x * D[:, None]
    y = y if z is None else y * torch.nn.functional.silu(z)
    return (y, states[-1].clone()) if return_last_state else y
