"""One program at many sizes or on many devices, as arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from solbound import _core
from solbound.errors import InputError
from solbound.hardware import Device, Hardware, load_device
from solbound.support.machine import processors

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

    from solbound.workload import Fp32Policy, Workload

BoundName = Literal["unfused", "fused", "cache_aware", "hard_floor"]
Per = Literal["answer", "token", "first-token"]


class Sweep(NamedTuple):
    """The seconds of each bound."""

    unfused: NDArray[np.float64]
    fused: NDArray[np.float64]
    cache_aware: NDArray[np.float64]
    hard_floor: NDArray[np.float64]


def _broadcast(arrays: Mapping[str, ArrayLike], what: str) -> tuple[NDArray[Any], ...]:
    import numpy as np

    try:
        return np.broadcast_arrays(*arrays.values())
    except ValueError as error:
        raise InputError(f"the arrays of {what} must broadcast to one shape: {error}") from None


def sweep_sizes(
    workload: _core.Workload, hw: Device | list[Device], sizes: Mapping[str, ArrayLike], fp32: str, threads: int | None
) -> Sweep:
    import numpy as np

    if threads is not None and not 1 <= threads <= 1024:
        raise InputError(f"threads must be from 1 to 1024, not {threads}")
    columns = _broadcast(sizes, "sizes")
    shape = columns[0].shape if columns else ()
    rows = np.empty((*shape, len(columns)), np.int64)
    for position, (name, column) in enumerate(zip(sizes, columns, strict=True)):
        if column.size and (column.dtype.kind not in "iu" or column.max() >= 2**63):
            raise InputError(f"size {name} takes whole numbers below 2^63, but these {column.dtype} values are not")
        rows[..., position] = column
    devices, leading = (hw, [len(hw)]) if isinstance(hw, list) else ([hw], [])
    seconds = workload.sweep(list(sizes), rows, [each._core for each in devices], fp32, threads or len(processors()))
    return Sweep(*np.moveaxis(seconds.reshape(*leading, *shape, len(Sweep._fields)), -1, 0))


def sweep_hardware(
    workload: Workload,
    hw: Hardware,
    figures: Mapping[str, ArrayLike],
    *,
    bound: BoundName = "fused",
    per: Per | None = None,
    fp32: Fp32Policy = "tf32",
) -> NDArray[np.float64]:
    """The seconds of one bound on many variants of a device.

    Args:
        figures: In base units, by key, such as "memory.bandwidth" or "peak.matrix.bf16"; "on_chip" is the whole
            capacity, and "peak" a factor on every peak. The arrays are broadcast together, and give the result's shape.
        bound: `fused` and `unfused` are quick. The other two take a full analysis for each point.
        per: What is timed of a language model. By default the whole answer.
    """
    import numpy as np

    columns = _broadcast(figures, "figures")
    shape = columns[0].shape if columns else ()
    rows, seconds = np.empty((*shape, len(columns))), np.empty(shape)
    for position, (key, column) in enumerate(zip(figures, columns, strict=True)):
        if column.dtype.kind not in "iuf":
            raise InputError(f"{key} takes numbers in base units, not {column.dtype} values")
        rows[..., position] = column
    subject = _core.PlanSubject(workload._core, per or "")
    subject.sweep_figures(load_device(hw)._core, fp32, bound, list(figures), rows, seconds)
    return seconds
