"""Writes the files of XLA's profiler."""

from solbound.runs.traces.xplane_messages import space_class
from solbound.support.messages import message_class

FIELDS = {str: "text", bytes: "data", int: "signed"}


def write_xplane(path, planes):
    """A plane is its statistics and its lines, and an event its name, offset, duration and statistics."""
    space = space_class()()
    for name, (stats, lines) in planes.items():
        plane = space.planes.add(name=name)

        def add_stats(owner, stats, plane=plane):
            for stat, value in stats.items():
                key = len(plane.stat_names) + 1
                plane.stat_names.add(key=key).value.name = stat
                owner.stats.add(name=key, **{FIELDS[type(value)]: value})

        add_stats(plane, stats)
        for line_name, events in lines.items():
            line = plane.lines.add(name=line_name, timestamp_ns=1_700_000_000 * 10**9)
            for event_name, offset, duration, event_stats in events:
                kind = plane.event_kinds.add(key=len(plane.event_kinds) + 1)
                kind.value.name = event_name
                event = line.events.add(kind=kind.key, offset_ps=offset, duration_ps=duration)
                add_stats(kind.value if "TPU" in name or "metadata" in name else event, event_stats)
    path.write_bytes(space.SerializeToString())
    return path


def as_message(text):
    """An HloModuleProto, by XLA's own parser."""
    from jaxlib.xla_client import hlo

    return hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()


def program_plane(module):
    """It holds one program, `m`, with the number 7."""
    wrapped = message_class({"Program": "module:bytes"}, "Program")(module=module).SerializeToString()
    return {"/host:metadata": ({}, {"": [("m(7)", 0, 0, {"Hlo Proto": wrapped})]})}
