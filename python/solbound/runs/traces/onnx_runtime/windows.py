"""Convolutions and pools, whose strides and padding are fitted to their shapes."""

from collections.abc import Iterator
from typing import Any

from solbound.capture.onnx.described import Operation, Reading, Tensor, constant
from solbound.errors import InputError
from solbound.runs.traces.onnx_runtime.nodes import Node

_MOST_PADDING = 1024
SCALE = constant(0.5, "f32")


def _channels_first(tensor: Tensor) -> Tensor:
    """The order of the axes makes no difference to the work."""
    return tensor.shaped(tensor.shape[0], tensor.shape[-1], *tensor.shape[1:-1])


def _layouts(node: Node) -> list[tuple[Tensor, Tensor]]:
    """The image and the result with their channels first, in the likelier reading and then in the other."""
    image, result = node.inputs[0], node.outputs[0]
    both = [(image, result), (_channels_first(image), _channels_first(result))]
    return both[::-1] if node.op.startswith(("Nhwc", "QLinear")) else both


def _fitted(extent: int, taps: int, positions: int) -> tuple[int, int, int] | None:
    """The stride, the dilation, and the padding of both ends together.

    Wide padding leaves the fewest products. Dilation is taken as 1 wherever that fits, which errs upward: more of a
    dilated filter's taps fall on padding.
    """
    if extent == taps * positions:
        return taps, 1, 0
    if positions > extent:
        return (1, 1, positions - extent + taps - 1) if positions < extent + 2 * taps else None
    for padding in range(min(taps - 1, _MOST_PADDING), -1, -1):
        room = extent + padding - taps
        stride = room // positions + 1
        if room >= 0 and room // stride + 1 == positions:
            return stride, 1, padding
    dilation, rest = divmod(extent - positions, max(taps - 1, 1))
    return None if rest or taps == 1 else (1, dilation, 0)


def _geometry(op: str, image: Tensor, weight: Tensor, result: Tensor) -> dict[str, Any] | None:
    axes = list(zip(image.shape[2:], weight.shape[2:], result.shape[2:], strict=True))
    if op == "ConvTranspose":
        strides = [max(round(positions / extent), 1) for extent, _, positions in axes]
        attributes = {"strides": strides, "output_shape": result.shape[2:], "group": result.shape[1] // weight.shape[1]}
        return attributes if image.shape[1] == weight.shape[0] else None
    fits = [fit for axis in axes if (fit := _fitted(*axis))]
    if len(fits) < len(axes) or result.shape[1] != weight.shape[0] or image.shape[1] % weight.shape[1]:
        return None
    steps, dilations, paddings = zip(*fits, strict=True)
    pads = [each // 2 for each in paddings] + [each - each // 2 for each in paddings]
    return {"strides": steps, "dilations": dilations, "pads": pads, "group": image.shape[1] // weight.shape[1]}


def convolutions(node: Node) -> Iterator[Reading]:
    """An activation that may have been fused is not recorded, so there is none."""
    others = list(node.inputs[1:])
    filters = [each for each in others[:3] if len(each.shape) == len(node.inputs[0].shape)]
    if not filters or (node.op != "QLinearConv" and filters[0] != others[0]):
        raise InputError(
            "ONNX Runtime omits a filter that it has packed; to record it, set the session's config entry "
            "session.disable_prepacking to 1"
        )
    others.remove(filters[0])
    weight = (_channels_first(filters[0]) if node.op == "NhwcConv" else filters[0])._replace(role="weight")
    for image, result in _layouts(node):
        if (geometry := _geometry(node.op, image, weight, result)) is None:
            continue
        if node.op == "QLinearConv":
            quantised = [image, SCALE, None, weight, SCALE, None, SCALE, constant(0, result.dtype)]
            yield Reading(Operation(node.op, quantised, geometry), result.shape)
        elif node.op == "ConvInteger":
            yield Reading(Operation(node.op, [image, weight], geometry), result.shape)
        else:
            bias = next((each for each in others if each.shape == result.shape[1:2]), None)
            op = node.op if node.op == "ConvTranspose" else "Conv"
            operation = Operation(op, [image, weight, bias], geometry)
            if node.outputs[0] in others:
                operation = Operation("Add", [operation, result])
            yield Reading(operation, result.shape)


def pools(node: Node) -> Iterator[Reading]:
    """The window is not recorded. The least that pools anything has two elements."""
    for image, result in _layouts(node):
        extents, positions = image.shape[2:], result.shape[2:]
        if image.shape[:2] != result.shape[:2]:
            continue
        window = [*[1] * (len(extents) - 1), min(extents[-1], 2)]
        strides = [max(extent // count, 1) for extent, count in zip(extents, positions, strict=True)]
        spans = [(count - 1) * step + taps for count, step, taps in zip(positions, strides, window, strict=True)]
        used = [min(pair) for pair in zip(spans, extents, strict=True)]
        pads = [*[0] * len(extents), *(span - extent for span, extent in zip(spans, used, strict=True))]
        attributes = {"kernel_shape": window, "strides": strides, "pads": pads}
        yield Reading(Operation("MaxPool", [image.shaped(*image.shape[:2], *used)], attributes), result.shape)
