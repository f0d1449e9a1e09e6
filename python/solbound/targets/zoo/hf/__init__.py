"""Models of the transformers library, from their configuration alone."""

from typing import TYPE_CHECKING, Any

from solbound.errors import require
from solbound.settings import Settings
from solbound.support import progress
from solbound.targets.zoo.hf.gc_pause import gc_paused

if TYPE_CHECKING:
    from solbound.targets.zoo.hf.model import Model


def open_model(target: str, settings: Settings, fields: dict[str, Any] | None = None) -> "Model":
    """`target` is `hf:ORG/NAME`, a configuration file, or a folder with a `config.json`."""
    for package in ("torch", "transformers"):
        require(package, "a model from a transformers configuration", extra="hf")
    from solbound.checkpoints.files import read_fields

    fields = fields or read_fields(target)
    with gc_paused():
        with progress.stage("importing transformers"):
            from solbound.targets.zoo.hf.model import Model

        return Model(target, fields, settings)
