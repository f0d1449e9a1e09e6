"""Small settings of named sizes."""

import itertools
import math
import random
from collections.abc import Callable, Collection, Iterator
from functools import partial

from solbound.validation.reference import Sizes

Accepts = Callable[[Sizes], bool]
_DRAWS = 3
_MOST = 2**25
"""For the product of the three largest sizes."""


class _SizeSampler:
    """Sizes keep the order that they have at full size, so that a window stays shorter than its sequence."""

    def __init__(self, full: Sizes, fixed: Collection[str], seed: int) -> None:
        self.full, self.random = full, random.Random(seed)
        self.kept = {name: full[name] for name in fixed}
        self.order = self.random.sample([name for name in full if name not in fixed], len(full) - len(self.kept))
        self.least = max((value for value in self.kept.values() if value <= 16), default=0)

    def rising(self, step: Callable[[str, int, Sizes], int], start: int = 2) -> dict[str, int]:
        setting, last = dict(self.kept), max(self.least, start)
        for name in sorted(self.order, key=self.full.__getitem__):
            last = step(name, last, setting)
            while last in setting.values():
                last = step(name, last, setting)
            setting[name] = last
        return {name: setting[name] for name in self.full}

    def plain(self, spread: int = 3) -> dict[str, int]:
        return self.rising(lambda _, last, __: last + self.random.randint(1, spread))

    def multiples(self, pivot: str) -> dict[str, int]:
        def step(name: str, last: int, setting: Sizes) -> int:
            unit = setting.get(pivot, 1) if self.full[name] % self.full[pivot] == 0 else 1
            return (last // unit + self.random.randint(1, 2)) * unit

        return self.rising(step, start=1)

    def doubling(self) -> dict[str, int]:
        start = self.random.choice((1, 2, 4))
        return self.rising(lambda _, last, __: 1 << last.bit_length(), start)

    def blocks(self, unit: int) -> dict[str, int]:
        def step(name: str, last: int, _: Sizes) -> int:
            own = unit if self.full[name] % unit == 0 else 1
            return (last // own + self.random.randint(1, 2)) * own

        return self.rising(step)

    def tied(self) -> dict[str, int]:
        setting = self.plain()
        shared = {self.full[name]: setting[name] for name in self.order}
        return setting | {name: shared[self.full[name]] for name in self.order}

    def families(self) -> list[Callable[[], dict[str, int]]]:
        pivots = [name for name in sorted(self.full, key=self.full.__getitem__) if 1 < self.full[name] <= 128]
        multiples = [partial(self.multiples, name) for name in pivots]
        blocks = [partial(self.blocks, unit) for unit in (8, 32, 128, 1024)]
        return [self.plain, *multiples, self.doubling, self.tied, partial(self.plain, 16), *blocks]

    def relaxed(self, setting: dict[str, int], accepts: Accepts) -> dict[str, int]:
        """Takes each size off the multiples and ties that the source does not need."""
        for name in self.order:
            for step in self.random.sample((-1, 1), 2):
                moved = setting | {name: setting[name] + step}
                if moved[name] > 1 and moved[name] not in setting.values() and accepts(moved):
                    setting = moved
                    break
        return setting


def small_settings(
    full: Sizes, accepts: Accepts = lambda _: True, seed: int = 0, fixed: Collection[str] = ()
) -> Iterator[dict[str, int]]:
    """Settings that `accepts` takes, without repeats: pairwise unequal and above 1 where it allows that.

    Those in `fixed` keep their value. It ends when no new setting is found.
    """
    sampler = _SizeSampler(full, fixed, seed)
    seen: list[Sizes] = []
    for family in sampler.families():
        misses = 0
        while misses < _DRAWS * (4 if seen else 1):
            # Sizes that are equal at full size take turns to be the larger.
            sampler.order.reverse()
            setting = family()
            is_taken = math.prod(sorted(setting[name] for name in sampler.order)[-3:]) <= _MOST and accepts(setting)
            if is_taken and family != sampler.plain:
                setting = sampler.relaxed(setting, accepts)
            if is_taken and setting not in seen:
                misses = 0
                seen.append(setting)
                yield setting
            else:
                misses += 1


def enlarged(full: Sizes, small: Sizes, name: str, least: int, fixed: Collection[str] = ()) -> Iterator[Sizes]:
    """Forms of `small` where one size is at least `least`. Those that are larger at full size stay larger."""
    above = sorted((each for each in full if full[each] > full[name] and each not in fixed), key=full.__getitem__)
    factor, power = -(-least // small[name]), 1 << (least - 1).bit_length()
    yield {**small, **dict(zip([name, *above], itertools.count(least)))}
    yield {**small, **{each: small[each] * factor for each in (name, *above)}}
    yield {**small, **{each: power << rank for rank, each in enumerate((name, *above))}}
    yield {**small, **{each: small[each] * factor for each in full if full[each] >= full[name] and each not in fixed}}
