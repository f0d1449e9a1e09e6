"""Operators in terms of others, for those that the core has no lowering of."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from solbound.capture.schema import Operator

aten = torch.ops.aten


def find_decomposition(operator: Operator) -> Callable[..., Any] | None:
    overload = operator.overload
    if overload.namespace == "prims":
        return getattr(overload, "impl_aten", None)
    if overload.namespace != "aten":
        return None
    if overload in decomposition_table:
        return decomposition_table[overload]
    if operator.has_kernel(DispatchKey.CompositeExplicitAutograd):
        return partial(overload._op_dk, DispatchKey.CompositeExplicitAutograd)
    return None


def _is_mask(index: torch.Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _as_positions(indices: list[torch.Tensor | None]) -> list[torch.Tensor | None]:
    return [each for index in indices for each in (index.nonzero().unbind(1) if index is not None and _is_mask(index) else [index])]


def _masked_select(values: torch.Tensor, mask: torch.Tensor) -> Any:
    values, mask = torch.atleast_1d(torch.broadcast_tensors(values, mask))
    return aten.index(values, [mask])


def without_masks(overload: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any] | None:
    """Indexing by a mask as the kernels that PyTorch runs for it; None for any other call."""
    if overload is aten.masked_select.default:
        return partial(_masked_select, *args)
    puts = (aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)
    if (overload is not aten.index.Tensor and overload not in puts) or not any(map(_is_mask, args[1])):
        return None
    target, indices, *rest = args
    masks = [index for index in indices if index is not None]
    if overload in puts and len(masks) == 1 and rest[0].numel() == 1 and not any(rest[1:2]):
        # One value needs no positions, so this works without knowing the mask.
        trailing = target.dim() - [index is not None for index in indices].index(True) - masks[0].dim()
        fill = target.masked_fill if overload is aten.index_put.default else target.masked_fill_
        return lambda: fill(masks[0].bool().reshape(*masks[0].shape, *[1] * trailing), rest[0].reshape(()))
    return lambda: overload(target, _as_positions(indices), *rest, **kwargs)
