"""From the shapes that a user asks for to shape rows."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import onnx_ir as ir

from offchip.base.storage import Folder
from offchip.base.wording import one_line
from offchip.errors import InputError, did_you_mean, listed
from offchip.formats.ryzen.expressions import evaluate
from offchip.formats.ryzen.meta import STATIC, as_dim, resolved
from offchip.formats.ryzen.partition.rows import flexible_axes
from offchip.graph.value import Value
from offchip.inputs.validating import shape_fault
from offchip.spec import Interface, show_shape

# A size by the name of its axis, or a whole shape by the name of its input.
Request = Mapping[str, int | Sequence[int]]


def parse(argument: str) -> list[Request]:
    """Rows such as "h=64,w=48;h=32,w=32" or "image=1x3x64x48", or a JSON file of them."""
    if argument.lower().endswith(".json"):
        return _from_file(Path(argument).expanduser())
    requests: list[Request] = []
    for text in filter(str.strip, argument.split(";")):
        pairs = re.findall(
            r"\s*([^=,\s][^=]*?)\s*=\s*(\d{1,10}(?:\s*[x,]\s*\d{1,10})*)\s*(?:,|$)", text
        )
        if not pairs or len(pairs) != text.count("="):
            raise InputError(
                f"cannot read --shapes {argument}.",
                remedy="Write a row as h=64,w=48 or as NAME=1x3x64x48, or name a .json file of"
                " rows.",
            )
        if len(dict(pairs)) < len(pairs):
            raise InputError(
                f"--shapes {argument} gives a name twice in one row.",
                remedy="Put a ';' between rows.",
            )
        requests.append({key: [*map(int, re.split("[x,]", sizes))] for key, sizes in pairs})
    return requests


def rows_for(
    graph: ir.Graph, interface: Interface, requests: Sequence[Request]
) -> list[dict[str, int]]:
    """Distinct rows that size every flexible axis. A static model has one, which is empty."""
    inputs = {x.name or "": x for x in cast(Sequence[Value], graph.inputs)}
    if unranked := [name for name, x in inputs.items() if x.shape is None]:
        raise InputError(
            f"input {unranked[0]!r} has no declared rank.", remedy="Export it with a shape."
        )
    axes = list(flexible_axes(graph))
    requests = requests or _listed_shapes(interface)
    if axes and not requests:
        example = ",".join(f"{axis}=64" for axis in axes)
        raise InputError(
            f"DynamicDispatch needs a list of sizes for the flexible axes {listed(axes)}.",
            remedy=f"Give each row as --shapes {example}.",
        )
    rows: dict[tuple[int, ...], dict[str, int]] = {}
    for request in requests:
        row = _row(inputs, axes, request)
        for name, spec in interface.inputs.items():
            shape = resolved(inputs[name].dims, row)
            if cause := shape_fault(spec, shape):
                raise InputError(f"--shapes gives input {name!r} {show_shape(shape)}, but {cause}.")
        rows.setdefault(resolved(axes, row), row)
    if len(rows) > 1 and (misread := [a for a in axes if a == STATIC or as_dim(a) != a]):
        raise InputError(
            f"a flexible axis is named {misread[0]!r}, which in a meta would mean a fixed size.",
            remedy="Export the model with another name for it.",
        )
    return list(rows.values()) or [{}]


def _row(inputs: Mapping[str, Value], axes: list[str], request: Request) -> dict[str, int]:
    row: dict[str, int] = {}
    for key, given in request.items():
        sizes = [given] if isinstance(given, int) else list(given)
        dims = inputs[key].dims if key in inputs and key not in axes else [key]
        fits = len(dims) == len(sizes) and all(
            (row.setdefault(dim, size) if isinstance(dim, str) else dim) == size > 0
            for dim, size in zip(dims, sizes, strict=True)
        )
        if not fits:
            wanted = f"its shape is {list(dims)}" if key in inputs else "it is one size above 0"
            raise InputError(f"--shapes gives {key!r} the sizes {sizes}, but {wanted}.")
    for axis in (axis for axis in axes if axis not in row):  # such as "2*h", given h
        if (size := evaluate(axis, row)) is None or size.denominator != 1 or size <= 0:
            raise InputError(
                f"a row of --shapes lacks {axis!r}. The flexible axes are {listed(axes)}."
                + did_you_mean(axis, request)
            )
        row[axis] = int(size)
    if not axes and row:
        raise InputError(f"--shapes gives {listed(row)}, but the model has no flexible axes.")
    return row


def _listed_shapes(interface: Interface) -> list[Request]:
    """The shapes that the model itself lists, if it does."""
    lists = {name: s.enumerated for name, s in interface.inputs.items() if s.enumerated}
    if len(set(map(len, lists.values()))) != 1:
        return []
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _from_file(path: Path) -> list[Request]:
    document = Folder(path.parent).json(path.name, "shape rows")
    rows = document.get("dynamic_shape_list") if isinstance(document, dict) else document
    if not (rows and isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise InputError(
            f'{path} must hold a list of rows, such as [{{"h": 64, "w": 48}}], or be a meta'
            " with a dynamic_shape_list.",
            file=path,
        )
    return [
        {key: _sizes(value, path, f"row {number}, {key!r}") for key, value in row.items()}
        for number, row in enumerate(rows, 1)
    ]


def _sizes(value: object, file: Path, place: str) -> list[int]:
    """JSON has one kind of number, so 8.0 is 8."""
    sizes: list[Any] = value if isinstance(value, list) else [value]
    for size in sizes:
        if type(size) not in (int, float) or not 0 < size < 2**32 or size % 1:
            raise InputError(
                f"{one_line(json.dumps(size), 40)} is not a size.",
                remedy="Write a whole number above 0, without quotes.",
                file=file,
                place=place,
            )
    return [int(size) for size in sizes]
