"""Writes out each argument that was left to its default. Core ML refuses many an op without it."""

from dataclasses import replace
from typing import Any

import numpy as np

from offchip.formats.coreml.checks.sites import Site, sites
from offchip.formats.coreml.mil.definitions import Definition, definition
from offchip.formats.coreml.mil.editing import literal, with_operations
from offchip.formats.coreml.mil.program import Function, Literal, Operation, TensorType

_LEAST_FP16 = 2.0**-24
_PLAIN_TYPES = {"b": "bool", "U": "string", "i": "int32", "f": "fp32"}


def with_defaults(function: Function) -> Function:
    """The same function, if nothing was left out."""
    added: dict[Operation, dict[str, tuple[Literal]]] = {}
    for site in sites(function.body, ""):
        op = definition(site.kind, function.opset)
        if op and (defaults := _defaults(site, op)):
            added[site.operation] = {n: (_typed(site, op, n, x),) for n, x in defaults.items()}
    if not added:
        return function
    body = with_operations(
        function.body,
        lambda op: [replace(op, arguments=op.arguments | added[op]) if op in added else op],
    )
    return replace(function, body=body)


def _defaults(site: Site, op: Definition) -> dict[str, Any]:
    types = {role: group[0].type for role, group in site.arguments.items() if group}
    shapes = {role: t.shape if isinstance(t, TensorType) else () for role, t in types.items()}
    try:
        return op.defaults(shapes)  # type: ignore[arg-type]
    except (LookupError, TypeError):  # it needs an operand, or a size, that is not known
        return {}


def _typed(site: Site, op: Definition, name: str, default: Any) -> Literal:
    """A number takes the type of its group, or else that of the op's own tensors."""
    argument, values = op.arguments[name], np.asarray(default)
    plain = _PLAIN_TYPES[values.dtype.kind]
    if argument.group is None or name.startswith("scale_factor"):
        return literal(values, plain if plain in argument.dtypes else argument.dtypes[0])
    peers = [
        x
        for role, each in op.arguments.items()
        if each.group == argument.group
        for x in site.arguments.get(role, ())
    ]
    own = (x.dtype for x in (*peers, *site.results) if x.dtype in argument.dtypes)
    dtype = next(own, None) or plain
    if dtype == "fp16" and 0 < np.abs(values).max(initial=0) < _LEAST_FP16:  # an epsilon
        return literal(_LEAST_FP16, dtype) if peers else literal(values, "fp32")
    return literal(values, dtype)
