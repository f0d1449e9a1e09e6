"""The events of an xplane file's planes, with their names and statistics looked up."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from solbound.runs.traces.xplane_messages import statistics, value_of
from solbound.support.messages import as_text

_KEPT = {"name", "hlo_op", "hlo_module", "hlo_category", "program_id", "run_id", "device_ordinal", "is_eager"}
_KEPT |= {"_p", "_c", "step_num", "correlation_id", "cuda_graph_id", "device_duration_ps"}
_KEPT |= {"memset_details", "memcpy_details", "bytes_accessed", "flops", "model_flops"}
"""The statistics of an event's own that are used. Others, such as addresses, would make each event's unique."""


def as_number(value: Any) -> float:
    return value if isinstance(value, int | float) and math.isfinite(value) else 0


class Event(NamedTuple):
    name: str
    start_ns: int
    offset_ns: float
    duration_ns: float
    stats: dict[str, Any]
    """Events of one name and with equal statistics share it."""
    correlation: int | None
    device_duration_ns: float
    """By a TPU's own clock, or else zero."""

    def number(self, stat: str) -> float:
        return as_number(self.stats.get(stat))

    def after(self, other: "Event") -> float:
        """From the other's start to its own. A time since 1970 does not fit a float."""
        return self.start_ns - other.start_ns + self.offset_ns - other.offset_ns


class Plane:
    def __init__(self, message: Any) -> None:
        names = self._names = {entry.key: as_text(entry.value.name) for entry in message.stat_names}
        self._kept = {key: name for key, name in names.items() if name in _KEPT}
        self.name = as_text(message.name)
        self.lines = message.lines
        self.kinds = {entry.key: self._kind(entry.value) for entry in message.event_kinds}
        self.stats = statistics(message.stats, names)

    def _kind(self, kind: Any) -> tuple[str, dict[str, Any]]:
        """Its events' name and statistics. A TPU operator's own name is its whole instruction."""
        instruction = as_text(kind.name)
        name = (instruction.startswith("%") and as_text(kind.display_name)) or instruction
        return name, {"instruction": instruction} | statistics(kind.stats, self._names)

    def events(self, line: Any) -> Iterator[Event]:
        start, known = line.timestamp_ns, dict[tuple[Any, ...], dict[str, Any]]()
        for event in line.events:
            if (kind := event.kind) not in self.kinds:
                continue
            name, stats = self.kinds[kind]
            own = {}
            for stat in event.stats:
                if (kept := self._kept.get(stat.name)) and (value := value_of(stat, self._names)) is not None:
                    own[kept] = value
            number = own.pop("correlation_id", None) or stats.get("correlation_id")
            correlation = number if isinstance(number, int) and 0 < number < 2**63 else None
            on_device = as_number(own.pop("device_duration_ps", None) or stats.get("device_duration_ps")) / 1000
            if own:
                key = (kind, *own, *own.values())
                stats = known[key] = known.get(key) or stats | own
            yield Event(name, start, event.offset_ps / 1000, event.duration_ps / 1000, stats, correlation, on_device)
