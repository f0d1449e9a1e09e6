"""From a model to its bounds."""

from collections.abc import Mapping
from typing import Any, Literal

from solbound import _core
from solbound.errors import InputError, read_text
from solbound.hardware import Hardware, load_device
from solbound.report import Report
from solbound.targets import FileTarget, Model, builder, source_name

Fp32Policy = Literal["tf32", "torch", "ieee"]


class Workload:
    """A model, analysed as far as is possible without a device. From `load`; it serves any number of devices."""

    def __init__(self, core: _core.Workload, source: str) -> None:
        self._core = core
        self.source = source

    def analyze(self, hw: Hardware, *, fp32: Fp32Policy = "tf32") -> Report:
        """The bounds on one device; the arguments are those of `solbound.analyze`."""
        return Report(self._core.report(self.source, load_device(hw)._core, fp32))

    def loop_ir(self) -> str:
        """The program as text that a `.loop` file can hold."""
        return self._core.program().text()

    def einsum_graph(self) -> str:
        """What is left of the program once dead and repeated work is gone, as text."""
        return self._core.einsums()


def _loop_program(target: FileTarget, sizes: Mapping[str, int]) -> _core.Program:
    for name, value in sizes.items():
        if not isinstance(value, int) or abs(value) >= 2**63:
            raise InputError(f"size {name} must be a whole number that fits in 64 bits, not {value}")
    return _core.parse_program(read_text(target.path), str(target.path)).resize(dict(sizes))


def load(model: Model, args: Any = (), *, sizes: Mapping[str, int] | None = None) -> Workload:
    """Captures or reads a model; the arguments are those of `solbound.analyze`."""
    source = source_name(model).encode(errors="replace").decode()
    if not callable(model) and (target := FileTarget.parse(model)).is_loop:
        return Workload(_core.lift(_loop_program(target, sizes or {})), source)
    if sizes:
        raise InputError("sizes can be set only on a .loop file; a Python model takes them from its inputs")
    from solbound.capture.pytorch.run import capture

    with builder(model, args) as build:
        captured = capture(build)
    return Workload(_core.lift_op_graph(captured.graph.json, captured.conditions), source)


def analyze(
    model: Model,
    args: Any = (),
    hw: Hardware | None = None,
    *,
    fp32: Fp32Policy = "tf32",
    sizes: Mapping[str, int] | None = None,
) -> Report:
    """The least time that `model(*args)` could take on a device.

    Args:
        model: A PyTorch module or function, or a target as the command line takes it: the path of a `.py` or `.loop`
            file, or `FILE.py:NAME`. Its tensors, which may be on the meta device, are neither copied nor changed.
        args: For a callable, a tuple of positional arguments or a mapping of named ones.
        hw: A catalog name, the path of a device file, or a `Device`. There is no default.
        fp32: Which fp32 contractions may use TF32: all (`tf32`), convolutions and recurrent layers (`torch`), or none.
        sizes: Values for the named sizes of a `.loop` file.

    Raises:
        InputError: The model, its arguments or the device are at fault. The message names the cause.
    """
    if hw is None:
        raise InputError('name a device, as in hw="h100-sxm"; solbound.list_devices() gives the catalog')
    device = load_device(hw)
    return load(model, args, sizes=sizes).analyze(device, fp32=fp32)
