"""Validation against ONNX Runtime."""

from pathlib import Path

from solbound.errors import require
from solbound.settings import Settings
from solbound.validation.result import Mode, Validation


def validate(source: str, path: Path, settings: Settings, mode: Mode, seed: int) -> Validation:
    require("onnx", "reading an ONNX file", "onnx")
    require("onnxruntime", "validating an ONNX file", "onnx")
    from solbound.capture.onnx.files import read_model
    from solbound.validation.onnx.operators import check_operators
    from solbound.validation.onnx.whole import Trial, random_inputs

    model = read_model(path)
    inputs = random_inputs(model, settings, seed)
    if mode != "operators":
        trial = Trial(model, path, settings, inputs)
        if mode == "whole" or trial.is_possible():
            checks = trial.check()
            if mode == "whole" or not any(check.is_rounding for check in checks):
                return Validation(source, "whole", checks)
    return Validation(source, "operators", check_operators(model, path, settings, inputs, seed))
