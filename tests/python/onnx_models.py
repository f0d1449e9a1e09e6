"""Small ONNX models, written in ONNX's text form."""

import re

import numpy as np
import onnx


def build(inputs, body, opset=21, functions="", **weights):
    """The outputs are those of y, out and last that the body has. `ms.` stands for ONNX Runtime's domain."""
    outputs = ", ".join(name for name in ("y", "out", "last") if re.search(rf"\b{name}\b", body))
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "custom": 1]>'
    model = onnx.parser.parse_model(
        f"{header} main ({inputs}) => ({outputs}) {{ {body.replace('ms.', 'com.microsoft.')} }} {functions}"
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def write(folder, model):
    onnx.save(model, folder / "model.onnx")
    return str(folder / "model.onnx")


def save(folder, *arguments, **weights):
    return write(folder, build(*arguments, **weights))
