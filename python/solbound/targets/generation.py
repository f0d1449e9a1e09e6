"""Prefill and decoding. A few steps are analysed, and the core sums those between them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from solbound import _core
from solbound.errors import InputError

_MAX_CAPTURES = 200
_LEVEL = 0.01


class Steps(NamedTuple):
    """Decode steps whose costs go evenly from those of one cache length to those of another."""

    first: int
    last: int
    passes: int

    def phase(self, step: Callable[[int], _core.Pass]) -> _core.Phase:
        return _core.Phase(step(self.first), step(self.last), self.passes)


def _is_level(first: _core.Pass, last: _core.Pass) -> bool:
    """Whether products, bytes and other operations all grow by so little that the first step can stand for all."""
    costs = zip(first.program().fused_cost(), last.program().fused_cost(), strict=True)
    return all(before <= after <= before * (1 + _LEVEL) for before, after in costs)


def decode_phases(step: Callable[[int], _core.Pass], lengths: range, limits: Sequence[int]) -> dict[Steps, _core.Phase]:
    """Covers the cache `lengths`. `step` analyses one of them, and `limits` are where costs are known to bend."""
    analysed = cache(step)

    def cover(first: int, last: int) -> Iterator[Steps]:
        if analysed.cache_info().currsize > _MAX_CAPTURES:
            raise InputError(
                f"this model's cost changes so unevenly with the cache length that {_MAX_CAPTURES} captures do not "
                "cover it; give a smaller --generate"
            )
        steps = Steps(first, last, last - first + 1)
        # An odd distance from the first, since what pads the cache to a block size would pass at a round one.
        inner = first + ((last - first) // 2 | 1)
        if first == last or steps.phase(analysed).predicts(analysed(inner), inner - first):
            yield steps
        elif _is_level(analysed(first), analysed(last)):
            # A compressed cache grows in stairs, which would otherwise take a capture each.
            yield Steps(first, first, last - first)
            yield Steps(last, last, 1)
        else:
            middle = min(inner, last - 1)
            yield from cover(first, middle)
            yield from cover(middle + 1, last)

    starts = sorted({lengths.start, lengths.stop, *(limit for limit in limits if limit in lengths)})
    return {steps: steps.phase(analysed) for start, stop in pairwise(starts) for steps in cover(start, stop - 1)}
