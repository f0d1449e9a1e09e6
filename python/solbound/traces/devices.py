"""Finds the catalog's device that a trace ran on. Where the file leaves a doubt, the user is asked."""

import re

from solbound import _core
from solbound.errors import InputError
from solbound.hardware import Device, list_devices
from solbound.render.formats import printable

_VENDOR_WORDS = {"nvidia", "geforce", "tesla", "amd", "instinct", "vf", "google"}
# What drivers call a device, where that is neither its name nor its title in the catalog.
_DRIVER_NAMES = {
    "a100 sxm4 40gb": "a100-40gb",
    "a100 sxm4 80gb": "a100-80gb",
    "gb10": "dgx-spark",
    "h100 80gb hbm3": "h100-sxm",
    "thor": "jetson-thor",
    "tpu v5 lite": "tpu-v5e",
    "tpu v6 lite": "tpu-v6e",
    "v100 sxm2 16gb": "v100",
}
# ROCm can leave the name out. By capability and cores, for devices that only their memory then tells from others.
_NO_NAMES = {"", "radeon graphics"}
_NAMELESS = {(9, 4, 304): "mi300x"}
# Drivers keep some memory for themselves.
_MEMORY_TOLERANCE = 0.15


def _plain(name: str) -> str:
    return " ".join(word for word in re.findall(r"[^\W_]+", name.lower()) if word not in _VENDOR_WORDS)


def _shown(traced: _core.TracedDevice) -> str:
    facts = [
        traced.cores and f"{traced.cores} cores",
        traced.major and f"capability {traced.major}.{traced.minor}",
        traced.memory_bytes and f"{traced.memory_bytes / 2**30:.0f} GiB",
    ]
    name = f"'{printable(traced.name[:80])}'" if traced.name else "a device with no name"
    return f"{name} ({', '.join(fact for fact in facts if fact)})" if any(facts) else name


def _agrees(traced: _core.TracedDevice, device: Device) -> bool:
    """False for a part of the device, such as one die or a partition."""
    figures = {key: figure["value"] for key, figure in device.to_dict()["figures"].items()}
    memory = figures.get("memory.capacity", traced.memory_bytes)
    is_memory_near = not traced.memory_bytes or abs(traced.memory_bytes - memory) <= _MEMORY_TOLERANCE * memory
    return is_memory_near and traced.cores in (0, figures.get("cores", traced.cores))


def _in_catalog(traced: _core.TracedDevice) -> Device:
    name = _plain(traced.name)
    if name in _NO_NAMES and traced.memory_bytes:
        known = _NAMELESS.get((traced.major, traced.minor, traced.cores))
    else:
        known = _DRIVER_NAMES.get(name)
    catalog = list_devices()
    for device in catalog:
        if device.name == known or name in (_plain(device.name), _plain(device.to_dict()["title"])):
            if _agrees(traced, device):
                return device
            raise InputError(
                f"the trace ran on {_shown(traced)}, whose cores or memory differ from the catalog's {device.name}; "
                "describe it in a device file and give that as --hw"
            )
    alike = [device.name for device in catalog if traced.cores and traced.memory_bytes and _agrees(traced, device)]
    hint = f"{' and '.join(alike)}: the same cores and memory" if alike else "`solbound hw list` shows the catalog"
    if not (traced.name or traced.cores):
        raise InputError(f"the trace does not say which device it ran on; name it with --hw ({hint})")
    raise InputError(
        f"the trace ran on {_shown(traced)}, which is not known to be a device of the catalog; "
        f"name one, or a device file, with --hw ({hint})"
    )


def recognise_device(trace: _core.Trace, device: int | None = None) -> Device:
    """The catalog's entry for one of the trace's devices, or for all of them if they are alike.

    Raises an `InputError` that says what the file shows, if that does not settle it.
    """
    traced = trace.devices if device is None else trace.devices[device : device + 1]
    if not traced:
        raise InputError(
            "the trace shows no work on an accelerator and does not say which CPU it ran on; name it with --hw "
            "(for this machine, run `solbound calibrate` and give --hw local)"
        )
    kinds = sorted({_shown(each) for each in traced})
    if len(kinds) > 1:
        raise InputError(f"the trace ran on different devices, {' and '.join(kinds[:4])}; name one with --hw")
    return _in_catalog(traced[0])
