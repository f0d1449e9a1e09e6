"""A trace together with the recordings of its graphs' capture."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from solbound import _core
from solbound.errors import InputError
from solbound.runs.traces.finding import is_trace_file
from solbound.runs.traces.opening import is_layer_file, open_trace

File = str | os.PathLike[str]
Files = File | Iterable[File]


def as_paths(files: Files | None) -> list[Path]:
    if files is None:
        return []
    return [Path(files)] if isinstance(files, str | os.PathLike) else [Path(each) for each in files]


def _recordings(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        found = sorted(filter(is_trace_file, path.iterdir())) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no trace; --capture takes the files that were recorded during capture")
        yield from found


def open_with_capture(path: File, capture: Files | None = None) -> _core.Trace:
    """The timeline, with each replayed kernel tied to the operator that launched it during capture.

    The capture of a TensorRT profile is its layer file.
    """
    captures = as_paths(capture)
    if len(captures) == 1 and captures[0].is_file() and is_layer_file(captures[0]):
        return open_trace(path, captures[0])
    timeline = open_trace(path)
    tier = _core.ReplayTier(timeline)
    graphs = 0
    for file in _recordings(captures):
        recording = open_trace(file)
        try:
            graphs += tier.add_capture(recording)
        except InputError as error:
            raise InputError(f"{file} is no capture for {path}: {error}") from error
    if captures and not graphs:
        raise InputError(
            f"{captures[0]} records no capture of a graph; profile the capture itself, with record_shapes=True"
        )
    try:
        tier.tie()
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return timeline
