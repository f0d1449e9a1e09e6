"""From a file of HLO or StableHLO text to an op graph."""

from pathlib import Path

from solbound.capture.graph import Traced
from solbound.capture.hlo.module import Module
from solbound.capture.hlo.text import parse_module
from solbound.errors import InputError, naming, read_text, require
from solbound.settings import Settings


def _from_stablehlo(text: str) -> Module:
    require("jaxlib", "reading StableHLO", "jax")
    try:
        import google.protobuf  # type: ignore[import-untyped]  # noqa: F401
    except ImportError as error:
        raise InputError("reading StableHLO needs protobuf; install solbound's [xla] extra") from error
    from jaxlib import _jax

    from solbound.capture.hlo.messages import read_module

    if "__elided__" in text:
        raise InputError("the values of some constants are elided; print the module with all of them")
    try:
        converted = _jax.mlir.mlir_module_to_xla_computation(text, use_tuple_args=False, return_tuple=False)
    except (RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"this is no StableHLO that XLA can convert: {cause}") from error
    return read_module(converted.as_serialized_hlo_module_proto())


def read(path: Path) -> Module:
    text = read_text(path)
    with naming(path):
        return _from_stablehlo(text) if path.suffix.lower() == ".mlir" else parse_module(text)


def trace(path: Path, settings: Settings) -> Traced:
    require("ml_dtypes", "reading HLO", "xla")
    from solbound.capture.hlo.entry import capture

    module = read(path)
    with naming(path):
        return capture(module, settings.trips).traced
