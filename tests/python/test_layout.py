import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

CORE = Path(__file__).parents[2] / "src" / "solbound"
PACKAGE = Path(__file__).parents[2] / "python" / "solbound"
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


def test_the_core_knows_no_bindings():
    foreign = re.compile(r'#include (?:"(?!solbound/)|<nanobind|<Python)')
    assert [path for path in CORE.rglob("*.*") if foreign.search(path.read_text())] == []


@pytest.fixture(scope="module")
def imports():
    """The importer's place in the package, and the imported name in parts; also from inside functions."""
    found = []
    for path in PACKAGE.rglob("*.py"):
        text = re.sub(r"^if TYPE_CHECKING:\n(?:    .*\n|\n)*", "", path.read_text(), flags=re.MULTILINE)
        place = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for module, names in re.findall(r"^ *from solbound([\w.]*) import (\([^)]*|.*)", text, re.MULTILINE):
            found += [(place, f"{module}.{name}".split(".")[1:]) for name in re.findall(r"(?:^|[(,])\s*(\w+)", names)]
    assert len(found) > 1000
    return found


def test_imports_run_one_way(imports):
    needs = defaultdict(set)
    for place, (other, *_) in imports:
        needs[place] |= {other} - {place}
    TopologicalSorter(needs).prepare()


def test_no_private_name_is_imported(imports):
    assert [(place, name) for place, name in imports if len(name) > 1 and re.match("_[^_]", name[-1])] == []
