"""Writes small traces in the format of PyTorch's profiler. Times are in microseconds."""

import json
from contextlib import contextmanager
from typing import NamedTuple

TYPES = {
    "bf16": "c10::BFloat16",
    "f32": "float",
    "f64": "double",
    "f8": "c10::Float8_e4m3fn",
    "u8": "unsigned char",
    "i32": "int",
    "i64": "long int",
}


class Tensor(NamedTuple):
    dtype: str
    shape: tuple


def bf16(*shape):
    return Tensor("bf16", shape)


def _columns(argument):
    if not isinstance(argument, Tensor):
        return ("", [], [], "") if argument is None else ("Scalar", [], [], str(argument))
    strides = [1] * len(argument.shape)
    for axis in reversed(range(1, len(strides))):
        strides[axis - 1] = strides[axis] * argument.shape[axis]
    return TYPES[argument.dtype], argument.shape, strides, ""


class Recording:
    def __init__(self, **fields):
        self.events, self.fields = [], fields
        self.host = self.device = self.correlation = 0

    def _add(self, category, name, start, length, **arguments):
        event = {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": 0, "ts": start, "dur": length}
        self.events.append(event | {"args": arguments})

    @contextmanager
    def _around(self, category, name, arguments):
        start = self.host
        self.host += 1
        yield
        self.host += 1
        self._add(category, name, start, self.host - start, **arguments)

    def annotation(self, name):
        return self._around("user_annotation", name, {})

    def operator(self, name, *arguments, **fields):
        keys = ("Input type", "Input Dims", "Input Strides", "Concrete Inputs")
        return self._around(
            "cpu_op", name, dict(zip(keys, zip(*map(_columns, arguments), strict=True), strict=True)) | fields
        )

    def runtime(self, name, **fields):
        self.correlation += 1
        self._add("cuda_runtime", name, self.host, 1, correlation=self.correlation, **fields)
        self.host += 2

    def kernel(self, name, length, stream=7, **fields):
        """Of the last runtime call."""
        self.device = max(self.device, self.host)
        self._add("kernel", name, self.device, length, correlation=self.correlation, device=0, stream=stream, **fields)
        self.device += length

    def call(self, name, *arguments, kernel="kernel", length=100, **fields):
        with self.operator(name, *arguments, **fields):
            self.runtime("cudaLaunchKernel")
            self.kernel(kernel, length)

    def synchronise(self):
        self.host = max(self.host, self.device)

    def save(self, path):
        path.write_text(json.dumps(self.fields | {"traceEvents": self.events}))
        return path
