"""Lets code written for a GPU run on the CPU, eagerly, with the types that it would have on the GPU."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode

from solbound.capture.pytorch.tape import mapped

# What CUDA's autocast casts up or down and the CPU's does not, from PyTorch's "Autocast Op Reference".
_TO_FLOAT32 = (
    "acos asin cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 frobenius_norm group_norm layer_norm "
    "linalg_matrix_norm linalg_vector_norm log log10 log1p log2 log_softmax logsumexp norm nuclear_norm pdist pow "
    "reciprocal renorm rsqrt sinh softmax softplus sum tan"
)
_TO_LOWER = (
    "addmv addr chain_matmul einsum gru gru_cell linalg_multi_dot lstm lstm_cell mv "
    "rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell"
)


def _on_cpu(device: Any) -> Any:
    return "cpu" if isinstance(device, torch.device | str | int) else device


class _CpuDevices(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.cuda or func is torch.Tensor.pin_memory:
            return args[0]
        if func in (torch.Tensor.to, torch._C._nn._parse_to):
            position = int(func is torch.Tensor.to)
            args = (*args[:position], *map(_on_cpu, args[position : position + 1]), *args[position + 1 :])
        if "device" in kwargs:
            kwargs = kwargs | {"device": _on_cpu(kwargs["device"])}
        return func(*args, **kwargs)


def _cast_and_call(overload: OpOverload, to_lower: bool, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype("cpu") if to_lower else torch.float32
    with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(DispatchKey.AutocastCPU)):
        args = mapped(
            args,
            torch.Tensor,
            lambda each: each.to(dtype) if each.is_floating_point() and each.dtype != torch.float64 else each,
        )
        return overload(*args, **kwargs)


def _apply_cuda_autocast_policy(library: torch.library.Library) -> None:
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    to_float32, to_lower = set(_TO_FLOAT32.split()), set(_TO_LOWER.split())
    for full_name in torch._C._dispatch_get_all_op_names():
        name, _, variant = full_name.removeprefix("aten::").partition(".")
        if not full_name.startswith("aten::") or variant.endswith("out"):
            continue
        if name in to_lower or (name in to_float32 and has_kernel(full_name, "AutocastCUDA")):
            overload = getattr(getattr(torch.ops.aten, name), variant or "default")
            library.impl(overload, partial(_cast_and_call, overload, name in to_lower), "AutocastCPU")
        elif has_kernel(full_name, "AutocastCPU") and not has_kernel(full_name, "AutocastCUDA"):
            library.impl(full_name, torch.library.fallthrough_kernel, "AutocastCPU")


@contextmanager
def on_cpu() -> Iterator[None]:
    initialise = torch.autocast.__init__
    libraries: list[torch.library.Library] = []

    def initialise_autocast(
        self: Any, device_type: str, dtype: torch.dtype | None = None, *args: Any, **kwargs: Any
    ) -> None:
        if device_type.startswith("cuda"):
            device_type, dtype = "cpu", dtype or torch.float16
            if not libraries:
                libraries.append(stack.enter_context(torch.library._scoped_library("aten", "IMPL")))
                with warnings.catch_warnings(action="ignore"):
                    _apply_cuda_autocast_policy(libraries[0])
        initialise(self, device_type, dtype, *args, **kwargs)

    with ExitStack() as stack:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(patch.object(torch.autocast, "__init__", initialise_autocast))
        stack.enter_context(patch.object(torch.cuda, "synchronize", lambda device=None: None))
        stack.enter_context(_CpuDevices())
        yield
