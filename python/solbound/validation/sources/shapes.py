"""Which sizes of a source can be varied, and how its shapes follow from them."""

import math
import random
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from solbound.errors import InputError
from solbound.validation.reference import Sizes
from solbound.validation.sources.extents import evaluate, fit
from solbound.validation.sources.runnable import (
    MOST_ELEMENTS,
    BrokenSourceError,
    Runnable,
    Shapes,
    TooLargeError,
    written,
)
from solbound.validation.sources.settings import enlarged, small_settings

_TUNING = re.compile(r"(^|_)(block|tile|warps|stages|unroll|seed)(_|$)", re.IGNORECASE)
_MOST_POINTS = 2**25
"""The product of the varied sizes stands in for the work of a run."""
_MOST_HELD = 2**19
_FARTHEST = 4099
"""With both limits, a run stays small even if it is quadratic in a vector or cubic in the side of a matrix."""
_ROUNDS = 6


class ShapeModel:
    def __init__(self, source: Runnable) -> None:
        self._source, self._full = source, source.sizes
        self._probed: dict[tuple[int, ...], Shapes | None] = {}
        self._fault: str | None = None
        self.expressions: Mapping[str, tuple[str, ...]] = {}
        at_full = source.infer_shapes(self._full)
        for fixed in self._choices_of_fixed():
            self.fixed = fixed
            if self._find(at_full):
                return
        raise InputError(f"{source.description}: {self._fault}")

    def _choices_of_fixed(self) -> Iterator[set[str]]:
        """The smallest numbers are axes, strides and paddings far more often than extents."""
        full = self._full
        base = {name for name, value in full.items() if value <= 3 or _TUNING.search(name)}
        choices = [base, base | {name for name in full if full[name] <= 16}]
        choices += [base | {name} for name in sorted(full, key=full.__getitem__) if full[name] <= 4096]
        choices += [base | {name for name in full if full[name] <= most} for most in (64, 256)]
        for position, choice in enumerate(choices):
            if choice not in choices[:position] and math.prod(full[name] for name in choice - base) <= MOST_ELEMENTS:
                yield choice

    def _probe(self, sizes: Sizes) -> Shapes | None:
        key = tuple(sizes[name] for name in self._full)
        if key not in self._probed:
            try:
                self._probed[key] = self._source.probe(sizes)
            except BrokenSourceError:
                raise
            except InputError as error:
                # The first setting is the smallest, so the others need not be allocated too.
                if isinstance(error, TooLargeError) and not self._probed:
                    raise InputError(f"{self._source.description}: {error}") from error
                self._probed[key] = None
                self._fault = self._fault or f"it runs at no small size. At {written(sizes) or 'its own'}: {error}"
        return self._probed[key]

    def _accepts(self, sizes: Sizes) -> bool:
        shapes = self._probe(sizes)
        return shapes is not None and all(0 not in shape for shape in shapes.values())

    def _find(self, at_full: Shapes | None) -> bool:
        fresh = small_settings(self._full, self._accepts, fixed=self.fixed)
        varied = self._full.keys() - self.fixed
        settings: list[Sizes] = list(islice(fresh, 3 if self._source.stated else len(varied) + 4))
        if not settings:
            self._fault = self._fault or "it has an empty tensor at every small size"
            return False
        if self._source.stated is not None:
            self.expressions = self._source.stated
            return len(settings) > 1 or not varied
        if any(len({each[name] for each in settings}) == 1 for name in varied):
            self._fault = "it runs at too few small sizes to show how its shapes follow from them"
            return False
        for _ in range(_ROUNDS):
            is_fitted = self._fit([(each, self._probe(each) or {}) for each in settings], at_full)
            trials: list[Sizes] = list(islice(fresh, 2 if is_fitted else 6))
            if is_fitted and at_full is None:
                trials += self._larger_settings((trials or settings)[-1], len(settings))
            if is_fitted and all(self.predicts(each) for each in trials):
                return True
            settings += trials
        self._fault = self._fault or "no expression of the sizes gives its shapes"
        return False

    def _larger_settings(self, small: Sizes, seed: int) -> Iterator[Sizes]:
        """Settings on the way to full size. A count of blocks looks like the constant 1 until a size outgrows one."""
        varied, shift = [name for name in self._full if name not in self.fixed], random.Random(seed).randrange
        for name in varied:
            if sizes := self.enlarge(small, name, (_FARTHEST, 1031, 263, 67)):
                yield sizes
        for power in (0.4, 0.6, 0.8):
            steps = {name: int(min(self._full[name], _FARTHEST) ** power) + shift(2) for name in varied}
            sizes = {name: value + steps.get(name, 0) for name, value in small.items()}
            if self._is_within_budget(sizes):
                yield sizes

    def _is_within_budget(self, sizes: Sizes) -> bool:
        points = math.prod(value for name, value in sizes.items() if name not in self.fixed)
        held = sum(map(math.prod, self.predicted(sizes).values()))
        return points <= _MOST_POINTS and held <= _MOST_HELD and self._accepts(sizes)

    def _fit(self, seen: list[tuple[Sizes, Shapes]], at_full: Shapes | None) -> bool:
        first = seen[0][1]
        ranks = [{name: len(shape) for name, shape in shapes.items()} for _, shapes in seen]
        # A mask is no operand, but without values it cannot be told from one.
        at_full = at_full and {name: shape for name, shape in at_full.items() if name not in self._source.masks}
        seen += [(self._full, at_full)] if at_full else []
        if any(each != ranks[0] for each in ranks) or (at_full and {n: len(s) for n, s in at_full.items()} != ranks[0]):
            self._fault = "the number of its tensors or of their axes changes with the sizes"
            return False
        found = {}
        for name, shape in first.items():
            extents = []
            for axis in range(len(shape)):
                extent = fit([each for each, _ in seen], [shapes[name][axis] for _, shapes in seen], self._full)
                if extent is None:
                    self._fault = f"no expression of the sizes gives axis {axis} of '{name}'; make that extent a size"
                    return False
                extents.append(extent)
            found[name] = tuple(extents)
        self.expressions = found
        return True

    def predicted(self, sizes: Sizes) -> Shapes:
        return {name: tuple(evaluate(each, sizes) for each in shape) for name, shape in self.expressions.items()}

    def predicts(self, sizes: Sizes) -> bool:
        return self._accepts(sizes) and self._probe(sizes) == self.predicted(sizes)

    def settings(self, seed: int) -> Iterator[Sizes]:
        """Those come first in which no extent is 1 by chance, as that of a window which only just fits."""
        at_full = self.predicted(self._full)

        def has_no_chance_ones(sizes: Sizes) -> bool:
            shapes = self.predicted(sizes).items()
            pairs = (pair for name, shape in shapes for pair in zip(shape, at_full[name], strict=True))
            return all(small > 1 or full <= 1 for small, full in pairs) and self.predicts(sizes)

        yield from small_settings(self._full, has_no_chance_ones, seed, self.fixed)
        yield from (
            each for each in small_settings(self._full, self.predicts, seed, self.fixed) if not has_no_chance_ones(each)
        )

    def enlarge(self, small: Sizes, name: str, targets: Iterable[int], keeps_order: bool = True) -> Sizes | None:
        """A setting in which a size reaches the first of the targets that can be afforded, or its full value."""
        for target in (min(each, self._full[name]) for each in targets):
            others = self.fixed if keeps_order else self._full.keys() - {name}
            for sizes in enlarged(self._full, small, name, target, others) if target > small[name] else ():
                if self._is_within_budget(sizes):
                    return sizes
        return None
