"""One program at many sizes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from solbound import _core
from solbound.errors import InputError
from solbound.hardware import Device

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray


class Sweep(NamedTuple):
    """The seconds of each bound."""

    unfused: NDArray[np.float64]
    fused: NDArray[np.float64]
    cache_aware: NDArray[np.float64]
    hard_floor: NDArray[np.float64]


def sweep_sizes(
    workload: _core.Workload, hw: Device | list[Device], sizes: Mapping[str, ArrayLike], fp32: str, threads: int | None
) -> Sweep:
    import numpy as np

    if threads is not None and not 1 <= threads <= 1024:
        raise InputError(f"threads must be from 1 to 1024, not {threads}")
    try:
        columns = np.broadcast_arrays(*sizes.values())
    except ValueError as error:
        raise InputError(f"the arrays of sizes must broadcast to one shape: {error}") from None
    shape = columns[0].shape if columns else ()
    rows = np.empty((*shape, len(columns)), np.int64)
    for position, (name, column) in enumerate(zip(sizes, columns, strict=True)):
        if column.size and (column.dtype.kind not in "iu" or column.max() >= 2**63):
            raise InputError(f"size {name} takes whole numbers below 2^63, but these {column.dtype} values are not")
        rows[..., position] = column
    devices, leading = (hw, [len(hw)]) if isinstance(hw, list) else ([hw], [])
    seconds = workload.sweep(list(sizes), rows, [each._core for each in devices], fp32, threads or os.cpu_count() or 1)
    return Sweep(*np.moveaxis(seconds.reshape(*leading, *shape, len(Sweep._fields)), -1, 0))
