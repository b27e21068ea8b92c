"""Tells a protobuf file that is nested too deeply from a damaged one. Both fail to parse alike."""

from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from offchip.base import limits
from offchip.errors import UnsupportedError


def refuse_deep_nesting(data: bytes, descriptor: Any, file: str | Path) -> None:
    """Raise if `data`, a message of this descriptor, has more levels than protobuf reads."""
    level = [(data, descriptor)]
    for _ in range(limits.PROTOBUF_NESTING + 1):
        level = [inner for outer in level for inner in _inner_messages(*outer)]
    if level:
        raise UnsupportedError(
            f"{file} is nested too deeply to read: protobuf stops at {limits.PROTOBUF_NESTING}"
            f" levels, or about {limits.CONTROL_NESTING} branches and loops within one another.",
            file=file,
        )


def _inner_messages(data: bytes, descriptor: Any) -> list[tuple[bytes, Any]]:
    try:
        fields = UnknownFieldSet(Empty.FromString(data))  # with no schema, it reads one level
    except DecodeError:
        return []
    kinds = {field.number: field.message_type for field in descriptor.fields}
    return [
        (field.data, kinds[field.field_number])
        for field in fields
        if kinds.get(field.field_number) and isinstance(field.data, bytes)
    ]
