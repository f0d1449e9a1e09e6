"""Finds how far from some sizes one op graph with formulas holds.

Model code compares sizes with limits, so a graph that captures confirm at every corner of a range holds inside it. Code
that asks whether a size is a multiple of something is caught by one more capture, at round sizes.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import product

from solbound.errors import InputError
from solbound.targets.captured import Captured, Piece
from solbound.targets.formulas import Graph, Mismatch, Samples, SizedGraph
from solbound.targets.sizing import Sizes

SMALLEST = Sizes()
"""PyTorch copies less where an axis has one element, and an empty cache is no tensor, so these are other programs."""
LEAST = Sizes(2, 2, 1)
MOST = Sizes(1 << 12, 1 << 20, 1 << 21)
"""Beyond these, attention's scores could have 2^63 bytes."""
_GROWTH = (4, 64)
"""Lengths are tried in steps, so that a loop over the tokens is noticed before it is long."""
_ROUGH_BISECTIONS = 4
_MOST_CUTS = 6


def free_sizes(sizes: Sizes) -> tuple[str, ...]:
    """Those that a graph from this capture could keep."""
    return tuple(name for name, size, smallest in zip(Sizes._fields, sizes, SMALLEST, strict=True) if size > smallest)


def _roundest(low: int, high: int) -> int:
    multiple = 1
    for factor in (*[2] * 10, 3, 5, 5, 5, 7):
        if high // (multiple * factor) * multiple * factor >= low:
            multiple *= factor
    return -(-low // multiple) * multiple


def _between(low: Sizes, sizes: Sequence[int], high: Sizes) -> Sizes:
    return Sizes(*(min(max(each), most) for *each, most in zip(low, sizes, high, strict=True)))


def _apart_from_text(captured: Captured) -> Captured:
    return captured._replace(text="")


class _Fit:
    def __init__(self, capture: Callable[[Sizes], Captured], samples: Samples) -> None:
        self._capture, self.seed = capture, samples.points[0]
        self._first = capture(self.seed)
        graphs = [Graph(self._first.text), *map(self._graph, samples.points[1:])]
        self._sized = SizedGraph(graphs, samples)
        self._known = dict.fromkeys(samples.points, True)

    def _graph(self, sizes: Sizes) -> Graph:
        try:
            captured = self._capture(sizes)
        except InputError:
            raise Mismatch from None
        if _apart_from_text(captured) != _apart_from_text(self._first):
            raise Mismatch
        graph = Graph(captured.text)
        # Other values of the inputs could have taken another path.
        if any(kernel["conditional"] for kernel in graph.tables["kernels"]):
            raise Mismatch
        return graph

    def holds(self, sizes: Sizes) -> bool:
        if sizes not in self._known:
            self._known[sizes] = False
            with suppress(Mismatch):
                self._known[sizes] = self._sized.predicts(self._graph(sizes), sizes)
        return self._known[sizes]

    def piece(self, low: Sizes, high: Sizes) -> Piece | None:
        """None if a capture inside has differed: the program then changes back and forth, and corners prove nothing."""
        found = Piece(low, high, self._first._replace(text=self._sized.to_json()))
        return found if all(holds for sizes, holds in self._known.items() if found.covers(sizes)) else None


def _checks(seed: Sizes, low: Sizes, high: Sizes) -> Iterator[Sizes]:
    for factor in _GROWTH if (low.prompt, low.context) != (high.prompt, high.context) else ():
        yield _between(low, (seed.batch + 2, seed.prompt * factor + 3, seed.context * factor + 5), high)
    # Limits are on the tokens of the whole batch, so the batch is low or high with the lengths.
    yield high
    yield low
    for prompt, context in product({low.prompt, high.prompt}, {low.context, high.context}):
        if (prompt, context) != low[1:]:
            yield Sizes(high.batch, prompt, context)


def _last_holding(holds: Callable[[int], bool], good: int, bad: int, likely: Collection[int], is_exact: bool) -> int:
    bisections = 0
    while abs(bad - good) > 1:
        low, high = sorted((good, bad))
        near = sorted({each + step for each in likely for step in (-1, 0, 1) if low < each + step < high})
        if not near and not is_exact and (bisections := bisections + 1) > _ROUGH_BISECTIONS:
            break
        middle = near[len(near) // 2] if near else max(math.isqrt(low * high), low + 1)
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good


def _edge(fit: _Fit, bad: Sizes, likely: Collection[int], is_exact: bool) -> Sizes:
    """`bad`, with the sizes at fault moved back towards the seed until the graph holds."""
    for name in reversed(Sizes._fields):
        if not fit.holds(fit.seed._replace(**{name: getattr(bad, name)})):

            def holds(size: int, name: str = name) -> bool:
                return fit.holds(fit.seed._replace(**{name: size}))

            last = _last_holding(holds, getattr(fit.seed, name), getattr(bad, name), likely, is_exact)
            return bad._replace(**{name: last})
    nearer = Sizes(*(math.isqrt(one * other) for one, other in zip(fit.seed, bad, strict=True)))
    return nearer if fit.holds(bad._replace(batch=fit.seed.batch)) else nearer._replace(batch=bad.batch)


def _widest(fit: _Fit, names: Sequence[str], likely: Collection[int], is_exact: bool) -> Piece | None:
    low, high = (fit.seed._replace(**{name: getattr(end, name) for name in names}) for end in (LEAST, MOST))
    for _ in range(_MOST_CUTS + 1):
        bad = next((each for each in _checks(fit.seed, low, high) if not fit.holds(each)), None)
        if bad is None:
            fit.holds(Sizes(*map(_roundest, low, high)))
            return fit.piece(low, high)
        for name, was, now in zip(Sizes._fields, bad, _edge(fit, bad, likely, is_exact), strict=True):
            low, high = (
                low._replace(**{name: now} if now > was else {}),
                high._replace(**{name: now} if now < was else {}),
            )
    return None


def fit_around(
    capture: Callable[[Sizes], Captured], seed: Sizes, likely: Collection[int], is_exact: bool = False
) -> Piece | None:
    """A graph for as wide a range around the seed as captures confirm, or None.

    `likely` are lengths near which the program may change. With `is_exact`, a range ends just where it does.
    """
    names = free_sizes(seed)
    if not names or _between(SMALLEST, seed, MOST) != seed:
        return None
    # A limit may lie among the samples on one side of the seed, or on both.
    options = [Samples(seed, names, 1), Samples(seed, names, -1), Samples(seed, ["batch"] * ("batch" in names), 1)]
    for points, samples in {tuple(each.points): each for each in options if each.names}.items():
        if all(free_sizes(each) == names for each in points):
            with suppress(Mismatch):
                return _widest(_Fit(capture, samples), samples.names, likely, is_exact)
    return None
