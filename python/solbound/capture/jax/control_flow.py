"""Scans, while loops and conditionals.

Unrolling is the most exact: counters are constants, repeats merge and caches are updated in place. A long loop stays a
loop, so that it costs what one step does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from solbound import _core
from solbound.capture.jax.elementwise import counting
from solbound.capture.jax.jaxprs import equations_in, is_draw, opened
from solbound.capture.jax.op_graph import External, write_op_graph
from solbound.capture.jax.structure import entry, flipped, stacked
from solbound.capture.jax.tape import Key, Loop, Node, NotInLoopError, Slice, Tape, is_key, is_whole, new_key, type_of
from solbound.capture.values import Value
from solbound.errors import InputError

if TYPE_CHECKING:
    from solbound.capture.jax.interpreter import Interpreter

UNROLL_EQUATIONS = 20_000
"""A loop that comes to no more than this is unrolled."""
MOST_EQUATIONS = 300_000
_MOST_DEPTH = 4


def _size(function: ClosedJaxpr | Jaxpr) -> int:
    """About how many equations a call walks."""
    total = 0
    for equation in opened(function).eqns:
        inner = 0 if is_draw(equation) else sum(map(_size, jaxprs_in_params(equation.params)))
        steps = equation.params["length"] if equation.primitive.name == "scan" else 1
        total += 1 + inner * (steps if steps * inner <= UNROLL_EQUATIONS else 1)
    return total


def _increment(body: Jaxpr, carried: Any, following: Any) -> int | None:
    """What a step adds to a whole number that it carries, if that is a constant."""
    if following is carried:
        return 0
    made = next((each for each in body.eqns if following in each.outvars), None)
    if (
        made is None
        or made.primitive.name not in ("add", "sub")
        or carried.aval.shape
        or not np.issubdtype(carried.aval.dtype, np.integer)
    ):
        return None
    a, b = made.invars if made.primitive.name == "sub" or made.invars[0] is carried else made.invars[::-1]
    return int(b.val) * (1 if made.primitive.name == "add" else -1) if a is carried and isinstance(b, Literal) else None


@dataclass
class _Repetition:
    """The body takes the constants, the carry and an entry of each input. It gives the carry and output entries."""

    run: Interpreter
    equation: JaxprEqn
    body: ClosedJaxpr
    consts: list[Value]
    carry: list[Value]
    inputs: Sequence[Value] = ()
    is_reversed: bool = False
    done: int = 0

    @property
    def tape(self) -> Tape:
        return self.run.tape

    @property
    def avals(self) -> list[Any]:
        return [each.aval for each in self.equation.outvars]

    def increments(self) -> list[int | None]:
        body, first = self.body.jaxpr, len(self.consts)
        return [_increment(body, body.invars[first + k], body.outvars[k]) for k in range(len(self.carry))]

    def repeat(self, steps: int) -> list[Value]:
        """The last carry and the outputs."""
        size, names = _size(self.body), {each.primitive.name for each in equations_in(self.body)}
        fits = self.run.equations + steps * size <= MOST_EQUATIONS
        # In a loop, a predicate on the counter is not known, and recomputation is not seen to be a repeat.
        decides = bool(names & {"cond", "while"})
        wants_unrolling = fits and (steps * size <= UNROLL_EQUATIONS or decides or "remat2" in names)
        if (
            steps < 2
            or wants_unrolling
            or self.tape.depth == _MOST_DEPTH
            or (decides and self.run.observed is not None)
        ):
            return self._unrolled(steps, "")
        try:
            with self.tape.attempt(keeps=True):
                outputs = self._rolled(steps)
        except NotInLoopError as error:
            return self._unrolled(steps, f", because a loop cannot hold its {error.args[0].name}")
        if any(each.params.get("differentiated") for each in equations_in(self.body)):
            self.run.assume("What the long loop{} recomputes for its gradients is counted again", errs_upward=True)
        return outputs

    def step(self, entries: Sequence[Value] = ()) -> list[Value]:
        with self.run.inside(self.equation, self.done):
            outputs = self.run.call(self.body, [*self.consts, *self.carry, *entries])
        self.carry, self.done = outputs[: len(self.carry)], self.done + 1
        return outputs[len(self.carry) :]

    def require_room(self, equations: int, steps: str, reason: str) -> None:
        if self.run.equations + equations > MOST_EQUATIONS:
            place = f"{self.run.site.source}: " if self.run.site.source else ""
            raise InputError(
                f"{place}{steps} steps of this {self.equation.primitive.name} have to be unrolled{reason}, and the "
                f"limit is {MOST_EQUATIONS:,} equations; analyse fewer steps"
            )

    def _unrolled(self, steps: int, reason: str) -> list[Value]:
        tape, kernel, given = self.tape, self.tape.kernel, []
        for position in range(steps)[:: -1 if self.is_reversed else 1]:
            before = self.run.equations
            given.append(self.step([self._entry(each, position) for each in self.inputs]))
            self.require_room((steps - len(given)) * max(self.run.equations - before, 1), f"{steps:,}", reason)
        tape.kernel, outputs = kernel, []
        for number, aval in enumerate(self.avals[len(self.carry) :]):
            entries = [each[number] for each in (given[::-1] if self.is_reversed else given)]
            outputs.append(tape.zeros(aval) if 0 in aval.shape else self._stack(entries))
        return [*self.carry, *outputs]

    def _entry(self, stack: Value, position: int) -> Value:
        """Of what an unrolled loop stacked, it is the tensor that was stacked, so that repeats are found."""
        entries = self.tape.stacked.get(stack.storage) if is_whole(stack) else None
        return entries[position] if entries else entry(stack, position)

    def _stack(self, entries: Sequence[Value]) -> Value:
        """NNX passes the weights through a scan, and that is no copy of them."""
        for given in self.inputs:
            if all(each == self._entry(given, position) for position, each in enumerate(entries)):
                return given
        stack = stacked(self.tape, entries)
        if len(entries) > 1 and stack.storage not in self.tape.contents:
            self.tape.stacked[stack.storage] = entries
        return stack

    def _rolled(self, steps: int) -> list[Value]:
        """A carried tensor gets an entry for each step and one for the start."""
        tape, kernel, loop = self.tape, self.tape.kernel, Loop(steps)
        avals = self.avals
        tape.open.append(loop)
        carry, last, histories = list(self.carry), list(self.carry), {}
        for number, (start, increment) in enumerate(zip(self.carry, self.increments(), strict=True)):
            if increment == 0 or 0 in start.shape:
                continue
            if isinstance(start.storage, Key):
                carry[number], last[number] = new_key(start.shape), new_key(start.shape)
            elif increment and isinstance(first := tape.number(start), int):
                end = first + increment * steps
                carry[number] = tape.slice(
                    counting(tape, range(first, end, increment), avals[number].dtype), tape.depth
                )
                last[number] = tape.constant(np.array(end).astype(avals[number].dtype))
            else:
                history = histories[number] = tape.new(start.dtype, (steps + 1, *start.shape), tape.depth - 1)
                carry[number], last[number] = (
                    tape.slice(history.sliced(0, range(steps)), tape.depth),
                    entry(history, steps),
                )
        entries = [tape.slice(flipped(each, 0) if self.is_reversed else each, tape.depth) for each in self.inputs]
        with self.run.inside(self.equation, None):
            given = self.run.call(self.body, [*self.consts, *carry, *entries])

        def store(value: Value, whole: Value) -> None:
            """By the kernel that makes the value, if one in this loop does."""
            makers = (
                k
                for k, each in enumerate(loop.body)
                if isinstance(each, Node) and any(made.storage is value.storage for made in each.outputs)
            )
            position = next(makers, None)
            maker = None if position is None else loop.body[position]
            node = Node(
                maker.kernel if isinstance(maker, Node) else kernel,
                "clone",
                {"self": value},
                [tape.slice(whole, tape.depth, True)],
            )
            loop.body.insert(len(loop.body) if position is None else position + 1, node)

        for number, history in histories.items():
            store(given[number], history.sliced(0, range(1, steps + 1)))
            if given[number] == carry[number]:
                last[number] = self.carry[number]
            start = Value.new(history.dtype, history.shape[1:])
            loop.slices.append(Slice(start.storage, entry(history, 0), True))
            tape.open[-2].body.append(Node(kernel, "clone", {"self": self.carry[number]}, [start]))
        for value, aval in zip(given[len(carry) :], avals[len(carry) :], strict=True):
            if is_key(aval) or 0 in aval.shape:
                last.append(new_key(aval.shape) if is_key(aval) else tape.zeros(aval))
                continue
            if value in entries:
                last.append(self.inputs[entries.index(value)])
                continue
            output = tape.new(*type_of(aval), tape.depth - 1)
            store(value, output)
            last.append(flipped(output, 0) if self.is_reversed else output)
        tape.open[-2].body.append(loop)
        return last


def _scan(run: Interpreter, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    params = equation.params
    first, end = params["num_consts"], params["num_consts"] + params["num_carry"]
    parts = operands[:first], operands[first:end], operands[end:]
    return _Repetition(run, equation, params["jaxpr"], *parts, params["reverse"]).repeat(int(params["length"]))


def _most_steps(test: Jaxpr, atom: Any, counters: dict[Any, tuple[int, int]]) -> tuple[int | None, bool]:
    """How long a condition on counters can hold, and whether nothing else is in it. A counter is a start and a step."""
    made: Any = next((each for each in test.eqns if atom in each.outvars), None)
    name = made.primitive.name if made else ""
    if made and name == "convert_element_type" and made.invars[0].aval.dtype == bool:
        return _most_steps(test, made.invars[0], counters)
    if made and name == "and":
        sides = [_most_steps(test, each, counters) for each in made.invars]
        return min((steps for steps, _ in sides if steps is not None), default=None), all(exact for _, exact in sides)
    if not made or name not in ("lt", "le", "gt", "ge") or not np.issubdtype(made.invars[0].aval.dtype, np.integer):
        return None, False
    a, b = ((int(each.val), 0) if isinstance(each, Literal) else counters.get(each) for each in made.invars)
    if a is None or b is None:
        return None, False
    low, high = (a, b) if name[0] == "l" else (b, a)
    gap, closing = high[0] - low[0] + (name[1] == "e"), low[1] - high[1]
    return (max(-(-gap // closing), 0), True) if closing > 0 else (None, False)


def _while(run: Interpreter, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    params, tape = equation.params, run.tape
    test, first, end = params["cond_jaxpr"], params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    loop = _Repetition(run, equation, params["body_jaxpr"], operands[first:end], operands[end:])
    tested = zip(test.jaxpr.invars, [*operands[:first], *loop.carry], [0] * first + loop.increments(), strict=True)
    counters = {
        variable: (start, increment)
        for variable, value, increment in tested
        if increment is not None and not value.shape and isinstance(start := tape.number(value), int)
    }
    most, is_exact = _most_steps(test.jaxpr, test.jaxpr.outvars[0], counters)
    if most is not None and is_exact:
        return loop.repeat(most)
    kernel = tape.kernel
    while True:
        with tape.attempt(keeps=False):
            truth = tape.number(run.call(test, [*operands[:first], *loop.carry])[0])
        tape.kernel = kernel
        if truth is None:
            break
        if not truth:
            return loop.carry
        loop.step()
        loop.require_room(0, f"{loop.done:,} or more", " to count them")
    if run.observed is not None:
        steps = run.observed[(*run.path, (equation, 0))]
    elif run.trips is None:
        steps = loop.done
        run.assume(
            f"Data ends the while loop{{}}, so it runs the fewest times that it can, {steps:,}; --trips sets that"
        )
    else:
        steps = max(loop.done, run.trips if most is None else min(run.trips, most))
        run.assume(f"Data ends the while loop{{}}; with --trips it runs {steps:,} times", errs_upward=True)
    return loop.repeat(steps - loop.done)


def _cost(run: Interpreter, branch: ClosedJaxpr, operands: list[Value]) -> tuple[float, float]:
    """The points of a branch's loops: in contractions, and elsewhere."""
    trial = type(run)(run.trips)
    inputs = [
        trial.external(External(Value.new(each.dtype, each.shape), "input", ""), aval)
        if (known := run.tape.known(each)) is None or aval.shape or each.shape
        else trial.tape.constant(known)
        for each, aval in zip(operands, branch.in_avals, strict=True)
    ]
    trial.call(branch, inputs)
    products, points, _ = _core.lower(write_op_graph(trial.tape, trial.externals, [], {}).json).execution_cost()
    return products, points


def _cond(run: Interpreter, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
    branches, chosen = equation.params["branches"], run.tape.number(operands[0])
    if chosen is None and run.observed is not None:
        chosen = run.observed[(*run.path, (equation, 0))]
    elif chosen is None and len(branches) > 1:
        if equation not in run.cheapest:
            costs = [_cost(run, each, operands[1:]) for each in branches]
            run.cheapest[equation] = costs.index(min(costs)), min(costs)[1] > min(points for _, points in costs)
        chosen, is_doubtful = run.cheapest[equation]
        run.assume(f"Data picks the branch of the cond{{}}, so the cheapest is taken, number {chosen}", is_doubtful)
    with run.inside(equation):
        return run.call(branches[min(max(int(chosen or 0), 0), len(branches) - 1)], operands[1:])


RULES: dict[str, Callable[[Interpreter, JaxprEqn, list[Value]], list[Value]]] = {
    "scan": _scan,
    "while": _while,
    "cond": _cond,
}
