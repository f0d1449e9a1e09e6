"""What PyTorch says of a device, and its settings for one, across its releases and vendors."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from solbound.runs.recognition import Seen
from solbound.support import machine


def _properties(place: torch.device) -> Any:
    """None where PyTorch has none."""
    with suppress(AssertionError, AttributeError, RuntimeError):
        return torch.get_device_module(place).get_device_properties(place)
    return None


def describe(place: torch.device) -> Seen:
    if place.type in ("cpu", "mps"):
        # Apple's GPU is part of the processor, and has its name.
        return Seen("CPU" if place.type == "cpu" else machine.processor_name())
    card = _properties(place)
    facts = (getattr(card, each, 0) for each in ("multi_processor_count", "total_memory", "major", "minor"))
    return Seen(str(getattr(torch.get_device_module(place), "get_device_name", str)(place)), *facts)


def free_bytes(place: torch.device) -> int:
    if place.type == "cpu":
        return machine.spare_memory_bytes()
    if place.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    cached = torch.accelerator.memory_reserved(place) - torch.accelerator.memory_allocated(place)
    if getattr(_properties(place), "is_integrated", False):
        # The driver counts the page cache as used, though the system would give it up.
        return machine.spare_memory_bytes() + cached
    # PyTorch 2.9 has only each vendor's own function.
    ask = getattr(torch.accelerator, "get_memory_info", None) or torch.get_device_module(place).mem_get_info
    return int(ask(place)[0]) + cached


def fp8_type(place: torch.device) -> torch.dtype:
    """The one that the matrix units take. AMD's gfx94x, which is the MI300 series, has a variant of its own."""
    is_variant = "gfx94" in getattr(_properties(place), "gcnArchName", "")
    return torch.float8_e4m3fnuz if is_variant else torch.float8_e4m3fn


def _set_tf32(flags: Any, operations: list[Any], is_allowed: bool, stack: ExitStack) -> None:
    """PyTorch has an older flag and newer settings, and raises if the flag is read while they disagree."""
    for each in operations:
        stack.callback(setattr, each, "fp32_precision", each.fp32_precision)
    for precision in ("tf32", "ieee"):
        for each in operations:
            each.fp32_precision = precision
        with suppress(RuntimeError):
            was_allowed = flags.allow_tf32
            break
    else:
        was_allowed = not is_allowed
    if was_allowed != is_allowed:
        stack.callback(setattr, flags, "allow_tf32", was_allowed)
        flags.allow_tf32 = is_allowed
    for each in operations:
        each.fp32_precision = "tf32" if is_allowed else "ieee"


@contextmanager
def tf32(in_products: bool, in_cudnn: bool) -> Iterator[None]:
    """Whichever of PyTorch's two interfaces the user's code sets or reads."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        _set_tf32(backends.cuda.matmul, [backends.cuda.matmul], in_products, stack)
        _set_tf32(backends.cudnn, [backends.cudnn.conv, backends.cudnn.rnn], in_cudnn, stack)
        yield
