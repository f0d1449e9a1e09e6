from collections.abc import Callable
from enum import Enum

class HostKind(Enum):
    OPERATOR = ...
    RUNTIME = ...
    ANNOTATION = ...
    MODULE = ...
    FUNCTION = ...

class DeviceKind(Enum):
    KERNEL = ...
    COLLECTIVE = ...
    COPY_IN = ...
    COPY_OUT = ...
    COPY_WITHIN = ...
    COPY_BETWEEN = ...
    FILL = ...

class RecordedArgument:
    type: str
    shapes: list[list[int]]
    strides: list[list[int]]
    value: str

class HostEvent:
    start_ns: float
    end_ns: float
    name: int
    kind: HostKind
    thread: int
    parent: int
    arguments: int

class DeviceEvent:
    start_ns: float
    end_ns: float
    name: int
    kind: DeviceKind
    device: int
    stream: int
    launch: int
    bytes: float
    flops: float
    is_from_graph: bool
    is_launched_before_capture: bool

class TracedStep:
    start_ns: float
    end_ns: float
    name: str
    is_warm_up: bool

class TracedDevice:
    name: str
    cores: int
    major: int
    minor: int
    memory_bytes: float

class Trace:
    format: str
    events: int
    # Each use of a list copies it.
    names: list[str]
    argument_lists: list[list[RecordedArgument]]
    host: list[HostEvent]
    device: list[DeviceEvent]
    devices: list[TracedDevice]
    steps: list[TracedStep]
    warnings: list[str]
    def kernel_count(self, device: int = ...) -> int: ...
    def kernel_ns(self, device: int = ...) -> float: ...
    def busy_ns(self, device: int = ...) -> float: ...

class TraceBuilder:
    def __init__(self, format: str, /) -> None: ...
    def add_host(
        self,
        kind: HostKind,
        name: str,
        thread: int,
        start_ns: int,
        duration_ns: float,
        correlation: int | None = None,
        offset_ns: float = 0,
        arguments: int = ...,
    ) -> None: ...
    def add_arguments(self, types_and_shapes: list[tuple[str, list[list[int]]]], /) -> int: ...
    def add_device(
        self,
        kind: DeviceKind,
        name: str,
        device: int,
        stream: int,
        start_ns: int,
        duration_ns: float,
        correlation: int | None = None,
        offset_ns: float = 0,
        bytes: float = 0,
        flops: float = 0,
        is_from_graph: bool = False,
    ) -> None: ...
    def add_step(self, name: str, start_ns: int, duration_ns: float, offset_ns: float = 0) -> None: ...
    def describe_device(
        self, device: int, name: str = "", cores: int = 0, major: int = 0, minor: int = 0, memory_bytes: float = 0
    ) -> None: ...
    def count_other(self, events: int, /) -> None: ...
    def warn(self, sentence: str, /) -> None: ...
    def finish(self) -> Trace: ...

def copy_kind(name: str, /) -> DeviceKind: ...
def read_json_trace(next_chunk: Callable[[], bytes], /) -> Trace: ...
