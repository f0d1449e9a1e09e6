"""The messages of XLA's xplane.proto, as far as they are used.

jax.profiler.ProfileData reads them too, but rounds times to nanoseconds and hides the statistics that are stated once
for an operator, such as its FLOPs. So protobuf is given the fields by their numbers.
"""

from functools import cache
from pathlib import Path
from typing import Any

from solbound.errors import InputError
from solbound.support.messages import message_class

_MESSAGES = {
    "Space": "planes:Plane*",
    "Plane": "2=name:string lines:Line* event_kinds:KindEntry* stat_names:NameEntry* stats:Stat*",
    "Line": "id:int64 name:string timestamp_ns:int64 events:Event*",
    "Event": "kind:int64 offset_ps:int64 duration_ps:int64 stats:Stat*",
    "Stat": "name:int64 real:double unsigned:uint64 signed:int64 text:string data:bytes reference:uint64",
    "Kind": "2=name:string 4=display_name:string stats:Stat*",
    "KindEntry": "key:int64 value:Kind",
    "Name": "2=name:string",
    "NameEntry": "key:int64 value:Name",
}
_PLANE_TAG = 0x0A
# No protobuf message is larger.
_MOST_BYTES = 2 << 30


@cache
def space_class() -> Any:
    return message_class(_MESSAGES, "Space")


def _whole_planes_end(data: bytes) -> int:
    """Each plane is a tag, its length in groups of seven bits, and its bytes."""
    end = 0
    while end < len(data) and data[end] == _PLANE_TAG:
        length, start = 0, end + 1
        for group, byte in enumerate(data[start : start + 10]):
            length, start = length | (byte & 0x7F) << 7 * group, start + 1
            if byte < 0x80:
                break
        if start + length > len(data) or length == 0:
            break
        end = start + length
    return end


def read_planes(path: Path) -> tuple[list[Any], bool]:
    """The planes, and whether the file is whole. Of one that is cut off, those before the cut."""
    try:
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    except ImportError as error:
        raise InputError(
            "an xplane file needs protobuf; run `pip install protobuf`, or install solbound's [xla] extra"
        ) from error
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is larger than {_MOST_BYTES >> 30} GiB, the limit for an xplane file")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not data:
        raise InputError(f"{path} is empty; the profiler may not have been stopped")
    for end in (len(data), _whole_planes_end(data)):
        try:
            planes = list(space_class().FromString(data[:end]).planes)
        except DecodeError:
            continue
        if any(plane.name for plane in planes):
            return planes, end == len(data)
    raise InputError(f"{path} is no xplane file, or is damaged or cut off in its first plane; copy it again, as binary")


def value_of(stat: Any, names: dict[int, str]) -> Any:
    """None if it has none. The fields come in the order of their numbers, so the name is first."""
    fields = stat.ListFields()
    if not fields or (kind := fields[-1][0].name) == "name":
        return None
    return names.get(fields[-1][1], "") if kind == "reference" else fields[-1][1]


def statistics(stats: Any, names: dict[int, str]) -> dict[str, Any]:
    return {names.get(stat.name, ""): value for stat in stats if (value := value_of(stat, names)) is not None}
