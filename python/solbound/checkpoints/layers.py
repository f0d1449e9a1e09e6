"""The matrices of a transformers model, under the names that its checkpoint has for them."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from solbound.checkpoints.scheme import Format, Kind, Layer, Scheme, Stated, listed
from solbound.errors import InputError

FLOATS = {torch.float64: "f64", torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
_TOWER = re.compile(r"(^|\.|_)(vision|visual|audio|multi_modal_projector|mm_projector)")


def _kind(path: str, module: nn.Module, name: str, head: nn.Module | None) -> Kind | None:
    from transformers import Conv1D

    classes = " ".join(each.__name__ for each in type(module).__mro__)
    is_linear = isinstance(module, nn.Linear | Conv1D)
    if "bias" in name:
        return None
    if module is head:
        return "head"
    if isinstance(module, nn.Embedding):
        return "embedding"
    if "Router" in classes or re.search(r"(^|\.)(router(\.\w+)?|gate|shared_expert_gate)$", path):
        return "router"
    return "linear" if is_linear else "experts" if "Expert" in classes else None


def _checkpoint_paths(model: Any) -> Callable[[str], list[str]]:
    """Undoes what transformers does to a parameter's name on loading. Several may have been joined into one."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter

    steps = [each.reverse_transform() for each in reversed(get_model_conversion_mapping(model, add_legacy=False))]
    converters = [each for each in steps if isinstance(each, WeightConverter)]
    renamings = [each for each in steps if not isinstance(each, WeightConverter)]

    def paths(key: str) -> list[str]:
        keys = [key]
        for converter in converters:
            renamed, pattern = converter.rename_source_key(key)
            if pattern is not None:
                keys = [renamed.replace(converter.target_patterns[0], each) for each in converter.target_patterns]
                break
        for renaming in renamings:
            keys = [renaming.rename_source_key(each)[0] for each in keys]
        return [each.removesuffix(".weight") for each in keys]

    return paths


def _other_names(names: tuple[str, ...], prefix: str) -> tuple[str, ...]:
    """`prefix` is what the checkpoint may have before them, if the model was loaded without its head."""
    found = []
    for name in dict.fromkeys(start + each for start in ("", prefix) for each in names):
        text = re.sub(r"^(model\.language_model|language_model\.model)\.", "model.", name)
        found += [name, text, name.removeprefix("model."), f"language_model.{text}"]
        found.append(name.removeprefix("language_model."))
        if text != name:
            found.append(text.replace("model.", "model.language_model.", 1))
    return tuple(each for each in dict.fromkeys(found) if each not in names)


def _names(key: str, stored: list[str], kind: Kind, experts: range) -> Iterator[tuple[str, ...]]:
    """Those of each module whose matrix is in the parameter. Quantisers give each expert modules of its own."""
    path = key.removesuffix(".weight")
    if kind != "experts":
        yield from ((each, path) for each in stored)
        return
    owner, _, matrix = path.rpartition(".")
    plain = [f"{owner}.*.{each}" for each in (["gate_proj", "up_proj"] if matrix == "gate_up_proj" else [matrix])]
    for position, each in enumerate(plain):
        own = stored[min(position, len(stored) - 1)]
        yield from ((own.replace("*", str(number)), each.replace("*", str(number)), path, owner) for number in experts)


def _is_left_out(model: Any, entry: str) -> bool:
    """Whether a module of the checkpoint is rightly no matrix of this model."""
    config = model.config.get_text_config(decoder=True)
    # AutoRound writes `mtp.fc` as the regular expression `.*mtp\.fc.*`.
    entry = entry.replace("\\.", ".").replace(".*", ".").strip(".^$")
    # Layers for speculative decoding are named so, or numbered on from the last.
    number = re.search(r"layers\.(\d+)", entry)
    is_later = number is not None and int(number[1]) >= getattr(config, "num_hidden_layers", math.inf)
    return is_later or _TOWER.search(entry) is not None or re.search(r"(^|\.)(mtp|nextn|lm_head$)", entry) is not None


def _stated(found: Format, row: int, size: int, dtype: torch.dtype) -> Stated:
    return found.stated(FLOATS[dtype], row, size)


def stated_weights(
    model: Any, scheme: Scheme, is_transposed: Callable[[Any], bool]
) -> dict[str, Callable[[torch.dtype], Stated]]:
    """By parameter, its format given the floating type that the model has it in.

    One that is tied to an earlier one, as a head to the embedding, has that one's format.
    """
    checkpoint_paths, head = _checkpoint_paths(model), model.get_output_embeddings()
    is_kept = listed(model._keep_in_fp32_modules or ())
    is_composite = model.config.get_text_config(decoder=True) is not model.config
    prefix = f"{model.base_model_prefix}." if model.base_model_prefix and model.base_model is model else ""
    stated: dict[str, Callable[[torch.dtype], Stated]] = {}
    matched: set[str] = set()
    for key, parameter in model.named_parameters():
        path, _, name = key.rpartition(".")
        module = model.get_submodule(path)
        if parameter.dim() < 2 or parameter.dtype not in FLOATS or (kind := _kind(path, module, name, head)) is None:
            continue
        row = parameter.shape[-2 if is_transposed(module) else -1]
        classes = (*(each.__name__ for each in type(module).__mro__), *(["Linear"] if kind == "experts" else []))
        in_tower = is_composite and _TOWER.search(path) is not None
        in_block = not in_tower and re.search(r"\.\d+(\.|$)", path) is not None
        experts = range(len(parameter) if scheme.names_experts and parameter.dim() == 3 else 1)
        formats = set()
        for names in _names(key, checkpoint_paths(key), kind, experts):
            layer = Layer(kind, names, _other_names(names, prefix), classes, row, in_block, in_tower, is_kept=False)
            formats.add(scheme.format_of(layer._replace(is_kept=is_kept(layer))))
            matched.update(scheme.entries_of(layer))
        if len(formats) > 1:
            raise InputError(f"the checkpoint gives the parts of {key} different types, and it is one tensor here")
        if (found := formats.pop()) is not None:
            stated[key] = partial(_stated, found, row, parameter.numel())
    owner = type(model).__name__
    if stray := [each for each in scheme.entries if each not in matched and not _is_left_out(model, each)]:
        others = f", nor are {len(stray) - 1} more" if len(stray) > 1 else ""
        raise InputError(f'its {scheme.title} scheme lists "{stray[0]}", which is no matrix of {owner}{others}')
    if not stated and not scheme.keys:
        raise InputError(f"its {scheme.title} scheme applies to no layer of {owner}")
    return stated
