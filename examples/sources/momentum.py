"""One step of SGD with momentum in NumPy: a source by itself, and the reference of momentum.cu."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]


def step(param: Array, velocity: Array, grad: Array) -> None:
    velocity[:] = 0.9 * velocity + grad
    param -= 0.1 * velocity


def workload(n: int = 1_000_000_000) -> tuple[Callable[..., None], list[Array]]:
    return step, [np.zeros(n, np.float32) for _ in range(3)]
