"""Runs a call for real and as Loop IR, and compares what comes out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from solbound import _core
from solbound.capture.on_cpu import on_cpu
from solbound.capture.run import Capture, capture, tensors_in
from solbound.capture.schema import describe
from solbound.capture.sites import call_user
from solbound.capture.tape import Storage
from solbound.errors import InputError
from solbound.targets import Invocation
from solbound.validation.result import Check

Values = NDArray[np.float64]
_TOLERANCES = {8: 1e-7, 4: 1e-3, 2: 5e-2, 1: 0.25}
"""By the bytes of the narrowest floating type in the program."""
_NOISE = 1e-3
"""A tensor below this share of the largest, such as a gradient that cancels, is held to that size's tolerance."""
_CHUNK = 2**20


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _values(tensor: torch.Tensor) -> Values:
    tensor = tensor.detach().cpu()
    # A conjugate view is only a flag on the same memory, and the memory is what the IR computes.
    tensor = tensor.conj() if tensor.is_conj() else tensor
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.to(torch.float64, memory_format=torch.contiguous_format, copy=True).numpy()


def _contents(storage: Storage) -> torch.Tensor:
    assert storage.real is not None
    return storage.layout.on(storage.real)


class _Draws(TorchDispatchMode):
    """Keeps what each random operator gives."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[Values] = []

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> Any:
        operator = describe(func)
        if operator.is_composite and operator.is_random:
            with self:
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **(kwargs or {}))
        result = func(*args, **(kwargs or {}))
        if operator.name == "native_dropout":
            self.values += [] if args[2] is False else [_values(result[1])]
        elif operator.is_random and _core.has_lowering(operator.name):
            self.values.append(_values(result))
        return result


def _root_mean_square(values: Values) -> float:
    finite = values[np.isfinite(values)]
    return float(np.linalg.norm(finite) / np.sqrt(max(finite.size, 1)))


def _is_exact(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def compare(name: str, got: Values, expected: torch.Tensor, tolerance: float, least_scale: float) -> Check:
    wanted = _values(expected)
    if got.size != wanted.size:
        return Check(name, False, f"the IR gives {got.size} elements, the source {wanted.size}")
    flat = wanted.reshape(-1)
    if flat.size > 1 and np.isnan(flat).all():
        return Check(name, False, "the source gives only NaN, which checks nothing")
    scale = max(_root_mean_square(flat), least_scale) or _NOISE
    worst, place = 0.0, 0
    for start in range(0, flat.size, _CHUNK):
        ours, theirs = got[start : start + _CHUNK], flat[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.abs(ours - theirs) / (np.abs(theirs) + scale), nan=1e300, posinf=1e300)
        errors[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
        if errors.max() > worst:
            worst, place = float(errors.max()), start + int(errors.argmax())
    if worst <= (0 if _is_exact(expected) else tolerance):
        return Check(name, True, f"{flat.size} elements agree", worst)
    position = [int(each) for each in np.unravel_index(place, wanted.shape)]
    return Check(name, False, f"at {position} the IR gives {got[place]:.7g}, the source {flat[place]:.7g}", worst)


def _tolerance(captured: Capture) -> float:
    storages = [*captured.graph.externals, *(ref.storage for step in captured.steps for ref in step.outputs if ref is not None)]
    types = (storage.layout.dtype.to_real() for storage in storages)
    return _TOLERANCES[min((each.itemsize for each in types if each.is_floating_point), default=8)]


def check_whole(build: Callable[[], Invocation]) -> list[Check]:
    """Compares the returned tensors, the gradients and attributes left behind, and the tensors changed in place."""
    captured = capture(build, builds_real_tensors=True)
    program = _core.lower(captured.graph.json)
    externals = captured.graph.externals
    feeds = {number: _values(_contents(storage)) for number, storage in enumerate(externals)}
    function, args, kwargs = captured.invocation
    with on_cpu(), _Draws() as draws:
        returned = call_user("the model", function, *args, **kwargs)
    expected = [(f"output {number}", tensor.detach()) for number, tensor in enumerate(tensors_in(returned))]
    expected += [(name, find()) for name, find in captured.left_behind]
    del returned
    drawn = program.random_tensors()
    if len(drawn) != len(draws.values):
        return [Check("random draws", False, f"the IR makes {len(drawn)}, the source {len(draws.values)}")]
    try:
        results, states = program.execute(feeds | dict(zip(drawn, draws.values, strict=True)))
    except InputError as error:
        return [Check("execution", False, str(error))]
    pairs = [(name, got, tensor) for (name, tensor), got in zip(expected, results, strict=False)]
    pairs += [(f"{externals[number].name or 'a tensor'} after the run", got, _contents(externals[number])) for number, got in states.items()]
    largest = max((_root_mean_square(_values(tensor)) for _, _, tensor in pairs if not _is_exact(tensor)), default=0)
    return [compare(name, got, tensor, _tolerance(captured), _NOISE * largest) for name, got, tensor in pairs]
