"""One op graph for many sizes: each number in it that changes becomes a polynomial, fitted to a few captures.

A number is linear in the batch, and at most quadratic in the lengths, as the strides of attention's scores are.
"""

import json
import math
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Any

from solbound.targets.sizing import Sizes

Tables = dict[str, Any]
Monomial = tuple[str, ...]


class Mismatch(Exception):
    """The captures are not one program at several sizes."""


class Formula(dict[Monomial, int]):
    """The coefficient of each product of sizes."""

    def at(self, sizes: Sizes) -> int:
        return sum(factor * math.prod(getattr(sizes, name) for name in names) for names, factor in self.items())

    def text(self) -> str:
        return " + ".join("*".join([str(factor), *names]) for names, factor in self.items() if factor)


class Samples:
    """Consecutive sizes from a seed, just enough to decide a formula. Nothing here checks it."""

    def __init__(self, seed: Sizes, names: Sequence[str], direction: int) -> None:
        """`names` are the sizes that may change, and `direction` is 1 or -1."""
        self.names, self._seed, self._direction = names, seed, direction
        self._lengths = [name for name in names if name != "batch"]
        self._squares = list(combinations_with_replacement(self._lengths, 2))
        self._moves: list[Monomial] = [(), *((name,) for name in names), *self._squares]
        self.points = [self._moved(each) for each in self._moves]

    def _moved(self, names: Monomial) -> Sizes:
        sizes = self._seed._asdict()
        for name in names:
            sizes[name] += 1 if name == "batch" else self._direction
        return Sizes(**sizes)

    def formula(self, values: Sequence[int]) -> Formula:
        """With these values at the points."""
        value = dict(zip(self._moves, values, strict=True))
        found = Formula()
        for one, other in self._squares:
            second_difference = value[one, other] - value[(one,)] - value[(other,)] + value[()]
            found[one, other] = second_difference // 2 if one == other else second_difference
        rest = {move: value[move] - found.at(point) for move, point in zip(self._moves, self.points, strict=True)}
        found.update({(name,): (rest[(name,)] - rest[()]) * self._direction for name in self._lengths})
        found[()] = value[()] - found.at(self._seed)
        if slope := value.get(("batch",), value[()]) - value[()]:
            # What does not grow with the batch must not grow with the lengths either.
            fixed = value[()] - slope * self._seed.batch
            found[()] -= fixed
            found = Formula({("batch", *names): factor // self._seed.batch for names, factor in found.items()})
            found[()] = fixed
        if [found.at(point) for point in self.points] != list(values):
            raise Mismatch
        return found


def _merged(trees: Sequence[Any], samples: Samples) -> Any:
    first = trees[0]
    if all(each == first for each in trees):
        return first
    if any(type(each) is not type(first) for each in trees):
        raise Mismatch
    if type(first) is int:
        return samples.formula(trees)
    if isinstance(first, list) and all(len(each) == len(first) for each in trees):
        return [_merged(items, samples) for items in zip(*trees, strict=True)]
    if isinstance(first, dict) and all(each.keys() == first.keys() for each in trees) and first.keys() != {"slot"}:
        return {key: _merged([each[key] for each in trees], samples) for key in first}
    raise Mismatch


def _mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """`change` gives what replaces a part, or None to look inside it."""
    if (changed := change(tree)) is not None:
        return changed
    if isinstance(tree, dict):
        return {key: _mapped(each, change) for key, each in tree.items()}
    return [_mapped(each, change) for each in tree] if isinstance(tree, list) else tree


def _is_operand(tree: Any) -> bool:
    return type(tree) is dict and tree.keys() == {"slot", "layout"}


class Graph:
    """An op graph, as what must be equal at all sizes, and the layout or signature of each use.

    Rows are compared by their uses, since two that are equal by chance at one size share a number there.
    """

    def __init__(self, op_graph: str) -> None:
        self.tables: Tables = json.loads(op_graph)
        layouts, nodes, results = (self.tables[name] for name in ("layouts", "nodes", "results"))

        def with_layout(tree: Any) -> Any:
            return [{"slot": tree["slot"]}, layouts[tree["layout"]]] if _is_operand(tree) else None

        self.rows: list[Any] = [*layouts, *_mapped(self.tables["signatures"], with_layout)]
        self.uses = [*self.tables["storages"], *(row[1] for row in results), *(len(layouts) + row[0] for row in nodes)]
        self.wiring = [
            len(self.tables["storages"]),
            [row[1:] for row in nodes],
            [[row[0], *row[2:]] for row in results],
            *(self.tables[name] for name in ("externals", "kernels", "loops", "slices")),
        ]


class SizedGraph:
    def __init__(self, graphs: Sequence[Graph], samples: Samples) -> None:
        """`graphs` are those at the samples' points. Raises `Mismatch`."""
        self._first = first = graphs[0]
        if first.tables["slices"] or any(each.wiring != first.wiring for each in graphs):
            raise Mismatch
        numbers: dict[tuple[int, ...], int] = {}
        columns = zip(*(each.uses for each in graphs), strict=True)
        self._uses = [numbers.setdefault(column, len(numbers)) for column in columns]
        self._rows = [
            _merged([each.rows[row] for each, row in zip(graphs, column, strict=True)], samples) for column in numbers
        ]

    def predicts(self, graph: Graph, sizes: Sizes) -> bool:
        """Whether the formulas give the very graph that was captured at these sizes."""
        if graph.wiring != self._first.wiring:
            return False
        rows = _mapped(self._rows, lambda tree: tree.at(sizes) if isinstance(tree, Formula) else None)
        return all(rows[own] == graph.rows[other] for own, other in set(zip(self._uses, graph.uses, strict=True)))

    def to_json(self) -> str:
        layouts: dict[str, int] = {}
        signatures: dict[str, int] = {}

        def number(table: dict[str, int], row: Any) -> int:
            return table.setdefault(json.dumps(row), len(table))

        def as_operand(tree: Any) -> Any:
            is_operand = isinstance(tree, list) and tree and isinstance(tree[0], dict) and tree[0].keys() == {"slot"}
            return tree[0] | {"layout": number(layouts, tree[1])} if is_operand else None

        rows = _mapped(self._rows, lambda tree: {"formula": tree.text()} if isinstance(tree, Formula) else None)
        numbers = [
            number(signatures, _mapped(row, as_operand)) if "op" in row else number(layouts, row) for row in rows
        ]
        uses = (numbers[each] for each in self._uses)
        tables = self._first.tables
        changed = {
            "storages": [next(uses) for _ in tables["storages"]],
            "results": [[row[0], next(uses), *row[2:]] for row in tables["results"]],
            "nodes": [[next(uses), *row[1:]] for row in tables["nodes"]],
            "layouts": list(map(json.loads, layouts)),
            "signatures": list(map(json.loads, signatures)),
        }
        return json.dumps(tables | changed, separators=(",", ":"))
