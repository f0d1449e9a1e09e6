"""The types that a checkpoint states, for the weights of a model that `from_pretrained` gives."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from solbound.checkpoints import states_scheme
from solbound.checkpoints.files import Location, Unanswered, find_scheme
from solbound.checkpoints.layers import stated_weights
from solbound.checkpoints.scheme import Scheme, Stated
from solbound.errors import InputError

_HUB_OPTIONS = ("subfolder", "cache_dir", "token", "local_files_only")
Restate = Callable[[torch.dtype], Stated | InputError]
"""From a weight's floating type to its format. An error stands only if no what-if replaces the types."""


def pretrained_location(name: Any, options: dict[str, Any]) -> Location:
    """From the arguments of `from_pretrained`."""
    if not name or Path(name).exists():
        return Location(str(Path(str(name), options.get("subfolder") or "")))
    revision = f"@{options['revision']}" if options.get("revision") else ""
    return Location(f"hf:{name}{revision}", {key: options[key] for key in _HUB_OPTIONS if options.get(key) is not None})


def _as_saved(stated: Any) -> Any:
    """The fields as a file would have them. transformers' classes hold enums, tuples and dtypes."""
    return json.loads(json.dumps(stated.to_dict() if hasattr(stated, "to_dict") else stated, default=str))


class PretrainedScheme:
    def __init__(self, location: Location, config: Any, given: Any) -> None:
        """`given` is the caller's own `quantization_config`."""
        self._name = location.target.removeprefix("hf:")
        self._found: Scheme | InputError | None
        fields = config.to_dict()
        if stated := fields.get("quantization_config") if given is None else given:
            fields["quantization_config"] = _as_saved(stated)
        try:
            self._found = find_scheme(location, fields)
        except InputError as error:
            self._found = error
        self.is_quantised = states_scheme(fields) or not isinstance(self._found, Unanswered | None)

    def weights(self, model: Any, is_transposed: Callable[[Any], bool]) -> dict[str, Restate]:
        """By parameter."""
        cause = self._found
        if isinstance(cause, Scheme):
            try:
                return dict(stated_weights(model, cause, is_transposed))
            except InputError as error:
                cause = error
        refusal = InputError(f"{self._name}: {cause}")
        return {name: lambda _: refusal for name, _ in model.named_parameters()} if cause else {}
