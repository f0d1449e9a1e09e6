"""Which events of an xplane file make up one execution of an instruction."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from solbound.capture.hlo.module import Instruction
from solbound.runs.traces.xplane_events import Event
from solbound.runs.traces.xplane_programs import Located

CONTROL_FLOW = ("while", "conditional", "call")
"""Their events are around those of their bodies."""
_LEAST_SHARE = 0.99
"""Of the time by a TPU's own clock, that an event has to last."""


class Launch(NamedTuple):
    name: str
    """Of the runtime's call."""
    ranges: Mapping[str, Event]
    """The host's events around it, by name. XLA has one for each execution of an instruction."""


class Execution(NamedTuple):
    located: Located
    events: list[Event]
    is_delimited: bool
    """The host's events show where it starts and ends."""


def launches_in(line: Iterable[Event]) -> Iterator[tuple[int, Launch]]:
    """By correlation, for the events of one thread."""
    around: list[Event] = []
    for event in sorted(line, key=lambda each: (each.offset_ns, -each.duration_ns)):
        while around and event.after(around[-1]) >= around[-1].duration_ns:
            around.pop()
        if event.correlation is None:
            around.append(event)
        else:
            # The instruction's range is one of the innermost.
            yield event.correlation, Launch(event.name, {each.name: each for each in around[-4:]})


def _may_repeat_a_kernel(instruction: Instruction) -> bool:
    """As a convolution does that runs sample by sample."""
    is_product = instruction.title.startswith("__cublas$")
    return instruction.opcode in ("custom-call", "sort", "fft", "cholesky", "triangular-solve") and not is_product


def executions_on_gpu(events: Iterable[tuple[Event, Located]], launches: Mapping[int, Launch]) -> list[Execution]:
    """Of one device. Where the host does not show them, they are runs of kernels that name one instruction."""
    found: list[Execution] = []
    last_range, names = None, set[str]()
    for event, located in sorted(events, key=lambda each: (each[0].correlation or 0, each[0].offset_ns)):
        launch = launches.get(event.correlation or 0)
        own_range = launch.ranges.get(located.instruction.name) if launch else None
        goes_on = bool(found) and found[-1].located == located
        if own_range is not None and last_range is not None:
            goes_on &= own_range is last_range
        else:
            goes_on &= event.name not in names or _may_repeat_a_kernel(located.instruction)
        if not goes_on:
            found.append(Execution(located, [], own_range is not None))
            names.clear()
        found[-1].events.append(event)
        names.add(event.name)
        last_range = own_range
    return found


def doubts(executions: Sequence[Execution]) -> Iterator[str]:
    """For each, why its events cannot be held against the instruction's work, or nothing."""
    times: defaultdict[Instruction, Counter[str]] = defaultdict(Counter)
    for located, events, _ in executions:
        for event in events:
            times[located.instruction][event.name] += round(event.duration_ns)
    per_module = Counter(module for module, _ in {each.located for each in executions})
    for (module, instruction), events, is_delimited in executions:
        names = {each.name for each in events}
        if times[instruction].most_common(1)[0][0] not in names:
            yield "its longest kernel is missing from the file"
        elif any(each.duration_ns < _LEAST_SHARE * each.number("device_duration_ps") / 1000 for each in events):
            yield "the profiler shortened its event to fit the host's clock"
        elif len(names) < len(events) and not is_delimited and per_module[module] == 1:
            yield "the file does not show which of its kernels belong to one call"
        else:
            yield ""


def with_true_end(event: Event, ends: Mapping[int, Event]) -> tuple[Event, bool]:
    """An operator that hands its work to a CPU's thread pool returns early, and a later event marks its end.

    Gives it with its whole duration, and whether that is longer. `ends` are by the context that they consume.
    """
    end = ends.get(event.stats.get("_p", -1))
    whole = end.after(event) if end is not None and end.name == f"end: {event.name}" else 0
    return event._replace(duration_ns=max(whole, event.duration_ns)), whole > event.duration_ns
