"""The recurrence of the delta rule as one operator, which the core lowers to a loop over the chunks."""

import torch
from torch import Tensor


def delta_steps(
    values: Tensor, queries: Tensor | None, keys: Tensor, decays: Tensor, initial: Tensor
) -> tuple[Tensor, Tensor]:
    """The state before each chunk and after the last; and the values, less what the state held for `queries`."""
    states, fresh = [initial], []
    for chunk, (own, key, decay) in enumerate(zip(values, keys, decays, strict=True)):
        fresh.append(own if queries is None else own - queries[chunk] @ states[-1])
        states.append(decay * states[-1] + key.mT @ fresh[-1])
    return torch.stack(states), torch.stack(fresh)


@torch.library.custom_op("solbound::delta_scan", mutates_args=())
def delta_scan(values: Tensor, queries: Tensor, keys: Tensor, decays: Tensor, initial: Tensor) -> tuple[Tensor, Tensor]:
    return delta_steps(values, queries, keys, decays, initial)


delta_scan.register_fake(
    lambda values, queries, keys, decays, initial: (
        values.new_empty(len(values) + 1, *initial.shape),
        values.new_empty(values.shape),
    )
)
