"""LSTM, GRU and RNN. Their steps are a loop of the IR, and are not unrolled."""

from solbound.capture.onnx.algebra import Algebra
from solbound.capture.onnx.node import Node, UnsupportedError, defines
from solbound.capture.values import Value
from solbound.capture.views import flipped, moved, selected, split

_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"]}


def _cell(node: Node, direction: int) -> str:
    given = [name.capitalize() for name in node.get("activations", [])]
    if node.op == "RNN":
        return str(given[direction]) if given else "Tanh"
    if given and given != _ACTIVATIONS[node.op] * node[1].shape[0]:
        raise UnsupportedError
    return node.op


def _direction(tape: Algebra, node: Node, steps: Value, direction: int) -> list[Value]:
    """The hidden state at each step in time order, then the last states."""
    (length, batch, _), units = steps.shape, node[2].shape[2]
    is_reversed = direction == 1 or node.get("direction") == "reverse"

    def initial(position: int) -> Value:
        given = node.optional(position)
        return selected(given, node.get("layout", 0), direction) if given else tape.full((batch, units), 0, steps.dtype)

    biases = split(selected(node[3], 0, direction), 0, [node[1].shape[1]] * 2) if node.optional(3) else [None, None]
    arguments = {
        "cell": _cell(node, direction),
        "input": flipped(steps, 0) if is_reversed else steps,
        "hidden": initial(5),
        "memory": initial(6) if node.op == "LSTM" else None,
        "input_weight": selected(node[1], 0, direction),
        "hidden_weight": selected(node[2], 0, direction),
        "input_bias": biases[0],
        "hidden_bias": biases[1],
        "resets_first": node.get("linear_before_reset") == 0,
    }
    hidden = Value.new(steps.dtype, (length, batch, units))
    memory = [Value.new(steps.dtype, (batch, units))] if node.op == "LSTM" else []
    tape.add("onnx.recurrent", arguments, [hidden, *memory])
    return [flipped(hidden, 0) if is_reversed else hidden, selected(hidden, 0, -1), *memory]


@defines("LSTM GRU RNN")
def _recurrent(tape: Algebra, node: Node) -> list[Value]:
    node.refuse(7)
    layout = node.get("layout", 0)
    steps = moved(node[0], layout, 0)
    lengths = None if node.optional(4) is None else tape.known(node[4])
    if (
        "clip" in node.attributes
        or node.get("input_forget")
        or (lengths is not None and (lengths != steps.shape[0]).any())
    ):
        raise UnsupportedError
    if node.optional(4) and lengths is None:
        tape.assume("Every sequence that a recurrent layer reads has the full length.", True)
    found = [_direction(tape, node, steps, direction) for direction in range(node[1].shape[0])]
    every, *last = zip(*found, strict=True)
    outputs = tape.stack(every, 1)
    return [moved(outputs, 2, 0) if layout else outputs, *(tape.stack(each, layout) for each in last)]
