"""Which sizes of a source can be varied, and how its shapes follow from them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from solbound.errors import InputError
from solbound.translation.reference import Sizes
from solbound.translation.sources.extents import evaluate, fit
from solbound.translation.sources.runnable import MOST_ELEMENTS, BrokenSourceError, Runnable, Shapes, written
from solbound.translation.sources.settings import small_settings, stretched

_TUNING = re.compile(r"(^|_)(block|tile|warps|stages|unroll|seed)(_|$)", re.IGNORECASE)
_MOST_POINTS = 2**25
"""The product of the varied sizes stands in for the work of a run."""
_ROUNDS = 6


class Shaping:
    def __init__(self, source: Runnable) -> None:
        self._source, self._full = source, source.sizes
        self._probed: dict[tuple[int, ...], Shapes | None] = {}
        self._fault: str | None = None
        self.expressions: Mapping[str, tuple[str, ...]] = {}
        at_full = source.weigh(self._full)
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
                # A count of blocks looks like the constant 1 until a size outgrows a block.
                far = (self.stretch(settings[0], name, (1031, 263, 67), MOST_ELEMENTS) for name in sorted(varied))
                trials += [each for each in far if each]
            if is_fitted and all(self.predicts(each) for each in trials):
                return True
            settings += trials
        self._fault = self._fault or "no expression of the sizes gives its shapes"
        return False

    def _fit(self, seen: list[tuple[Sizes, Shapes]], at_full: Shapes | None) -> bool:
        first = seen[0][1]
        ranks = [{name: len(shape) for name, shape in shapes.items()} for _, shapes in seen]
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

    def _predicted(self, sizes: Sizes) -> Shapes:
        return {name: tuple(evaluate(each, sizes) for each in shape) for name, shape in self.expressions.items()}

    def predicts(self, sizes: Sizes) -> bool:
        return self._accepts(sizes) and self._probe(sizes) == self._predicted(sizes)

    def settings(self, seed: int) -> Iterator[Sizes]:
        """Those come first in which no extent is 1 by chance, as that of a window which only just fits."""
        at_full = self._predicted(self._full)

        def is_roomy(sizes: Sizes) -> bool:
            shapes = self._predicted(sizes).items()
            pairs = (pair for name, shape in shapes for pair in zip(shape, at_full[name], strict=True))
            return all(small > 1 or full <= 1 for small, full in pairs) and self.predicts(sizes)

        yield from small_settings(self._full, is_roomy, seed, self.fixed)
        yield from (each for each in small_settings(self._full, self.predicts, seed, self.fixed) if not is_roomy(each))

    def stretch(
        self, small: Sizes, name: str, targets: Iterable[int], elements: int, keeps_order: bool = True
    ) -> Sizes | None:
        """A setting in which a size reaches the first of the targets that can be afforded, or its full value."""
        for target in (min(each, self._full[name]) for each in targets):
            others = self.fixed if keeps_order else self._full.keys() - {name}
            for sizes in stretched(self._full, small, name, target, others) if target > small[name] else ():
                points = math.prod(value for each, value in sizes.items() if each not in self.fixed)
                held = sum(map(math.prod, self._predicted(sizes).values()))
                if points <= _MOST_POINTS and held <= elements and self._accepts(sizes):
                    return sizes
        return None
