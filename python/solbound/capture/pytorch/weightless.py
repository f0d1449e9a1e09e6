"""Lets ordinary model code run under fake tensors."""

import copy
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.checkpoint import CheckpointFunction

from solbound.capture.pytorch.gradients import NeedsGradients, note_gradient_test
from solbound.capture.pytorch.recorder import Recorder
from solbound.capture.pytorch.sparse_gradients import LOOKUPS, look_up, with_sparse_adam
from solbound.capture.pytorch.tape import instances, mapped

_TESTS_GRADIENTS = tuple(getattr(torch.Tensor, name).__get__ for name in ("requires_grad", "grad_fn"))
_NEEDS_GRADIENTS = (torch.Tensor.register_hook, torch.Tensor.retain_grad)


class _Weightless(TorchFunctionMode):
    """Swaps real tensors for stand-ins above autograd, and serves the methods that need real memory."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        args, kwargs = mapped((args, kwargs or {}), torch.Tensor, self._recorder.stand_ins.of)
        if func is torch.Tensor.tolist:
            return self._recorder.with_values(func, args, kwargs)
        if func is torch.Tensor.numpy or func is torch.Tensor.__array__:
            return self._as_array(func, args, kwargs)
        if func is torch.Tensor.__deepcopy__:
            return _copied(*args)
        if func is torch.Tensor.__format__:
            # A whole number may name a module. A floating one is only shown, which is not worth computing it.
            is_whole = args[0].dim() == 0 and not args[0].is_floating_point()
            return self._recorder.with_values(func, args, kwargs) if is_whole else repr(args[0])
        if func in _TESTS_GRADIENTS:
            note_gradient_test(self._recorder, sys._getframe(1))
        if func in _NEEDS_GRADIENTS and self._recorder.tries_inference and not args[0].requires_grad:
            raise NeedsGradients
        if func in LOOKUPS:
            return look_up(self._recorder, func, args, kwargs)
        return func(*args, **kwargs)

    def _as_array(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """What NumPy does with data cannot be seen, so it is listed as opaque."""
        recorder = self._recorder
        reads = len(recorder.read_by_host)
        array = recorder.with_values(func, args, kwargs)
        if len(recorder.read_by_host) > reads:
            with torch._C.DisableTorchFunction():
                recorder.kernel("numpy", lambda: recorder.add_node("numpy", {"self": args[0]}, []), args=args[:1])
        return array


def _copied(tensor: torch.Tensor, memo: dict[int, Any]) -> torch.Tensor:
    twin = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    twin.__dict__.update(
        {name: copy.deepcopy(value, memo) for name, value in vars(tensor).items() if name not in vars(twin)}
    )
    return twin


def _truncated_normal(
    tensor: torch.Tensor, mean: float, std: float, a: float, b: float, generator: Any = None
) -> torch.Tensor:
    """PyTorch's own redraws until every value is in range, which needs the values."""
    with torch.no_grad():
        return tensor.normal_(mean, std).clamp_(a, b)


def _take_data(tensor: torch.Tensor, source: torch.Tensor) -> None:
    """`Module.to` swaps fake parameters with their converted copies, which fails for any that is referred to."""
    tensor.data = source


@contextmanager
def outside_capture() -> Iterator[None]:
    """Tensors that are made here are real, and are not recorded."""
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def without_fake_tensor_log() -> AbstractContextManager[object]:
    """Fake tensors log a traceback for each error that they raise."""
    return patch.object(logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True)


@contextmanager
def weightless(recorder: Recorder) -> Iterator[None]:
    # A class method, of Python before PyTorch 2.14 and of C from then on.
    apply = vars(torch.autograd.Function)["apply"]

    def apply_to_stand_ins(function: type, /, *args: Any, **kwargs: Any) -> Any:
        """A custom function joins the graph without passing through a function mode."""
        args = mapped(args, torch.Tensor, recorder.stand_ins.of)
        with torch._C.DisableTorchFunction():
            for tensor in instances(args, torch.Tensor):
                recorder.note_leaf(tensor)
        return apply.__get__(None, function)(*args, **kwargs)

    recompute = CheckpointFunction.backward

    def recompute_on_stand_ins(*args: Any) -> Any:
        """A backward pass runs outside the function mode, and reentrant checkpointing builds a new graph there."""
        with _Weightless(recorder):
            return recompute(*args)

    with ExitStack() as stack:
        stack.enter_context(patch.object(CheckpointFunction, "backward", staticmethod(recompute_on_stand_ins)))
        stack.enter_context(patch.object(torch.autograd.Function, "apply", classmethod(apply_to_stand_ins)))
        stack.enter_context(patch.object(torch.nn.init, "_no_grad_trunc_normal_", _truncated_normal))
        stack.enter_context(patch.object(torch.utils, "swap_tensors", _take_data))
        stack.enter_context(with_sparse_adam())
        if flex := sys.modules.get("torch.nn.attention.flex_attention"):
            # It refuses gradients on the CPU, which only stands in for the device.
            stack.enter_context(patch.object(flex, "_validate_device", lambda *_: None))
        stack.enter_context(without_fake_tensor_log())
        stack.enter_context(recorder.stand_ins.mode)
        stack.enter_context(_Weightless(recorder))
        yield
