"""Columns of numbers as the rows that the core takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from solbound.errors import InputError


def as_rows(columns: Mapping[str, ArrayLike], dtype: DTypeLike, what: str) -> NDArray[Any]:
    """Broadcast together, with a last axis for the names. `what` they are is for errors."""
    try:
        arrays = np.broadcast_arrays(*columns.values())
    except ValueError as error:
        raise InputError(f"the arrays of {what} must broadcast to one shape: {error}") from None
    rows = np.empty((*(arrays[0].shape if arrays else ()), len(arrays)), dtype)
    for position, (name, column) in enumerate(zip(columns, arrays, strict=True)):
        if rows.dtype.kind == "f" and column.dtype.kind not in "iuf":
            raise InputError(f"{name} takes numbers in base units, not {column.dtype} values")
        if rows.dtype.kind == "i" and column.size and (column.dtype.kind not in "iu" or column.max() >= 2**63):
            raise InputError(f"size {name} takes whole numbers below 2^63, but these {column.dtype} values are not")
        rows[..., position] = column
    return rows
