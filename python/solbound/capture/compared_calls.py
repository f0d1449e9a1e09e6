"""Finds the calls whose results Python only compares, as in `if draw() < rate`."""

import ast
import inspect
import linecache
from functools import lru_cache
from types import FrameType

_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


@lru_cache(maxsize=64)
def _ends_of_compared_calls(source: str) -> set[tuple[int | None, int | None]]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # The file has changed since it was loaded.
        return set()
    tests = (each for each in nodes if isinstance(each, ast.Compare))
    orderings = (each for each in tests if all(isinstance(op, _ORDERINGS) for op in each.ops))
    compared = {operand for each in orderings for operand in (each.left, *each.comparators)}
    for function in (each for each in nodes if isinstance(each, ast.FunctionDef)):
        parts = list(ast.walk(function))
        reads = (each for each in parts if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Store))
        escaping = {each.id for each in reads if each not in compared}
        escaping.update(name for each in parts if isinstance(each, ast.Global | ast.Nonlocal) for name in each.names)
        for part in parts:
            if isinstance(part, ast.AugAssign | ast.ClassDef):
                escaping.update(each.id for each in ast.walk(part) if isinstance(each, ast.Name))
        for part in parts if "locals" not in escaping else ():
            match part:
                case ast.Assign([ast.Name(name)], value) if name not in escaping:
                    compared.add(value)
    return {(each.end_lineno, each.end_col_offset) for each in compared if isinstance(each, ast.Call)}


def is_only_compared(frame: FrameType) -> bool:
    """Of the call that the frame is making: it is an operand of `<` or the like, or goes to a local that only is."""
    place = inspect.getframeinfo(frame, context=0).positions
    source = "".join(linecache.getlines(frame.f_code.co_filename))
    return place is not None and (place.end_lineno, place.end_col_offset) in _ends_of_compared_calls(source)
