"""What the three kinds of plan share."""

from collections.abc import Sequence
from typing import Any, Literal

from solbound.errors import InputError
from solbound.hardware import Device, Hardware, list_devices, load_device
from solbound.settings import SettingArguments, Settings, flag
from solbound.targets.kinds import Model
from solbound.workload import Workload, load

BoundName = Literal["unfused", "fused", "cache_aware", "hard_floor"]
Per = Literal["answer", "token", "first-token"]
Devices = Hardware | Sequence[Hardware]


def load_devices(hw: Devices) -> list[Device]:
    """Text may name several, with commas between them, and "all" is the catalog."""
    if isinstance(hw, str):
        hw = [name.strip() for name in hw.split(",") if name.strip()]
    devices: dict[str, Device] = {}
    for each in hw if isinstance(hw, Sequence) and not isinstance(hw, str) else [hw]:
        for device in list_devices() if isinstance(each, str) and each.lower() == "all" else [load_device(each)]:
            if devices.setdefault(device.name, device).to_dict() != device.to_dict():
                raise InputError(f"two different devices are named '{device.name}'; give one another `name`")
    if not devices:
        raise InputError("--hw names no device; give some, as in h100-sxm,l40s, or all")
    return list(devices.values())


def as_workload(model: Model | Workload, args: Any, settings: SettingArguments) -> Workload:
    if not isinstance(model, Workload):
        return load(model, args, **settings)
    for name in Settings.of(settings).given():
        raise InputError(f"{flag(name)} does not apply to a loaded workload; give it to solbound.load")
    return model
