"""What a user can say about several devices and about the layout of a training step."""

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypedDict, cast

from solbound import _core
from solbound.errors import InputError
from solbound.hardware import load_device
from solbound.settings import SettingArguments

NODES = {
    "dgx-a100": "a100-80gb",
    "dgx-h100": "h100-sxm",
    "dgx-h200": "h200",
    "dgx-b200": "b200",
    "dgx-b300": "b300",
    "gb200-nvl72": "gb200",
    "gb300-nvl72": "gb300",
}
"""Each preset is the usual node of a device in the catalog."""


class SharingArguments(TypedDict, total=False):
    """docs/parallel.md describes each."""

    devices: int | None
    parallel: str | None
    interconnect: str | None
    node: str | int | None
    network: str | None
    microbatches: int | None
    accumulate: int | None
    checkpoint: str | None
    schedule: str | None


class PlanArguments(SettingArguments, SharingArguments, total=False):
    pass


def _node(node: str | int | None, network: str) -> tuple[int | None, str]:
    if node is None or isinstance(node, int):
        return node, network
    if re.fullmatch(r"[0-9]{1,9}", word := node.strip().lower()):
        return int(word), network
    if word not in NODES:
        raise InputError(f"--node takes a number of devices or one of {', '.join(NODES)}, not '{node}'")
    figures = load_device(NODES[word]).to_dict()["figures"]
    return int(figures["node.devices"]["value"]), network or f"{figures['node.network']['value']:.0f} B/s"


def layout_options(given: Mapping[str, Any]) -> _core.LayoutOptions:
    def text(name: str) -> Any:
        return given.get(name) or ""

    try:
        return _core.LayoutOptions(
            given.get("devices"),
            text("parallel"),
            text("interconnect"),
            given.get("microbatches"),
            *_node(given.get("node"), text("network")),
            given.get("accumulate"),
            text("checkpoint"),
            text("schedule"),
        )
    except (TypeError, AttributeError):
        raise InputError(
            "devices and microbatches take whole numbers below 2^63, as accumulate does, and parallel and interconnect "
            'take text, like "tensor" and "50 GB/s", as network, checkpoint and schedule do'
        ) from None


def split_arguments(arguments: PlanArguments) -> tuple[_core.LayoutOptions, SettingArguments]:
    settings = {name: value for name, value in arguments.items() if name not in SharingArguments.__annotations__}
    return layout_options(arguments), cast(SettingArguments, settings)


def check_most_devices(most: object, arguments: Mapping[str, Any]) -> None:
    if most is None:
        return
    if not (isinstance(most, Integral) and 1 <= int(most) < 2**31):
        raise InputError(f"--max-devices takes a whole number from 1, not {most!r}")
    if arguments.get("devices") is not None or arguments.get("parallel"):
        raise InputError("--max-devices limits a search over counts, so it does not go with --devices or --parallel")


def given_sharing(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in SharingArguments.__annotations__ if arguments.get(name) is not None}
