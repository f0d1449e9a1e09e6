"""Protobuf messages that are given by the numbers of their fields, so that no generated code is needed."""

from collections.abc import Mapping
from typing import Any


def message_class(messages: Mapping[str, str], root: str) -> Any:
    """A message is its fields, each `name:type`, with `*` if it repeats. A map is a list of entries.

    A field has the number after that of the one before it, unless it is written `NUMBER=name:type`.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]

    described = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{root}.proto")
    for message, fields in messages.items():
        made, number = file.message_type.add(name=message), 0
        for field in fields.split():
            stated, _, typed = field.rpartition("=")
            number = int(stated) if stated else number + 1
            name, kind = typed.rstrip("*").split(":")
            label = described.LABEL_REPEATED if field.endswith("*") else described.LABEL_OPTIONAL
            if kind in messages:
                made.field.add(name=name, number=number, label=label, type=described.TYPE_MESSAGE, type_name=kind)
            else:
                made.field.add(name=name, number=number, label=label, type=getattr(described, f"TYPE_{kind.upper()}"))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(root))


def as_text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value
