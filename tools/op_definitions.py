"""Write offchip's table of MIL's ops again, from the installed coremltools.

    python -m tools.op_definitions

offchip keeps the table as data because coremltools takes seconds to import.
"""

import json
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from offchip.formats.coreml.mil.definitions import TABLE
from offchip.formats.coreml.mil.versions import RELEASES

Row = dict[str, Any]

_FORMS = {
    "TupleInputType": "variadic",
    "ListInputType": "list",
    "StateInputType": "state",
    "ListOrTensorOrDictInputType": "any",
}
# A file holds coremltools' `coreml_update_state` as this op, and a `const` has no arguments.
_UNREGISTERED: list[Row] = [
    {"op": "const", "since": 15, "arguments": {}},
    {
        "op": "write_state",
        "since": 18,
        "arguments": {"input": {"form": "state"}, "data": {"form": "any"}},
    },
]


def table() -> str:
    """A line for each version of each op."""
    rows = sorted([*_registered(), *_UNREGISTERED], key=lambda row: (row["op"], row["since"]))
    return "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n"


def _registered() -> Iterator[Row]:
    from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry

    opsets = {release.specification: release.opset for release in RELEASES if release.opset}
    for kind, versions in SSAOpRegistry.core_ops.items():
        if kind == "const" or kind.startswith("_"):
            continue
        previous = None
        for target, op in sorted(versions.items()):
            if target in opsets and op is not previous:
                yield {"op": kind, "since": opsets[target], "arguments": _arguments(op)}
                previous = op


def _arguments(op: Any) -> dict[str, Row]:
    from coremltools.converters.mil.mil.types import builtin_to_string

    defaults, other_defaults = _defaults(op, (2, 2, 2)), _defaults(op, (3, 3, 3, 3))
    arguments = {}
    for name, stated in op.input_spec.input_types.items():
        if name.startswith("_"):  # a Python function, which a file holds as a block
            continue
        row: Row = {}
        if form := _FORMS.get(type(stated).__name__):
            row["form"] = form
        else:
            group = stated.type_domain_id
            dtypes = op.type_domains[group] if group else stated.type_domain
            row["dtypes"] = list(map(builtin_to_string, dtypes))
            row |= {"group": group} if group else {}
        if stated.const:
            row["constant"] = True
        if stated.optional:
            row["presence"] = "defaulted" if name in defaults else "optional"
        if name in defaults and defaults[name] == other_defaults[name]:
            row["default"] = defaults[name]
        arguments[name] = row
    return arguments


def _defaults(op: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """What coremltools fills in if every required operand has this shape."""
    from coremltools.converters.mil.mil import types

    operand = SimpleNamespace(shape=shape, rank=len(shape), dtype=types.fp32)
    instance = object.__new__(op)
    for name, stated in op.input_spec.input_types.items():
        setattr(instance, name, None if stated.optional else operand)
    given = instance.default_inputs().items()
    return {name: _plain(value) for name, value in given if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, np.float32):
        return float(str(value))  # 0.0001, and not 9.999999747378752e-05
    return np.asarray(value).tolist()


if __name__ == "__main__":
    TABLE.write_text(table(), "utf-8", newline="\n")
