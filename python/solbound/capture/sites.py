"""Where an operator was called: the module path and the user's source line."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import nn

from solbound.capture.tape import Site
from solbound.errors import InputError, InternalError

_FRAMEWORK = (Path(torch.__file__).parent, Path(__file__).parent.parent)
_STANDARD_LIBRARY = Path(traceback.__file__).parent


@cache
def _shown(filename: str) -> str:
    """A file's name as reports show it, or nothing for files that are not the user's."""
    path = Path(filename)
    if any(path.is_relative_to(root) for root in _FRAMEWORK) or filename.startswith("<frozen"):
        return ""
    if "site-packages" in path.parts:
        return "/".join(path.parts[path.parts.index("site-packages") + 1 :])
    if path.is_relative_to(_STANDARD_LIBRARY):
        return ""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def call_user(doing: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs the user's code. Whatever it raises becomes an `InputError` with the line."""
    try:
        return function(*args, **kwargs)
    except InternalError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _shown(frame.filename)]
        place = f"{_shown(frames[-1].filename)}:{frames[-1].lineno}: " if frames else ""
        if isinstance(error, InputError):
            raise InputError(f"{place}{error}") from error
        first_paragraph = str(error).split("\n\n")[0].split("\nException raised from")[0]
        raise InputError(f"{place}{doing} raised {type(error).__name__}: {first_paragraph}") from error


def source_line() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not call_user.__code__:
        if shown := _shown(frame.f_code.co_filename):
            return f"{shown}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


class Sites:
    """Follows module calls. A backward operator gets the site of the forward one that it belongs to."""

    def __init__(self, on_new_module: Callable[[str, nn.Module], None]) -> None:
        self._on_new_module = on_new_module
        self._paths: dict[nn.Module, str] = {}
        self._stack: list[str] = []
        self._roots: dict[str, int] = {}
        self._forward_sites: dict[int, Site] = {}

    def add_root(self, root: nn.Module, prefix: str = "") -> None:
        for path, module in root.named_modules(prefix=prefix):
            if module not in self._paths:
                self._paths[module] = path
                self._on_new_module(path, module)

    def current(self) -> Site:
        node = torch._C._current_autograd_node()
        if node is not None and (site := self._forward_sites.get(node._sequence_nr())):
            return site
        site = Site(self._stack[-1] if self._stack else "", source_line())
        if node is None:
            self._forward_sites.setdefault(torch.autograd._get_sequence_nr() - 1, site)
        return site

    @contextmanager
    def following(self) -> Iterator[None]:
        with (
            nn.modules.module.register_module_forward_pre_hook(self._enter),
            nn.modules.module.register_module_forward_hook(self._leave, always_call=True),
        ):
            yield

    def _enter(self, module: nn.Module, _args: Any) -> None:
        if module not in self._paths:
            # A module that only a closure holds has no name, so it goes by its class.
            name = ".".join(filter(None, [*self._stack[-1:], type(module).__name__]))
            earlier = self._roots[name] = self._roots.get(name, -1) + 1
            self.add_root(module, f"{name}_{earlier}" if earlier else name)
        self._stack.append(self._paths[module])

    def _leave(self, _module: nn.Module, _args: Any, _output: Any) -> None:
        del self._stack[-1:]
