"""Apple's protobuf schemas, loaded without the seconds and the noise of `import coremltools`."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from offchip.errors import ModelError, UnsupportedError

Message = Any  # the classes are generated at run time

MAX_BYTES = 2**31 - 1  # protobuf's own limit

_PACKAGE = "offchip._coreml_schemas"


@cache
def schema(name: str) -> ModuleType:
    """The module for one .proto file, such as "Model" or "MIL".

    Protobuf accepts the same file twice, so coremltools can be imported before or after.
    """
    if _PACKAGE not in sys.modules:
        found = importlib.util.find_spec("coremltools")
        if found is None or not found.submodule_search_locations:
            raise UnsupportedError(
                "reading this model needs Apple's schemas.", remedy="Run `pip install coremltools`."
            )
        package = ModuleType(_PACKAGE)
        package.__path__ = [str(Path(root, "proto")) for root in found.submodule_search_locations]
        sys.modules.setdefault(_PACKAGE, package)
    return importlib.import_module(f"{_PACKAGE}.{name}_pb2")


def decode(kind: str, data: bytes, origin: str) -> Message:
    """Parse a message of Model.proto, such as a "Model" or a "ModelDescription"."""
    from google.protobuf.message import DecodeError

    from offchip.base.nesting import refuse_deep_nesting

    message = getattr(schema("Model"), kind)
    try:
        return message.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        refuse_deep_nesting(data, message.DESCRIPTOR, origin)
        raise ModelError(
            f"{origin} does not parse as a Core ML protobuf. It is truncated or damaged, or is"
            " another sort of file.",
            remedy="Copy or download it again.",
            file=origin,
        ) from None


def enum_name(message: Message, field: str) -> str:
    """The name of an enum field's value, or its number if the schema does not know it."""
    number = getattr(message, field)
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return str(value.name if value else number)


def inner_messages(message: Message) -> Iterator[Message]:
    """Those in its own fields, apart from maps."""
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            yield from [value] if hasattr(value, "ListFields") else value
