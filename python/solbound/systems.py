"""A pipeline of stages on several processors, from a system file."""

import json
import os
from pathlib import Path
from typing import Any

from solbound import _core
from solbound.errors import InputError, naming
from solbound.hardware import Device, load_device
from solbound.result import Result
from solbound.runs.measure.samples import Samples, read_samples
from solbound.settings import SettingArguments
from solbound.sharing import SharingArguments, layout_options
from solbound.support import progress
from solbound.support.structured import read_toml
from solbound.workload import load

_SETTINGS = list(SettingArguments.__annotations__)
_LAYOUT = [name for name in SharingArguments.__annotations__ if name != "devices"]
Table = dict[str, Any]


class System(Result):
    """What the floors say about a system. docs/results.md describes the fields."""

    kind = "system"

    @property
    def impossible(self) -> bool:
        """No placement and schedule can work. False does not mean that one will."""
        return bool(self._fields["verdict"] == "impossible")

    @property
    def limit(self) -> str:
        """The binding one: compute, memory, io, power, thermal, latency or contention."""
        return str(self._fields["binding"]["limit"])

    @property
    def placement(self) -> dict[str, str]:
        """The best processor for each stage that needs one."""
        return {each["name"]: each["processor"] for each in self._fields["stages"] if each["processor"] is not None}


def _text(value: object) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise InputError(f"expected a name or a path in quotes, not {value!r}")
    return value


def _beside(folder: Path, written: object) -> Path:
    return folder / _text(written).replace("\\", "/")


def _device(folder: Path, name: str, processor: Table, memories: Table) -> Device:
    given = processor["device"]
    if isinstance(given, dict):
        if "base" in given:
            raise InputError("base goes in a device file; give that file's path as the device")
        shared = {"memory": memories[str(processor["memory"])]} if "memory" in processor else {}
        return Device({"name": name} | shared | given)
    path = _beside(folder, given)
    return load_device(path if path.suffix.lower() == ".toml" or path.is_file() else given)


def _same_server(written: object, endpoint: str | None) -> str:
    """A server gets the source and the key, so a file, which may be anyone's, cannot choose it."""
    named = endpoint or os.environ.get("OPENAI_BASE_URL", "")
    if _text(written).strip().rstrip("/") != named.strip().rstrip("/"):
        raise InputError(
            "endpoint: a file cannot choose the server that gets the source and OPENAI_API_KEY. If you trust this one, "
            "give the same URL as --endpoint or OPENAI_BASE_URL; or remove the key"
        )
    return named


def _settings(folder: Path, stage: Table, endpoint: str | None) -> Table:
    settings = {key: stage[key] for key in _SETTINGS if key in stage}
    for key, value in settings.items():
        if isinstance(value, dict) != (key in ("sizes", "define")):
            raise InputError(
                f"{key} takes " + ("one value" if isinstance(value, dict) else "a table: { NAME = VALUE }")
            )
    if "reference" in settings:
        settings["reference"] = str(_beside(folder, settings["reference"]))
    define = settings.get("define", {})
    if "endpoint" in settings:
        settings["endpoint"] = _same_server(settings["endpoint"], endpoint)
    elif ("frontend" in settings or "llm" in define.values()) and str(settings.get("llm")).split(":")[0] != "local":
        settings["endpoint"] = endpoint
    return settings | {"define": {op: how if how == "llm" else _beside(folder, how) for op, how in define.items()}}


def _target(folder: Path, written: object) -> str:
    return _text(written) if _text(written).startswith(("hf:", "timm:")) else str(_beside(folder, written))


def _samples(folder: Path, given: object) -> Samples:
    table = given if isinstance(given, dict) else {"file": given}
    if "file" not in table or table.keys() - {"file", "column", "unit"}:
        raise InputError(
            f"give a path, or a table of file, column and unit, not one of {', '.join(table) or 'nothing'}"
        )
    return read_samples(_beside(folder, table["file"]), str(table.get("column", "")), str(table.get("unit", "")))


def system(path: str | os.PathLike[str], *, endpoint: str | None = None) -> System:
    """Holds a pipeline's rates and deadlines against its floors. docs/systems.md describes the file.

    Args:
        endpoint: The server for stages that a language model translates; else OPENAI_BASE_URL.

    Raises:
        InputError: The file, or something that it names, is at fault. The message names the key.
    """
    file = Path(path)
    written, source = read_toml(file), str(file).encode(errors="replace").decode()
    with naming(file):
        tables: dict[str, Any] = {"name": Path(source).stem} | written
        builder = _core.SystemBuilder(json.dumps(tables, default=str), _SETTINGS + _LAYOUT)
        for name, processor in tables.get("processors", {}).items():
            with naming(f"processors.{name}.device"):
                builder.set_device(name, _device(file.parent, name, processor, tables.get("memories", {}))._core)
        for kind in ("stages", "chains"):
            for name, table in tables.get(kind, {}).items():
                if "samples" in table:
                    with naming(f"{kind}.{name}.samples"):
                        samples = _samples(file.parent, table["samples"])
                        notes = [f"{kind}.{name}.samples: {each}" for each in samples.notes]
                        builder.set_samples(name, kind == "chains", samples, notes)
        for name, stage in tables["stages"].items():
            if "model" in stage:
                with naming(f"stages.{name}"):
                    settings = _settings(file.parent, stage, endpoint)
                    workload = load(_target(file.parent, stage["model"]), **settings)
                    builder.set_model(name, workload._core, layout_options(stage))
        with progress.stage("placing the stages"):
            return System(builder.json(source))
