"""The arguments in the ranges of PyTorch's `emit_nvtx`. They have shapes but no types, which the kernels' names supply.

No type is wider than the real one, so no bound is too high.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from solbound.errors import InputError
from solbound.support.structured import parse_json

Argument = tuple[str, list[list[int]]]

# From narrow to wide, in the words of PyTorch's profiler. The byte is a floating type, since integers may be widened.
_BYTE, _HALF, _BFLOAT, _FLOAT, _DOUBLE = _TYPES = (
    "c10::Float8_e4m3fn",
    "c10::Half",
    "c10::BFloat16",
    "float",
    "double",
)
_MARKS = {
    _BYTE: re.compile(r"e4m3|e5m2|Float8|\b(?:un)?signed char|(?<!\()\bbool\b|\(bool\)(?![01])|(?<![a-z])i(?:nt)?8"),
    _BFLOAT: re.compile(r"bf16|[Bb][Ff]loat16|nvjet_(?:sm\d+_)?t"),
    _HALF: re.compile(r"[Hh]alf|(?<!b)fp?16|\bshort\b|(?<![a-z])h(?:gemm|cudnn|\d{3,5})|nvjet_(?:sm\d+_)?h"),
    _FLOAT: re.compile(r"\bfloat\b|f32|(?<![a-z])s(?:gemm|cudnn)|s1688(?:tf32)?gemm|nvjet_(?:sm\d+_)?s"),
    _DOUBLE: re.compile(r"(?<![a-z])d(?:884)?gemm|f64f64"),
}
# Their operands have one floating type. By operator, the positions of the tensors that may be None.
_FLOATING: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("mm", "bmm", "addmm", "_addmm_activation", "baddbmm", "addbmm", "mv", "addmv", "dot"), ()),
    **dict.fromkeys(("_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data"), ()),
    **dict.fromkeys(("convolution", "_convolution"), (2,)),
    "convolution_backward": (),
    "native_layer_norm": (2, 3),
    "native_layer_norm_backward": (5, 6),
    "_fused_rms_norm": (2,),
    **dict.fromkeys(("native_batch_norm", "cudnn_batch_norm"), (1, 2, 3, 4)),
    "_scaled_dot_product_flash_attention": (),
    "_scaled_dot_product_flash_attention_backward": (),
    **dict.fromkeys(("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention"), (3,)),
}
_POINTWISE_NAMES = (
    "sqrt rsqrt exp log sin cos tanh sigmoid erf neg abs reciprocal relu hardsigmoid hardswish silu mish gelu add sub "
    "rsub mul div pow addcmul addcdiv lerp clamp_min clamp_max leaky_relu hardtanh threshold_backward sigmoid_backward "
    "tanh_backward silu_backward gelu_backward fill zero"
)
_POINTWISE = frozenset(_POINTWISE_NAMES.split())
# PyTorch picks these kernels only if the operands have the type that they are compiled for.
_CONVERTS_NOTHING = re.compile("vectorized_elementwise_kernel|gpu_kernel_impl_nocast")
# Their kernels may convert their operands as they load them.
_CONVERTING = frozenset(("copy", "sum", "mean", "amax", "amin"))


@lru_cache(4096)
def _named_type(kernel: str, least: str) -> str:
    """The narrowest that the name shows, from `least` on."""
    return next((dtype for dtype in _TYPES[_TYPES.index(least) :] if _MARKS[dtype].search(kernel)), least)


def _stem(operator: str) -> str:
    return operator.removeprefix("aten::").removesuffix("_") if operator.startswith("aten::") else ""


def operand_type(operator: str, kernels: Iterable[str]) -> str | None:
    """The narrowest that the operands can have. None for an operator whose operands differ in kind, as indices do."""
    stem = _stem(operator)
    if stem in _FLOATING:
        found = [_named_type(each, _HALF) for each in kernels]
    elif stem in _POINTWISE:
        found = [_named_type(each, _BYTE) if _CONVERTS_NOTHING.search(each) else _BYTE for each in kernels]
    elif stem in _CONVERTING:
        return _BYTE
    else:
        return None
    return min(found, key=_TYPES.index, default=_HALF if stem in _FLOATING else _BYTE)


def _is_shape(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(extent, int) and abs(extent) < 2**63 for extent in value)


def arguments_of(operator: str, sizes: str, dtype: str | None) -> list[Argument]:
    """A number, a list of numbers, None and a tensor without axes are all recorded as `[]`."""
    try:
        recorded = parse_json(sizes)
    except InputError:
        return []
    optional = _FLOATING.get(_stem(operator), ())
    arguments: list[Argument] = []
    for position, each in enumerate(recorded):
        if not each:
            arguments.append(("" if dtype is None or position in optional else "Scalar", []))
        elif _is_shape(each):
            arguments.append((dtype or "Tensor", [each]))
        else:
            is_list = isinstance(each, list) and all(map(_is_shape, each))
            arguments.append(("TensorList", each) if is_list else ("", []))
    if arguments[:1] == [("Scalar", [])] and dtype:
        arguments[0] = (dtype, [[]])
    return arguments
