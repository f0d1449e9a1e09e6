"""Python's garbage collector, held off while transformers is imported or run."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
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
