from collections.abc import Callable, Sequence
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from solbound._core import Device, Generation, Workload, _Changes

class PlanSubject:
    def __init__(self, subject: Workload | Generation, per: str, /) -> None: ...
    def changed(self, sizes: dict[str, int], changes: _Changes, /) -> PlanSubject: ...
    def provision(
        self,
        source: str,
        seconds: float,
        efficiency: float | None,
        on_chip: str | None,
        devices: list[Device],
        fp32: str,
        /,
    ) -> str: ...
    def compare(
        self, source: str, devices: list[Device], fp32: str, bound: str, is_hourly: bool, prices: list[float | None], /
    ) -> str: ...
    def sweep_figures(
        self,
        device: Device,
        fp32: str,
        bound: str,
        keys: list[str],
        rows: NDArray[np.float64],
        seconds: NDArray[np.float64],
        /,
    ) -> None: ...

class AxisKind(Enum):
    FIGURE = 0
    WHOLE = 1
    WORD = 2

class SweepAxis:
    def __init__(self, name: str, kind: AxisKind, values: Sequence[float], words: Sequence[str], /) -> None: ...

def grid_json(
    axes: list[SweepAxis],
    subject_at: Callable[[list[float]], PlanSubject],
    source: str,
    device: Device,
    fp32: str,
    bound: str,
    locates_sizes: bool,
    /,
) -> str: ...
def parse_size(written: str, /) -> float: ...
