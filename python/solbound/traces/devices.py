"""Finds the catalog's device that a trace ran on."""

from solbound import _core
from solbound.errors import InputError
from solbound.hardware import Device, load_device


def recognise_device(trace: _core.Trace) -> Device:
    """The catalog's device, or an `InputError` that says what the file shows."""
    names = {each.name for each in trace.devices}
    if len(names) != 1:
        raise InputError("the trace does not name one device; name it with --hw")
    return load_device(names.pop())
