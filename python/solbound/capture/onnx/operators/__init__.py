"""ONNX's operators in terms of the core's. One that is not here takes the body in its schema, or is opaque."""

from solbound.capture.onnx.node import DEFINITIONS
from solbound.capture.onnx.operators import (
    attention,
    contraction,
    creation,
    fourier,
    indexing,
    movement,
    normalisation,
    pointwise,
    quantised,
    recurrent,
    reduction,
    resize,
    sampling,
    sequences,
    window,
)

__all__ = [
    "DEFINITIONS",
    "attention",
    "contraction",
    "creation",
    "fourier",
    "indexing",
    "movement",
    "normalisation",
    "pointwise",
    "quantised",
    "recurrent",
    "reduction",
    "resize",
    "sampling",
    "sequences",
    "window",
]
