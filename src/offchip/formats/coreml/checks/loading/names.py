"""The names that a program may give to its functions and variables."""

import re
from collections.abc import Iterator

from offchip.errors import brief
from offchip.formats.coreml.checks.loading.rules import CONVERTER, SCHEMA, Breach

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_@]*")
_KEYWORDS = {"any", "bool", "dict", "false", "func", "list", "program", "string", "tensor", "true"}
_TYPES = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
RESERVED = _KEYWORDS | _TYPES | {"tuple", "state", "bf16", "fp16", "fp32", "fp64"}
_STATES_SINCE = 18


def breaches(name: str, opset: int) -> Iterator[Breach]:
    if not _IDENTIFIER.fullmatch(name):
        yield Breach(
            SCHEMA,
            f"The name {brief(name)} is not an identifier.",
            "Use only ASCII letters, digits and underscores, and start with no digit.",
        )
    elif name in RESERVED:
        # It became a word of MIL along with states, so older systems take it as a name.
        source = CONVERTER.in_doubt if name == "state" and opset < _STATES_SINCE else CONVERTER
        yield Breach(source, f"The name {name!r} is a reserved word of MIL.", "Rename it.")
