"""`--run`: times here what the bound is for, or says why it cannot."""

import re
from typing import Any

from solbound.errors import InputError
from solbound.hardware import Device, list_devices
from solbound.measure.timing import Plan, Timed
from solbound.settings import Settings, flag
from solbound.targets import Kind, Model, builder, front_end, kind_of, source_name

_WAY_OUT = "time it yourself, and give --measured or --samples"


def check_runnable(model: Model, settings: Settings) -> None:
    for name in ("weights", "kv_dtype", "sparsity", "trips", "frontend"):
        if name in settings.given():
            raise InputError(f"{flag(name)} bounds a version of the model that --run cannot make; {_WAY_OUT}")
    if (kind := kind_of(model)) in (Kind.LOOP, Kind.ONNX):
        raise InputError(f"--run times PyTorch and JAX code, not {kind.value}; {_WAY_OUT}")


def time_model(model: Model, args: Any, settings: Settings, plan: Plan) -> Timed:
    if kind_of(model) is Kind.TRANSFORMERS:
        from solbound.zoo.hf import open_model

        if open_model(source_name(model), settings).settings.weights:
            raise InputError(f"the checkpoint is quantised, and --run would build it in floating point; {_WAY_OUT}")
    reader = front_end(model, args, settings)
    with builder(model, args, settings) as build:
        if reader == "jax":
            from solbound.measure.jax import time_jax

            return time_jax(build, settings, plan)
        from solbound.measure.pytorch import time_pytorch

        return time_pytorch(build, settings, plan, is_callers=callable(model))


def _model_words(name: str) -> set[str]:
    """Like "h100" or "4090". Memory sizes are left out, since all kinds of device share them."""
    return {word for word in re.findall(r"[a-z]*\d[a-z\d]*", name.lower()) if not word.endswith("gb")}


def mismatch(device: Device, device_name: str) -> list[str]:
    """A warning if the bounds are plainly for another machine. The catalog has only accelerators."""
    if device.name not in {each.name for each in list_devices()}:
        return []
    ran_on = _model_words(device_name)
    if device_name != "CPU" and (not ran_on or ran_on & _model_words(device.to_dict()["title"])):
        return []
    return [
        f"The model ran on '{device_name}', but the bounds are for {device.name}, so the efficiency "
        "is that of neither. Give that device as --hw; `solbound calibrate` on it makes --hw local."
    ]
