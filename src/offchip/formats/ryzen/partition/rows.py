"""The size of every axis in every shape row.

Sizes are tabulated and not derived, as AMD's runtime also only looks them up. The graph is
replayed with each row's shapes, which folds all arithmetic on sizes, however it was exported.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import cast

import numpy as np
import onnx_ir as ir

from offchip.errors import InputError
from offchip.formats.ryzen.meta import Dim, Row, resolved
from offchip.graph.builder import Builder, origin_of, subgraphs
from offchip.graph.nodes import attributes
from offchip.graph.value import Value

_LARGEST_STRIDE = 64  # for naming a size as floor(h/n)
_Replay = dict[ir.Value, Value]


class Rows:
    """Gives each value of `graph` sizes that are numbers or keys of the table."""

    def __init__(self, graph: ir.Graph, rows: Sequence[Row]) -> None:
        self.count = len(rows)
        self.axes = flexible_axes(graph)
        replays = [_replay(graph, row) for row in rows]
        samples = [dict(row) for row in rows]
        # A size that all rows share is still dynamic. Doubling it shows what depends on it.
        for key in (key for key in self.axes if len({row[key] for row in rows}) == 1):
            probe = {**rows[0], key: 2 * rows[0][key]}
            with suppress(InputError):
                replays.append(_replay(graph, probe))
                samples.append(probe)
        self._columns = {key: tuple(row[key] for row in samples) for key in self.axes}
        shared = [k for k in rows[0] if k not in self.axes and all(k in row for row in rows)]
        self._offered = {tuple(row[key] for row in rows): key for key in reversed(shared)}
        self._samples = len(samples)
        self.constants: dict[Value, np.ndarray] = {}  # values that are the same in every row
        for value in (*graph.inputs, *(y for node in graph for y in node.outputs)):
            self._annotate(cast(Value, value), [replay[value] for replay in replays])

    def knows(self, x: Value) -> bool:
        """Whether `x` is a float tensor, not empty, whose sizes do not depend on any data."""
        is_tensor = isinstance(x.type, ir.TensorType) and x.element == np.float32
        return is_tensor and self.has_sizes(x) and all(min(self.sizes(d)) > 0 for d in x.dims)

    def has_sizes(self, x: Value) -> bool:
        return x.shape is not None and all(isinstance(d, int) or d in self._columns for d in x.dims)

    def sizes(self, dim: Dim) -> tuple[int, ...]:
        return self._column(dim)[: self.count]

    def shapes(self, dims: Sequence[Dim]) -> list[tuple[int, ...]]:
        return [tuple(self._column(dim)[row] for dim in dims) for row in range(self.count)]

    def product(self, dims: Sequence[Dim]) -> Dim:
        columns = [self._column(dim) for dim in dims]
        return self._named(tuple(math.prod(c[i] for c in columns) for i in range(self._samples)))

    def combined(self, operation: Callable[[int, int], int], a: Dim, b: Dim) -> Dim:
        return self._named(tuple(map(operation, self._column(a), self._column(b))))

    def table(self, keys: Sequence[str] | None = None) -> list[dict[str, int]]:
        """The rows, with the sizes of the model's own axes and of `keys`, or else of all."""
        chosen = [key for key in self._columns if keys is None or key in keys or key in self.axes]
        return [dict(zip(chosen, sizes, strict=True)) for sizes in self.shapes(chosen)]

    def _column(self, dim: Dim) -> tuple[int, ...]:
        return (dim,) * self._samples if isinstance(dim, int) else self._columns[dim]

    def _annotate(self, value: Value, versions: list[Value]) -> None:
        shapes = [version.static_shape for version in versions]
        found = [shape for shape in shapes if shape is not None]
        if len(found) < len(shapes) or len(set(map(len, found))) > 1:
            return
        value.shape = ir.Shape([self._named(sizes) for sizes in zip(*found, strict=True)])
        first = versions[0].known
        if first is None or value.is_graph_output():
            return
        if all(v.known is not None and np.array_equal(v.known, first) for v in versions):
            self.constants[value] = first

    def _named(self, column: tuple[int, ...]) -> Dim:
        if len(set(column)) == 1:
            return column[0]
        if name := next((key for key, sizes in self._columns.items() if sizes == column), None):
            return name
        strided = (
            f"floor({key}/{n})"
            for n in range(2, _LARGEST_STRIDE + 1)
            for key in self.axes
            if key.isidentifier() and tuple(size // n for size in self._columns[key]) == column
        )
        numbered = (f"state_dim{n}" for n in itertools.count(1))
        offered = self._offered.get(column[: self.count])
        unused = (
            key for key in itertools.chain(strided, numbered) if key not in self._offered.values()
        )
        name = next(k for k in itertools.chain([offered], unused) if k and k not in self._columns)
        self._columns[name] = column
        return name


def flexible_axes(graph: ir.Graph) -> dict[str, tuple[Value, int]]:
    """The name of each size that the inputs leave open, and the first axis that has it."""
    axes: dict[str, tuple[Value, int]] = {}
    for x in cast(Sequence[Value], graph.inputs):
        for axis, dim in enumerate(x.dims):
            if isinstance(dim, str):
                axes.setdefault(dim, (x, axis))
    return axes


def _replay(graph: ir.Graph, row: Mapping[str, int]) -> _Replay:
    """Each value of the graph, as it is when the inputs have this row's shapes."""
    g, inputs = Builder(), cast(Sequence[Value], graph.inputs)
    made: _Replay = {x: g.value(x.element, resolved(x.dims, row)) for x in inputs}
    for node in graph:
        outputs = cast(Sequence[Value], node.outputs)
        if subgraphs(node) or not all(isinstance(y.type, ir.TensorType) for y in outputs):
            made |= {y: _unknown(g, y) for y in outputs}
            continue
        given = cast(Sequence[Value | None], node.inputs)
        operands = [x and (made[x] if x.weight is None else g.constant(x.weight)) for x in given]
        try:
            results = g.node(node.op_type, operands, attributes(node), len(outputs))
        except (ValueError, LookupError, ArithmeticError) as error:
            sizes = ", ".join(f"{key}={size}" for key, size in row.items())
            raise InputError(
                f"the model cannot take {sizes}: {origin_of(node)}: {error}."
            ) from None
        for y, result in zip(outputs, results, strict=True):
            made[y] = result if result.static_shape is not None else _unknown(g, y)
    return made


def _unknown(g: Builder, like: Value) -> Value:
    dims = None if like.shape is None else [d if isinstance(d, int) else None for d in like.dims]
    return g.value(like.element, dims, sequence=isinstance(like.type, ir.SequenceType))
