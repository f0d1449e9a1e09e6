from collections.abc import Sequence

class ArithmeticKernel:
    name: str
    format: str
    adds: int
    is_matrix_only: bool

class UnmeasuredUnit:
    name: str
    formats: list[str]

class MemoryKernel:
    name: str
    bypasses_caches: bool

class MeasuredRate:
    together: float
    apart: float
    undisturbed: float

def arithmetic_kernels() -> list[ArithmeticKernel]: ...
def unmeasured_units() -> list[UnmeasuredUnit]: ...
def memory_kernels() -> list[MemoryKernel]: ...
def measure_arithmetic(kernel: ArithmeticKernel, processors: Sequence[int], seconds: float, /) -> MeasuredRate: ...
def measure_memory(
    kernels: Sequence[MemoryKernel], processors: Sequence[int], size: int, seconds_each: float, /
) -> list[MeasuredRate]: ...
