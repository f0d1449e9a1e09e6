"""Runs the node tests of the onnx package as Loop IR, and compares the outputs with those that the tests expect.

Usage: python bench/onnx_nodes.py [PATTERN]

A test's inputs are given to the capture, since many tests pass shapes and axes as inputs. The values compared always
come from running the lowered program.
"""

import re
import sys
import warnings
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from solbound import _core
from solbound.errors import InputError
from solbound.settings import Settings
from solbound.validation.onnx.whole import Comparison, RuntimeRefusalError

_NARROW_RANGES = {"int4": (-8, 7), "uint4": (0, 15)}


def _arrays(items: Any) -> list[Any]:
    flat = [each for item in items for each in (item if isinstance(item, list) else [item])]
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in flat]


def outcome(case: TestCase) -> tuple[str, str]:
    """One of passed, random, opaque, refused, disputed and wrong, and the reason."""
    assert case.model is not None and case.data_sets is not None
    inputs, outputs = case.data_sets[0]
    arrays, expected = _arrays(inputs), _arrays(outputs)
    if case.name.startswith("test_cast") and expected[0].dtype.name in _NARROW_RANGES:
        # ONNX leaves the cast of a number outside the range undefined, so those become zero on both sides.
        low, high = _NARROW_RANGES[expected[0].dtype.name]
        is_defined = (low <= arrays[0]) & (arrays[0] <= high)
        arrays[0], expected[0] = (np.where(is_defined, x, np.zeros_like(x)) for x in (arrays[0], expected[0]))
    given = dict(zip((each.name for each in case.model.graph.input), arrays, strict=False))
    empty = {f"{name}.0": 0 for name, array in given.items() if array.shape[:1] == (0,)}
    try:
        comparison = Comparison(case.model, Path(f"{case.name}.onnx"), Settings(sizes=empty), given)
    except InputError as error:
        return "refused", str(error)
    _core.lift(comparison.program, Settings().type_changes())
    if comparison.has_draws and not comparison.opaque:
        return "random", ""
    failed = [check for check in comparison.check(expected) if not check.passed]
    if not failed:
        return "passed", ""
    if comparison.opaque:
        return "opaque", comparison.opaque[0]
    with suppress(RuntimeRefusalError):
        if all(check.passed for check in comparison.check()):
            return "disputed", f"ONNX Runtime agrees with the IR, but {failed[0].detail}"
    return "wrong", failed[0].detail


def main() -> None:
    pattern = re.compile(sys.argv[1] if len(sys.argv) > 1 else "")
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases() if pattern.search(case.name)]
    found = defaultdict(list)
    for case in cases:
        kind, reason = outcome(case)
        found[kind].append(f"{case.name}: {reason}")
    for kind in ("opaque", "refused", "disputed", "wrong"):
        print(*(f"{kind} {line}" for line in found[kind]), sep="\n")
    print(f"onnx {onnx.__version__}, {len(cases)} tests:", ", ".join(f"{len(found[kind])} {kind}" for kind in found))
    sys.exit(bool(found["wrong"]))


if __name__ == "__main__":
    main()
