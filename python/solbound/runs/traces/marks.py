"""What the first bytes of some formats look like. The keys of JSON may have been sorted or indented."""

import re

_ARRAY = rb"(?:\xef\xbb\xbf)?\s*\[\s*\{"
ONNX_RUNTIME = re.compile(
    rb'(?:\s*\{\s*"traceEvents"\s*:)?' + _ARRAY + rb'(?:(?!"cat").)*+"cat"\s*:\s*"(?:Session|Node)"', re.DOTALL
)
TENSORRT_PROFILE = re.compile(_ARRAY + rb'(?:\s*"count"\s*:[\s\d."]+\}|[^{]*?"(?:averageMs|timeMs)"\s*:)')
TENSORRT_LAYERS = re.compile(
    rb'\s*\{\s*"(?:Layers|Bindings|I/O Tensors)"\s*:\s*\[|' + _ARRAY + rb'.*?"LayerType"\s*:', re.DOTALL
)

_LAST_XPLANE_FIELD = 6


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value and its end."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError


def _fields(data: bytes) -> set[int]:
    """The numbers of the fields of a whole protobuf message."""
    numbers, at = set(), 0
    while at < len(data):
        key, at = _varint(data, at)
        numbers.add(key >> 3)
        if key & 7 in (0, 2):
            value, at = _varint(data, at)
            at += value if key & 7 else 0
        elif key & 7 in (1, 5):
            at += 8 if key & 7 == 1 else 4
        else:
            raise ValueError
    if at > len(data):
        raise ValueError
    return numbers


def is_perfetto(head: bytes) -> bool:
    """Both it and an xplane file are lists of messages in field 1, but a packet has fields that a plane does not."""
    at = 0
    try:
        while head.startswith(b"\n", at):
            size, start = _varint(head, at + 1)
            at = start + size
            if at <= len(head) and max(_fields(head[start:at]), default=0) > _LAST_XPLANE_FIELD:
                return head[at : at + 1] in (b"\n", b"")
    except ValueError:
        pass
    return False
