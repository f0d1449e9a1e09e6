"""Inputs of the shapes that a model expects: tokens, images or sound."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch

from solbound.errors import InputError

_DEFAULT_IMAGE, _DEFAULT_SAMPLES = 224, 160_000


def parameters_of(model_class: Any) -> list[str]:
    return list(inspect.signature(model_class.forward).parameters)


def position_limit(config: Any) -> int | None:
    text = config.get_text_config(decoder=True)
    limit = getattr(text, "max_position_embeddings", None) or getattr(text, "max_target_positions", None)
    if not isinstance(limit, int) or limit <= 0:
        return None
    # RoBERTa and its kin number positions from just after the padding token.
    return limit - 2 if limit & (limit - 1) and (limit - 2) & (limit - 3) == 0 and limit > 100 else limit


def tokens(config: Any, batch: int, count: int) -> torch.Tensor:
    text = config.get_text_config(decoder=True)
    return torch.randint(getattr(text, "vocab_size", 2), (batch * getattr(text, "num_codebooks", 1), count))


def _sentences(config: Any, batch: int, count: int) -> torch.Tensor:
    """Tokens with one end of sequence in each row, at which the classifiers of BART and T5 pool."""
    end = config.eos_token_id
    low, high = (end + 1, config.vocab_size) if end + 1 < config.vocab_size else (0, end)
    found = torch.randint(low, high, (batch, count))
    found[:, -1] = end
    return found


def _images(config: Any, batch: int, sizes: Mapping[str, int]) -> torch.Tensor:
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    size = getattr(vision, "image_size", None) or _DEFAULT_IMAGE
    height, width = size if isinstance(size, list | tuple) else (size, size)
    frames = [vision.num_frames] if hasattr(vision, "num_frames") else []
    channels = getattr(vision, "num_channels", 3)
    return torch.randn(batch, *frames, channels, sizes.get("height", height), sizes.get("width", width))


def input_names(model_class: Any, generates: bool) -> list[str]:
    """A model that generates gets its main input alone. Another, such as CLIP, takes text and images if it can."""
    main = model_class.main_input_name
    names = [main] if isinstance(main, str) else list(main)
    both = ["input_ids", "pixel_values"]
    accepted = parameters_of(model_class)
    if "input_ids" in accepted and not set(names) <= set(accepted):
        return ["input_ids"]
    return both if not generates and set(both) <= set(accepted) else names


def check_sizes(names: list[str], sizes: Mapping[str, int]) -> None:
    known = ["height", "width"] * ("pixel_values" in names) + ["samples"] * ("input_values" in names)
    for name, value in sizes.items():
        if name not in known:
            raise InputError(f"this model has no size '{name}'; it takes {', '.join(known) or '--batch and --prompt'}")
        if value < 1:
            raise InputError(f"size {name} must be at least 1, not {value}")


def make_input(name: str, model: Any, batch: int, prompt: int, sizes: Mapping[str, int]) -> torch.Tensor:
    config = model.config
    if name == "input_ids":
        pools = config.is_encoder_decoder and type(model).__name__.endswith("ForSequenceClassification")
        has_end = isinstance(getattr(config, "eos_token_id", None), int) and hasattr(config, "vocab_size")
        return (_sentences if pools and has_end else tokens)(config, batch, prompt)
    if name == "pixel_values":
        return _images(config, batch, sizes).to(model.dtype)
    if name == "input_values" and hasattr(config, "num_mel_bins"):
        return torch.randn(batch, config.max_length, config.num_mel_bins, dtype=model.dtype)
    if name == "input_values":
        return torch.randn(batch, sizes.get("samples", _DEFAULT_SAMPLES), dtype=model.dtype)
    if name == "input_features" and hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
        return torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions, dtype=model.dtype)
    raise InputError(
        f"the shape of {type(model).__name__}'s input '{name}' does not follow from its configuration; "
        "build the model and its inputs in a Python file and give FILE.py:NAME"
    )
