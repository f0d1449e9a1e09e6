"""A checkpoint's `quantization_config` as settings."""

from dataclasses import replace
from typing import Any

from solbound.capture.graph import Assumption
from solbound.settings import Settings

_BY_METHOD = {"mxfp4": ("fp4", 32), "fp8": ("fp8", None), "fbgemm_fp8": ("fp8", None), "eetq": ("int8", None)}


def _type_and_group(scheme: dict[str, Any]) -> tuple[str | None, Any]:
    if (method := str(scheme.get("quant_method"))) in _BY_METHOD:
        return _BY_METHOD[method]
    if scheme.get("load_in_4bit") or scheme.get("load_in_8bit"):
        return "int4" if scheme.get("load_in_4bit") else "int8", None
    groups = scheme.get("config_groups")
    if isinstance(groups, dict) and len(groups) == 1 and isinstance(group := next(iter(groups.values())), dict):
        scheme = group["weights"] if isinstance(group.get("weights"), dict) else {}
    bits = scheme.get("bits", scheme.get("num_bits"))
    kind = "fp" if scheme.get("type") == "float" else "int"
    return f"{kind}{bits}" if bits in (4, 8) else None, scheme.get("group_size")


def with_quantisation(fields: dict[str, Any], settings: Settings) -> tuple[Settings, list[Assumption]]:
    """The settings with the checkpoint's type for weights, unless they have one, and what to say of that."""
    text = fields.get("text_config")
    scheme = fields.get("quantization_config") or (text.get("quantization_config") if isinstance(text, dict) else None)
    if not scheme or settings.weights:
        return settings, []
    weights, group = _type_and_group(scheme) if isinstance(scheme, dict) else (None, None)
    if weights is None or settings.train:
        return settings, [Assumption("The checkpoint is quantised, but weights are taken as not; see --weights.", True)]
    settings = replace(settings, weights=weights, group=group if isinstance(group, int) and group > 0 else None)
    return settings, [
        Assumption(f"The checkpoint's quantisation is taken as --weights {weights}, for all layers.", False)
    ]
