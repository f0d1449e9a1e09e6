"""What to analyse: a `.loop` file, a Python file in one of two forms, or a callable."""

import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from solbound.capture.user_code import call_user
from solbound.errors import InputError

Model = Callable[..., Any] | str | os.PathLike[str]
_MODULE_NAME = "_solbound_target"


class Invocation(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @staticmethod
    def of(function: Callable[..., Any], args: Any) -> "Invocation":
        """`args` is a tuple or list of positional arguments, a mapping of named ones, or the only one."""
        if isinstance(args, Mapping):
            return Invocation(function, (), dict(args))
        return Invocation(function, tuple(args) if isinstance(args, tuple | list) else (args,), {})


@dataclass(frozen=True)
class FileTarget:
    path: Path
    entry: str | None = None

    @staticmethod
    def parse(target: str | os.PathLike[str]) -> "FileTarget":
        written = os.fspath(target)
        file, colon, entry = written.rpartition(":")
        found = FileTarget(Path(file), entry) if colon and file.lower().endswith(".py") else FileTarget(Path(written))
        if found.path.is_dir():
            raise InputError(f"{found.path} is a folder; `solbound batch` analyses the files in one")
        if not found.path.exists():
            raise InputError(f"{found.path}: no such file")
        if found.path.suffix.lower() not in (".py", ".loop"):
            raise InputError(f"{found.path}: a target is a .py file, FILE.py:NAME or a .loop file")
        return found

    @property
    def is_loop(self) -> bool:
        return self.path.suffix.lower() == ".loop"

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Lets the file import its neighbours, and hides our command line from it."""
        folder, argv = str(self.path.resolve().parent), sys.argv
        sys.path.insert(0, folder)
        sys.argv = [str(self.path)]
        try:
            yield
        finally:
            sys.argv = argv
            sys.path.remove(folder)
            sys.modules.pop(_MODULE_NAME, None)

    def build(self) -> Invocation:
        """Runs the file and makes its model and inputs."""
        module = sys.modules[_MODULE_NAME] = types.ModuleType(_MODULE_NAME)
        module.__file__ = str(self.path)
        try:
            code = compile(self.path.read_bytes(), str(self.path), "exec", dont_inherit=True)
        except (SyntaxError, ValueError, OSError) as error:
            raise InputError(f"{self.path} cannot be read as Python: {error}") from error
        call_user("the file", exec, code, vars(module))
        if self.entry is not None:
            made = call_user(f"{self.entry}()", self._function(module, self.entry))
            if not (isinstance(made, tuple | list) and len(made) == 2 and callable(made[0])):
                raise InputError(f"{self.path}: {self.entry}() must return (callable, args), not {type(made).__name__}")
            return Invocation.of(*made)
        model_class, get_inputs = self._function(module, "Model"), self._function(module, "get_inputs")
        init = call_user("get_init_inputs()", getattr(module, "get_init_inputs", list))
        _, args, kwargs = Invocation.of(model_class, () if init is None else init)
        return Invocation.of(call_user("Model()", model_class, *args, **kwargs), call_user("get_inputs()", get_inputs))

    def _function(self, module: types.ModuleType, name: str) -> Callable[..., Any]:
        found: Callable[..., Any] | None = getattr(module, name, None)
        if callable(found):
            return found
        own = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", "") == _MODULE_NAME
        ]
        raise InputError(
            f"{self.path} defines no '{name}'. A target has Model, get_inputs and get_init_inputs, or is given as "
            f"FILE.py:NAME where NAME() returns (callable, args). It defines: {', '.join(own) or 'nothing'}"
        )


@contextmanager
def builder(model: Model, args: Any) -> Iterator[Callable[[], Invocation]]:
    """How to get the call that a Python target stands for."""
    if callable(model):
        yield lambda: Invocation.of(model, args)
    else:
        target = FileTarget.parse(model)
        with target.importable():
            yield target.build


def source_name(model: Model) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if not callable(model):
        raise InputError(f"a model is a callable or the path of a target, not {type(model).__name__}")
    return str(getattr(model, "__qualname__", type(model).__name__))
