"""The quantisation that a checkpoint states, as a type for each tensor. docs/language-models.md has the rules."""

from collections.abc import Callable
from typing import Any

from solbound.checkpoints import methods
from solbound.checkpoints.compressed_tensors import compressed_tensors
from solbound.checkpoints.fields import Fields
from solbound.checkpoints.modelopt import modelopt
from solbound.checkpoints.scheme import FP8, Format, Scheme
from solbound.errors import InputError

SIDECAR = "hf_quant_config.json"
"""ModelOpt's file beside `config.json`."""
_PLACES = ("quantization", "quantization_config", "compression_config")
_READERS: dict[str, Callable[[Fields], Scheme]] = {
    "auto-round": methods.auto_round,
    "awq": methods.awq,
    "bitsandbytes": methods.bitsandbytes,
    "compressed-tensors": compressed_tensors,
    "eetq": methods.eetq,
    "fbgemm_fp8": methods.fbgemm_fp8,
    "fp8": methods.fp8,
    "gptq": methods.gptq,
    "mlx": methods.mlx,
    "modelopt": modelopt,
    "mxfp4": methods.mxfp4,
    "mxfp8": methods.mxfp8,
    "nvfp4": methods.plain_nvfp4,
}
_SPELLINGS = {"compressed_tensors": "compressed-tensors", "sparseml": "compressed-tensors"}
_SPELLINGS |= dict.fromkeys(["auto_round", "intel/auto-round"], "auto-round")
_MARKS = {
    "bitsandbytes": {"load_in_4bit", "load_in_8bit"},
    "compressed-tensors": {"config_groups", "sparsity_config"},
    "awq": {"zero_point", "w_bit", "q_group_size"},
    "gptq": {"sym", "desc_act", "damp_percent", "true_sequential", "static_groups"},
}
"""The fields that tell a method in files from before `quant_method`."""


def _holders(config: dict[str, Any]) -> list[dict[str, Any]]:
    return [each for each in (config, config.get("text_config")) if isinstance(each, dict)]


def _stated(config: dict[str, Any]) -> Fields | None:
    found = ((place, holder[place]) for holder in _holders(config) for place in _PLACES if holder.get(place))
    return next((Fields(*each) for each in found), None)


def _method(fields: Fields) -> str:
    method = fields.text("quant_method", "").lower()
    if method.startswith("modelopt") or (not method and {"quant_algo", "producer"} & {*fields.values}):
        return "modelopt"
    if method:
        return _SPELLINGS.get(method, method)
    for method, marks in _MARKS.items():
        if not marks.isdisjoint(fields.values):
            return method
    # MLX writes no method, but has a place of its own.
    if fields.place == "quantization" and "bits" in fields.values:
        return "mlx"
    raise InputError(f'{fields.place} has no "quant_method", such as "gptq", "awq" or "mlx"')


def _unnested(fields: Fields) -> dict[str, Any]:
    """ModelOpt's fields, which its older form holds in an object of their own."""
    return (fields.part("quantization") or fields).values | {"quant_method": "modelopt"}


def _by_dtype(config: dict[str, Any]) -> Scheme | None:
    """A model that was saved after a cast to fp8 has every matrix so, with no scales."""
    named = (each.get(name) for each in _holders(config) for name in ("dtype", "torch_dtype"))
    dtype = next(filter(is_fp8, named), None)
    return Scheme("fp8", lambda _: Format("f8e5m2" if "e5m2" in str(dtype) else FP8)) if dtype else None


def is_fp8(dtype: object) -> bool:
    return isinstance(dtype, str) and dtype.removeprefix("torch.").startswith(("float8_e4m3", "float8_e5m2"))


def states_scheme(config: dict[str, Any]) -> bool:
    return _stated(config) is not None


def reads_sidecar(config: dict[str, Any]) -> bool:
    """Whether `SIDECAR` counts. Another maker's scheme in the configuration overrides it."""
    fields = _stated(config)
    return fields is None or _method(fields) == "modelopt"


def read_scheme(config: dict[str, Any], sidecar: Any = None) -> Scheme | None:
    """From the fields of `config.json` and of `SIDECAR`. None if the checkpoint is not quantised."""
    fields = _stated(config)
    if fields is not None and _method(fields) == "modelopt":
        fields = Fields(fields.place, _unnested(fields))
    if sidecar is not None and reads_sidecar(config):
        fields = Fields(SIDECAR, (fields.values if fields else {}) | _unnested(Fields(SIDECAR, sidecar)))
    expert_type = next((each["expert_dtype"] for each in _holders(config) if each.get("expert_dtype")), None)
    if fields is None:
        if expert_type not in (None, "bf16", "bfloat16"):
            raise InputError(f'"expert_dtype" is {expert_type!r}, but there is no "quantization_config" to go with it')
        return _by_dtype(config)
    if expert_type:
        fields = Fields(fields.place, {"expert_dtype": expert_type} | fields.values)
    if (method := _method(fields)) not in _READERS:
        raise fields.refusal("quant_method", f"the known ones are {', '.join(_READERS)}")
    scheme = _READERS[method](fields)
    if method == "fp8" and "quant_algo" in fields.values:
        scheme = modelopt(fields, base=scheme)
    fields.finish("dequantize", "dtype", "torch_dtype", "transformers_version", "version", "backend", "meta")
    return scheme._replace(names_experts=fields.names_experts())
