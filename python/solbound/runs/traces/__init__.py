"""Profilers' files, each read into one timeline."""

from solbound.runs.traces.devices import recognise_device
from solbound.runs.traces.opening import open_trace

__all__ = ["open_trace", "recognise_device"]
