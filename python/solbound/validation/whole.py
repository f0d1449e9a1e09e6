"""Runs a call for real and as Loop IR, on the same inputs and random draws."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from solbound import _core
from solbound.capture.on_cpu import on_cpu
from solbound.capture.run import capture, tensors_in
from solbound.capture.schema import describe
from solbound.capture.sites import call_user
from solbound.capture.tape import Storage
from solbound.errors import InputError
from solbound.targets import Invocation
from solbound.validation.compare import Values, as_values, compare, is_rounding
from solbound.validation.result import Check


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _contents(storage: Storage) -> torch.Tensor:
    assert storage.real is not None
    return storage.layout.on(storage.real)


class _Draws(TorchDispatchMode):
    """Keeps what each random operator gives."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[Values] = []

    def __torch_dispatch__(
        self, func: OpOverload, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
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
    if not dtype.to_real().is_floating_point:
        return values
    # Wide types gather rounding errors inside each operator too. Narrow ones compute wide and round once.
    step = torch.finfo(dtype).eps * (8 if dtype.itemsize >= 4 else 1)
    factors: Values = 1 + step * np.random.default_rng(0).choice((-1, 1), values.shape)
    return values * factors


def check_whole(build: Callable[[], Invocation]) -> list[Check]:
    """Compares the returned tensors, the gradients and attributes left behind, and the tensors changed in place."""
    captured = capture(build, builds_real_tensors=True)
    program = _core.lower(captured.graph.json)
    externals = captured.graph.externals
    feeds = {number: as_values(_contents(storage)) for number, storage in enumerate(externals)}
    function, args, kwargs = captured.invocation
    with on_cpu(), _Draws() as draws:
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
        pairs = paired(feeds)
        made = [ref.storage for step in captured.steps for ref in step.outputs if ref is not None]
        checks = compare(pairs, {storage.layout.dtype for storage in externals + made})
        if all(check.passed for check in checks):
            return checks
        nudged = paired({number: _nudged(values, externals[number].layout.dtype) for number, values in feeds.items()})
    except InputError as error:
        return [Check("execution", False, str(error))]
    return [
        replace(check, is_rounding=True, detail=f"{check.detail}, but rounding alone moves it that far")
        if not check.passed and is_rounding(got, again, tensor)
        else check
        for check, (_, got, tensor), (_, again, _) in zip(checks, pairs, nudged, strict=True)
    ]
