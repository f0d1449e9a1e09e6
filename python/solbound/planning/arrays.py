"""One workload on many variants of a device, as an array."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from solbound import _core
from solbound.hardware import Hardware, load_device
from solbound.planning.common import BoundName, Per
from solbound.support.arrays import as_rows
from solbound.workload import Fp32Policy, Workload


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
    rows, timed = as_rows(figures, np.float64, "figures"), workload._core.timed_per(per or "")
    seconds = _core.sweep_figures(timed, load_device(hw)._core, fp32, bound, list(figures), rows)
    return seconds.reshape(rows.shape[:-1])
