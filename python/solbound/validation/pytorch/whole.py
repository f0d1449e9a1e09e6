"""Runs a call for real and as Loop IR, on the same inputs and random draws."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from solbound import _core
from solbound.capture.invocation import Invocation
from solbound.capture.patches.torch_on_cpu import on_cpu
from solbound.capture.pytorch.run import capture, tensors_in
from solbound.capture.pytorch.schema import describe
from solbound.capture.pytorch.tape import Storage
from solbound.capture.user_code import call_user
from solbound.errors import InputError
from solbound.validation.compare import Pair, Values, compare, excuse_rounding, nudged
from solbound.validation.result import Check


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def as_values(tensor: torch.Tensor) -> Values:
    tensor = tensor.detach().cpu()
    # A conjugate view is only a flag on the same memory, and the memory is what the IR computes.
    tensor = tensor.conj() if tensor.is_conj() else tensor
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.to(torch.float64, memory_format=torch.contiguous_format, copy=True).numpy()


def _is_float(dtype: torch.dtype) -> bool:
    return dtype.to_real().is_floating_point


def _contents(storage: Storage) -> torch.Tensor:
    # A tensor with no elements can stand among the inputs with no real one behind it.
    real = storage.real if storage.nbytes else torch.UntypedStorage(0)
    assert real is not None
    return storage.layout.on(real)


class _Draws(TorchDispatchMode):
    """Keeps what each random operator gives."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.values: list[Values] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not isinstance(func, OpOverload):
            return func(*args, **(kwargs or {}))
        operator = describe(func)
        if operator.is_composite and operator.is_random:
            with self:
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **(kwargs or {}))
        result = func(*args, **(kwargs or {}))
        if operator.name == "native_dropout":
            self.values += [] if args[2] is False else [as_values(result[1])]
        elif operator.is_random and _core.has_lowering(operator.name):
            self.values.append(as_values(result))
        return result


def _nudged(values: Values, dtype: torch.dtype) -> Values:
    return nudged(values, torch.finfo(dtype).eps) if _is_float(dtype) else values


def check_whole(build: Callable[[], Invocation]) -> list[Check]:
    """Compares the returned tensors, the gradients and attributes left behind, and the tensors changed in place."""
    captured = capture(build, builds_real_tensors=True)
    program = _core.lower(captured.graph.json)
    externals = captured.graph.externals
    feeds = {number: as_values(_contents(storage)) for number, storage in enumerate(externals)}
    function, args, kwargs = captured.invocation
    with on_cpu(), torch.set_grad_enabled(captured.has_gradients and torch.is_grad_enabled()), _Draws() as draws:
        returned = call_user("the model", function, *args, **kwargs)
    expected = [(f"output {number}", tensor.detach()) for number, tensor in enumerate(tensors_in(returned))]
    expected += [(name, find()) for name, find in captured.left_behind]
    del returned
    drawn = program.random_tensors()
    if len(drawn) != len(draws.values):
        return [Check("random draws", False, f"the IR makes {len(drawn)}, the source {len(draws.values)}")]

    def paired(inputs: dict[int, Values]) -> list[tuple[str, Values, torch.Tensor]]:
        results, states = program.execute(inputs | dict(zip(drawn, draws.values, strict=True)))
        changed = [
            (f"{externals[each].name or 'a tensor'} after the run", got, _contents(externals[each]))
            for each, got in states.items()
        ]
        return [(name, got, tensor) for (name, tensor), got in zip(expected, results, strict=False)] + changed

    try:
        pairs = [Pair(name, got, as_values(tensor), not _is_float(tensor.dtype)) for name, got, tensor in paired(feeds)]
        made = [ref.storage for step in captured.steps for ref in step.outputs if ref is not None]
        types = {storage.layout.dtype for storage in externals + made}
        checks = compare(pairs, [dtype.to_real().itemsize for dtype in types if _is_float(dtype)])
        if all(check.passed for check in checks):
            return checks
        again = paired({number: _nudged(values, externals[number].layout.dtype) for number, values in feeds.items()})
    except InputError as error:
        return [Check("execution", False, str(error))]
    return [excuse_rounding(check, pair, got) for check, pair, (_, got, _) in zip(checks, pairs, again, strict=True)]
