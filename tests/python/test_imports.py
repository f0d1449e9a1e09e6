"""Imports run one way, between modules and between the folders at each level."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "python" / "solbound"


def imports_of(package):
    """Each importer and what it imports, in parts: also in functions, for type checking, or by a name in a string."""
    for path in (*package.rglob("*.py"), *package.glob("__init__.pyi")):
        place = path.relative_to(package.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names):
                    found = [each.name for each in names]
                case ast.ImportFrom(module, names, level):
                    start = [*place[:-level], *filter(None, [module])]
                    found = [".".join([*start, each.name]) for each in names]
                case ast.Call(ast.Name("import_module"), [argument]):
                    found = [str(each.value) for each in ast.walk(argument) if isinstance(each, ast.Constant)]
                case _:
                    continue
            yield from ((place, tuple(name.split("."))) for name in found if name.startswith(f"{package.name}."))


def circle_in(package):
    """An import counts between the two entries of the innermost folder that holds both of its ends."""
    needs = defaultdict(set)
    for place, name in imports_of(package):
        depth = max(count for count in range(min(len(place), len(name))) if place[:count] == name[:count])
        entry = package.parent.joinpath(*name[: depth + 1])
        # Any other name is one that the folder's `__init__` defines.
        is_module = entry.is_dir() or any(entry.parent.glob(f"{entry.name}.*"))
        other = name[: depth + 1] if is_module else (*name[:depth], "__init__")
        needs[".".join(place[: depth + 1])].add(".".join(other))
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_no_import_runs_in_a_circle():
    assert len(list(imports_of(PACKAGE))) > 1000
    assert circle_in(PACKAGE) == []


@pytest.mark.parametrize(
    ("back", "circle"),
    [
        ("import json", set()),
        ("def f():\n    from p.a.x import f", {"p.a.x", "p.a.y"}),
        ("if TYPE_CHECKING:\n    from . import x", {"p.a.x", "p.a.y"}),
        ("import_module('p.a.x')", {"p.a.x", "p.a.y"}),
        ("from p.a import f", {"p.a.__init__", "p.a.x", "p.a.y"}),
        ("import p.b.unrelated", {"p.a", "p.b"}),
    ],
)
def test_each_kind_of_circle_is_found(write, tmp_path, back, circle):
    write("p/a/__init__.py", "from p.a.x import f")
    write("p/a/x.py", "from p.a import y")
    write("p/a/y.py", back)
    write("p/b/z.py", "from p.a.x import f")
    assert set(circle_in(tmp_path / "p")) == circle


def test_no_private_name_is_imported():
    names = [(place, name) for place, name in imports_of(PACKAGE) if len(name) > 2]
    assert [(place, name) for place, name in names if name[-1].startswith("_") and name[-1][1] != "_"] == []
