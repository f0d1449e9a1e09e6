"""The events of an xplane file's planes, with their names and statistics looked up."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from solbound.runs.traces.xplane_messages import statistics
from solbound.support.messages import as_text


def as_number(value: Any) -> float:
    return value if isinstance(value, int | float) and math.isfinite(value) else 0


class Event(NamedTuple):
    name: str
    start_ns: int
    offset_ns: float
    duration_ns: float
    stats: dict[str, Any]

    def number(self, stat: str) -> float:
        return as_number(self.stats.get(stat))

    def after(self, other: "Event") -> float:
        """From the other's start to its own. A time since 1970 does not fit a float."""
        return self.start_ns - other.start_ns + self.offset_ns - other.offset_ns

    @property
    def correlation(self) -> int | None:
        found = self.stats.get("correlation_id")
        return found if isinstance(found, int) and 0 < found < 2**63 else None


class Plane:
    def __init__(self, message: Any) -> None:
        names = self._names = {entry.key: as_text(entry.value.name) for entry in message.stat_names}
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
        for event in line.events:
            if event.kind not in self.kinds:
                continue
            name, shared = self.kinds[event.kind]
            stats = shared | statistics(event.stats, self._names)
            yield Event(name, line.timestamp_ns, event.offset_ps / 1000, event.duration_ps / 1000, stats)
