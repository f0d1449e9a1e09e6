"""Calibration's own kernels against the best that NumPy and PyTorch reach in the same run.

python bench/calibration.py
"""

import sys
from unittest import mock

from solbound.runs.measure import calibration_libraries as libraries
from solbound.runs.measure.calibration_cpu import measure_processor
from solbound.runs.measure.calibration_roofs import Findings


def main() -> int:
    # With its cross-check, calibration would reach the libraries by construction.
    with mock.patch.object(libraries, "offer_numpy_products"), mock.patch.object(libraries, "offer_torch_products"):
        own = measure_processor(10)
    own.raise_narrow_types("fp16", "bf16", "int8")
    theirs = Findings("libraries")
    libraries.offer_numpy_products(theirs, 4)
    libraries.offer_torch_products(theirs, "cpu", 8)
    libraries.offer_torch_copies(theirs, "cpu", 2**30, 2)
    print(own.title, *own.warnings, sep="\n")
    print("| Figure | Calibration, G/s | Best library, G/s | Ratio | Library |\n|---|--:|--:|--:|---|")
    for key, roof in theirs.roofs.items():
        ours = own.roofs[key].value
        print(f"| `{key}` | {ours / 1e9:.1f} | {roof.value / 1e9:.1f} | {ours / roof.value:.2f} | {roof.source} |")
    return int(any(own.roofs[key].value < roof.value for key, roof in theirs.roofs.items()))


if __name__ == "__main__":
    sys.exit(main())
