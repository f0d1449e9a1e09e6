import re
from pathlib import Path

CORE = Path(__file__).parents[2] / "src" / "solbound"
ORDER = [
    "support",
    "affine",
    "ir",
    "lower",
    "exec",
    "einsum",
    "rewrite",
    "hardware",
    "bounds",
    "trace",
    "diagnose",
    "plan",
    "report",
]


def test_includes_run_one_way():
    includes = [
        (path.relative_to(CORE), folder)
        for path in CORE.rglob("*.*")
        for folder in re.findall(r'#include "solbound/(\w+)/', path.read_text())
    ]
    assert len(includes) > 100
    assert [(path, folder) for path, folder in includes if ORDER.index(folder) > ORDER.index(path.parts[0])] == []
