"""JAX's types as those of Loop IR."""

from functools import cache
from typing import Any

import jax
import numpy as np

from solbound.capture.values import Array, Type, type_name


def is_key(aval: Any) -> bool:
    """Tokens count as keys: they hold nothing either."""
    return not hasattr(aval, "dtype") or bool(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key))


def is_complex(aval: Any) -> bool:
    return getattr(getattr(aval, "dtype", None), "kind", "") == "c"


@cache
def element_type(dtype: Any) -> str:
    """Of a complex type, that of its parts."""
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) or dtype == jax.dtypes.float0:
        return "bool"
    return f"f{dtype.itemsize * 4}" if dtype.kind == "c" else type_name(dtype.name)


def type_of(aval: Any) -> Type:
    """A complex tensor has a last axis for its two parts."""
    shape = tuple(map(int, getattr(aval, "shape", ())))
    return element_type(getattr(aval, "dtype", np.dtype(bool))), (*shape, 2) if is_complex(aval) else shape


def as_pairs(array: Array) -> Array:
    return np.stack([array.real, array.imag], -1) if is_complex(array) else array
