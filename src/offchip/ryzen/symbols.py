"""The sizes that a shape row gives, as values of a graph that serves every row."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.origin import Origin
from offchip.ryzen.meta import Dim, Row, resolved


class Symbols:
    """Looks sizes up in the first row that agrees with the `measured` axes, as AMD's runtime does.

    `prefix` keeps the names of sizes apart from those of other tables in the same graph.
    """

    def __init__(
        self,
        g: Builder,
        rows: Sequence[Row],
        measured: Mapping[str, tuple[Value, int]],
        prefix: str,
    ) -> None:
        self._g, self._prefix = g, prefix
        self._measured = {key: g.size(x, axis) for key, (x, axis) in measured.items()}
        keys, fixed = list(measured), {}
        for key, size in self._measured.items():
            if size.known is not None:
                fixed[key] = size.known.item()
        self._rows = [r for r in rows if resolved(list(fixed), r) == tuple(fixed.values())]
        if not self._rows:
            sizes = ", ".join(f"{key}={size}" for key, size in fixed.items())
            raise ValueError(f"no shape row has {sizes}")
        if len(fixed) == len(keys):
            del self._rows[1:]
        self._sizes: dict[str, Value] = {}

    def size(self, dim: Dim) -> Value | int:
        """A number if every possible row agrees on it, else a vector of one element."""
        column = self.column(dim)
        if isinstance(dim, int) or len(set(column)) == 1:
            return column[0]
        if dim not in self._sizes:
            self._sizes[dim] = self._looked_up(column)
        return self._sizes[dim]

    def shaped(self, x: Value, dims: Sequence[Dim]) -> Value:
        """`x` read in row-major order as a tensor of these sizes."""
        named = [self._named(dim) for dim in dims]
        if x.shape is not None and list(x.dims) == named:
            return x
        sizes = [d for d in named if isinstance(d, int)]
        if sizes == named and x.size not in (None, math.prod(sizes)):
            raise ValueError(f"a tensor of shape {list(x.dims)} cannot be read as {named}")
        result = self._g.reshape(x, [self.size(dim) for dim in dims])
        if result.static_shape is None:
            self._set_shape(result, named)
        return result

    def label(self, x: Value, dims: Sequence[Dim]) -> None:
        """Name the sizes of a new value that inference could not find."""
        pairs = zip(x.dims, map(self._named, dims), strict=True)
        self._set_shape(x, [found if isinstance(found, int) else named for found, named in pairs])

    def _set_shape(self, x: Value, dims: Sequence[Dim]) -> None:
        x.shape = self._g.value(x.element, dims).shape  # the builder checks it against the limits

    def _named(self, dim: Dim) -> Dim:
        column = self.column(dim)
        return column[0] if len(set(column)) == 1 else f"{self._prefix}{dim}"

    def column(self, dim: Dim) -> list[int]:
        """The size in each row that is possible."""
        return [resolved([dim], row)[0] for row in self._rows]

    def _looked_up(self, column: list[int]) -> Value:
        g, outer = self._g, self._g.origin
        g.origin = Origin("lookup in the allowed shapes of", self._prefix.rstrip(":"))
        size = g.Gather(np.array(column, np.int64), self._row)
        g.origin = outer
        return size

    @cached_property
    def _row(self) -> Value:
        g = self._g
        table = np.array([resolved(list(self._measured), row) for row in self._rows], np.int64)
        return first_row(g, g.Equal(table, g.vector(*self._measured.values())))


def first_row(g: Builder, agrees: Value) -> Value:
    """The index of the first row that is all true. If none is, one past the end, which fails."""
    whole = g.ReduceMin(g.cast(agrees, np.int32), [1], keepdims=0)
    return g.ArgMax(g.Concat(whole, [1], axis=0))
