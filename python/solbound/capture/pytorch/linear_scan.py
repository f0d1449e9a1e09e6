"""A linear recurrence as one operator, which the core lowers to a loop."""

import torch
from torch import Tensor


@torch.library.custom_op("solbound::linear_scan", mutates_args=())
def linear_scan(factors: Tensor, addends: Tensor) -> Tensor:
    """Along the first axis, `state = factor * state + addend` from a state of zero."""
    states = addends.clone(memory_format=torch.contiguous_format)
    for step in range(1, len(states)):
        states[step] += factors[step] * states[step - 1]
    return states


linear_scan.register_fake(lambda factors, addends: addends.new_empty(addends.shape))
