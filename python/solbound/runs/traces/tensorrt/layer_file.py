"""The file of `trtexec --exportLayerInfo`, or of the engine inspector."""

import re
from collections import defaultdict
from pathlib import Path

from solbound.errors import InputError, naming, read_text
from solbound.runs.traces.json_records import text_of
from solbound.runs.traces.tensorrt.layers import Layer
from solbound.support.reads import declare_read
from solbound.support.structured import parse_json

MOST_BYTES = 64 << 20
_PROFILE_WORD = re.compile("profile|prof|times|timing", re.IGNORECASE)
_LAYER_WORDS = ("graph", "layers", "layer", "layer_info", "layerinfo", "layerInfo", "LayerInfo", "layer-info")


def candidates(profile: Path) -> list[Path]:
    """The files beside a profile that are named like its layer file: `a.graph.json` for `a.profile.json`."""
    name = profile.name.removesuffix(".gz")
    if words := list(_PROFILE_WORD.finditer(name)):
        before, after = name[: words[-1].start()], name[words[-1].end() :]
        names = [before + word + after for word in _LAYER_WORDS]
    else:
        names = [f"{name.removesuffix('.json')}{joint}{word}.json" for word in _LAYER_WORDS for joint in "._"]
    paths = [profile.with_name(each) for each in names]
    # A result that is kept must go stale when one of these appears or changes.
    for path in paths:
        declare_read(path)
    return [path for path in paths if path.is_file()]


def read_layers(path: Path) -> dict[str, list[Layer]]:
    """By name. Without --profilingVerbosity=detailed, a layer has nothing but its name."""
    text = read_text(path, MOST_BYTES)
    with naming(path):
        whole = parse_json(text)
        listed = whole.get("Layers") if isinstance(whole, dict) else whole
        layers: dict[str, list[Layer]] = defaultdict(list)
        for each in listed if isinstance(listed, list) else []:
            layer = each if isinstance(each, dict) else {"Name": each}
            if name := text_of(layer.get("Name")):
                layers[name].append(layer)
        if not layers:
            raise InputError("this is not a layer file of TensorRT; write one with `trtexec --exportLayerInfo=FILE`")
    return dict(layers)
