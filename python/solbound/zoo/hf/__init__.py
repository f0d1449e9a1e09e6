"""Models of the transformers library, from their configuration alone."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from solbound.errors import require
from solbound.settings import Settings

if TYPE_CHECKING:
    from solbound.zoo.hf.model import Model


@contextmanager
def without_collection() -> Iterator[None]:
    """Imports and captures keep nearly all that they make, and looking for garbage is a quarter of their time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled and gc.get_freeze_count() == 0:
            # This moves all that was made to the oldest generation, which it would reach after two more searches.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def open_model(target: str, settings: Settings) -> "Model":
    """`target` is `hf:ORG/NAME`, a configuration file, or a folder with a `config.json`."""
    for package in ("torch", "transformers"):
        require(package, "a model from a transformers configuration", extra="hf")
    from solbound.zoo.hf.config_file import read_fields

    fields = read_fields(target)
    with without_collection():
        from solbound.zoo.hf.model import Model

        return Model(target, fields, settings)
