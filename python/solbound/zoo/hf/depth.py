"""Saves capturing every layer at every cache length.

An op graph states each distinct operator once, in tables, and its nodes refer to those. Where the first few layers of a
model give the same tables as all of it, and the same nodes at two lengths, only those few need to run at the second.
"""

import json
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch import nn

from solbound.capture.graph import Traced
from solbound.errors import InputError

_SIZED = ("layouts", "signatures")


def _kind(layer: nn.Module) -> Hashable:
    """All that tells a layer from another, apart from its number."""
    return tuple(
        (
            type(module),
            *(
                item
                for item in vars(module).items()
                if isinstance(item[1], int | float | str) and item[0] != "layer_idx"
            ),
            *(None if each is None else each.shape for each in module._parameters.values()),
        )
        for module in layer.modules()
    )


class Shortcut:
    def __init__(self, model: Any) -> None:
        stacks = [each for each in model.get_decoder().children() if isinstance(each, nn.ModuleList)]
        self._stack = max(stacks, key=len, default=nn.ModuleList())
        types = getattr(model.config.get_text_config(decoder=True), "layer_types", None) or [None]
        kinds = [(_kind(layer), types[number % len(types)]) for number, layer in enumerate(self._stack)]
        # One more, so that a layer of the last kind is followed by another.
        self._depth = max(map(kinds.index, kinds), default=0) + 2
        self._applies = 3 * self._depth <= len(self._stack)
        self._whole: dict[Hashable, dict[str, Any]] = {}

    @contextmanager
    def _shallow(self) -> Iterator[None]:
        with patch.object(self._stack, "_modules", dict(list(self._stack._modules.items())[: self._depth])):
            yield

    def trace(self, capture: Callable[[], Traced], stretch: int) -> Traced:
        """What `capture` gives. Calls with one `stretch` have no window's limit between them."""
        try:
            with self._shallow():
                short = capture() if self._applies else None
        except InputError:
            # The model counts its layers in some other way. A real fault shows again below.
            short, self._applies = None, False
        if short is None:
            return capture()
        tables = json.loads(short.op_graph)
        key = (stretch, json.dumps([rows for name, rows in tables.items() if name not in _SIZED]))
        if key in self._whole:
            return Traced(json.dumps(self._whole[key] | {name: tables[name] for name in _SIZED}), short.assumptions)
        traced = capture()
        whole = json.loads(traced.op_graph)
        self._applies = traced.assumptions == short.assumptions and all(whole[name] == tables[name] for name in _SIZED)
        self._whole[key] = whole
        return traced
