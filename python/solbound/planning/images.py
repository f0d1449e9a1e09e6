"""The encoder of a vision-language model, and the tokens that an image adds to a prompt."""

import json
import tempfile
from pathlib import Path
from typing import Any

from solbound.checkpoints.files import read_fields
from solbound.errors import InputError
from solbound.targets.kinds import Kind, Model, kind_of, source_name
from solbound.workload import Workload, load

_TOKEN_FIELDS = ("mm_tokens_per_image", "image_seq_length", "image_seq_len", "num_image_tokens")


def _fields(model: Model | Workload) -> dict[str, Any]:
    if isinstance(model, Workload) or kind_of(model) is not Kind.TRANSFORMERS:
        return {}
    return read_fields(source_name(model))


def image_encoder(model: Model | Workload, encoder: Model | None, tokens: int | None) -> tuple[Workload, int, bool]:
    """With the tokens of an image, and whether the model's weights include an encoder's."""
    fields = _fields(model)
    vision = fields.get("vision_config")
    if tokens is None:
        tokens = next((fields[name] for name in _TOKEN_FIELDS if isinstance(fields.get(name), int)), None)
    if tokens is None:
        raise InputError("the configuration does not state the tokens of an image; give --image-tokens")
    if encoder is not None:
        found = load(encoder)
        if not found._is_by_name:
            raise InputError("--encoder takes a model by name, such as a config.json or timm:NAME")
        return found, tokens, isinstance(vision, dict)
    if not isinstance(vision, dict):
        raise InputError("--images needs a configuration with a vision_config, or else --encoder")
    types = {name: fields[name] for name in ("dtype", "torch_dtype") if fields.get(name)}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "vision_config.json")).write_text(json.dumps(types | vision))
        try:
            found = load(path, cache=False)
        except InputError as error:
            reason = str(error).replace(str(path), "its vision_config")
            raise InputError(f"the model's encoder does not run by itself ({reason}); give --encoder") from error
    if found._origin and found._origin[0].sizing and found._origin[0].sizing.takes_prompt:
        raise InputError(
            "the vision_config names the whole model, so the encoder does not run by itself; give --encoder"
        )
    return found, tokens, True
