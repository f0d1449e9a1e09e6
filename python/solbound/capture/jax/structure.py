"""Primitives that move elements. Most are views."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from jax.extend.core import JaxprEqn

from solbound.capture.jax.elementwise import remember
from solbound.capture.jax.rules import integers, result_aval, result_type, rule
from solbound.capture.jax.tape import Tape
from solbound.capture.values import Value

IDENTITIES = (
    "copy stop_gradient name device_put sharding_constraint reshard layout_constraint mesh_cast optimization_barrier "
    "pvary pbroadcast stage"
)


def dropped(value: Value, axes: Sequence[int]) -> Value:
    """At the first position along some axes."""
    return value.permuted([axis for axis in range(len(value.shape)) if axis not in axes])


def entry(value: Value, position: int, axis: int = 0) -> Value:
    return dropped(value.sliced(axis, range(position, position + 1)), [axis])


def flipped(value: Value, axis: int) -> Value:
    return value.sliced(axis, range(value.shape[axis])[::-1])


def window(value: Value, starts: Sequence[int], sizes: Sequence[int]) -> Value:
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        value = value.sliced(axis, range(start, start + size))
    return value


def concatenated(tape: Tape, parts: Sequence[Value], axis: int) -> Value:
    parts = [each for each in parts if each.shape[axis]]
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = sum(each.shape[axis] for each in parts)

    def define() -> Value:
        return tape.emit("cat", {"tensors": tuple(parts), "dim": axis}, parts[0].dtype, shape)

    known = [array for each in parts if (array := tape.known(each)) is not None and array.size <= 2**12]
    return remember(tape, np.concatenate(known, axis), define) if len(known) == len(parts) else define()


def stacked(tape: Tape, parts: Sequence[Value], axis: int = 0) -> Value:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concatenated(tape, [tape.reshape(each, shape) for each in parts], axis)


def overlaid(
    tape: Tape, operand: Value, update: Value, starts: Sequence[int], steps: Sequence[int] | None = None
) -> Value:
    """The operand with the update in place of a strided box."""
    if 0 in update.shape or update.shape == operand.shape:
        return operand if 0 in update.shape else update
    number = tape.number(operand)
    place = {"start": tuple(starts), "step": tuple(steps or [1] * len(starts)), "size": operand.shape}
    arguments = {"operand": operand if number is None else number, "update": update, **place}
    return tape.emit("lax.overlay", arguments, operand.dtype, operand.shape)


@rule(IDENTITIES)
def _identity(tape: Tape, equation: JaxprEqn, *operands: Value) -> Sequence[Value]:
    return operands


@rule("empty empty2")
def _empty(tape: Tape, equation: JaxprEqn) -> Value:
    return tape.zeros(result_aval(equation))


@rule("broadcast_in_dim")
def _broadcast(tape: Tape, equation: JaxprEqn, x: Value) -> Value:
    return x.expanded(result_type(equation)[1], integers(equation.params["broadcast_dimensions"]))


@rule("reshape")
def _reshape(tape: Tape, equation: JaxprEqn, x: Value) -> Value:
    order = equation.params["dimensions"]
    return tape.reshape(x if order is None else x.permuted(order), result_type(equation)[1])


@rule("squeeze")
def _squeeze(tape: Tape, equation: JaxprEqn, x: Value) -> Value:
    return dropped(x, equation.params["dimensions"])


@rule("transpose")
def _transpose(tape: Tape, equation: JaxprEqn, x: Value) -> Value:
    return x.permuted(equation.params["permutation"])


@rule("rev")
def _reverse(tape: Tape, equation: JaxprEqn, x: Value) -> Value:
    for axis in equation.params["dimensions"]:
        x = flipped(x, axis)
    return x


@rule("slice")
def _slice(tape: Tape, equation: JaxprEqn, x: Value) -> Value:
    params = equation.params
    bounds = zip(params["start_indices"], params["limit_indices"], params["strides"] or [1] * len(x.shape), strict=True)
    for axis, each in enumerate(bounds):
        x = x.sliced(axis, range(*each))
    return x


@rule("split")
def _split(tape: Tape, equation: JaxprEqn, x: Value) -> list[Value]:
    sizes = equation.params["sizes"]
    return [
        x.sliced(equation.params["axis"], range(end - size, end))
        for end, size in zip(accumulate(sizes), sizes, strict=True)
    ]


@rule("unstack")
def _unstack(tape: Tape, equation: JaxprEqn, x: Value) -> list[Value]:
    return [entry(x, position, equation.params["axis"]) for position in range(len(equation.outvars))]


@rule("concatenate")
def _concatenate(tape: Tape, equation: JaxprEqn, *parts: Value) -> Value:
    return concatenated(tape, parts, int(equation.params["dimension"]))


@rule("stack")
def _stack(tape: Tape, equation: JaxprEqn, *parts: Value) -> Value:
    return stacked(tape, parts, int(equation.params["axis"]))


@rule("tile")
def _tile(tape: Tape, equation: JaxprEqn, x: Value) -> Value:
    return tape.emit("repeat", {"self": x, "repeats": integers(equation.params["reps"])}, *result_type(equation))


@rule("pad")
def _pad(tape: Tape, equation: JaxprEqn, x: Value, fill: Value) -> Value:
    shape = result_type(equation)[1]
    starts, steps = [], []
    for axis, (low, _, between) in enumerate(map(integers, equation.params["padding_config"])):
        step = between + 1
        # Negative amounts cut elements off.
        kept = range(max(0, -(low // step)), min(x.shape[axis], (shape[axis] - 1 - low) // step + 1))
        x = x.sliced(axis, kept)
        starts.append(low + kept.start * step)
        steps.append(step)
    return overlaid(tape, fill.expanded(shape), x, starts, steps)
