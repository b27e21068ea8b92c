"""The sizes that a shape row gives, as values of a graph that serves every row."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce

import numpy as np

from offchip.base.origin import Origin
from offchip.formats.ryzen.meta import Dim, Row, resolved
from offchip.graph.builder import Builder
from offchip.graph.value import Value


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
        first: dict[tuple[int, ...], Row] = {}
        for row in rows:
            if resolved(list(fixed), row) == tuple(fixed.values()):
                first.setdefault(resolved(keys, row), row)
        self._rows = list(first.values())
        if not self._rows:
            sizes = ", ".join(f"{key}={size}" for key, size in fixed.items())
            raise ValueError(f"no shape row has {sizes}")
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
        size = self._choice.pick(column)
        g.origin = outer
        return size

    @cached_property
    def _choice(self) -> "Choice":
        g = self._g
        agree = (g.Equal(size, self.column(key)) for key, size in self._measured.items())
        return Choice(g, reduce(g.And, agree))


class Choice:
    """One row of a table, given as a vector that is true there alone. If none is, the run fails.

    It picks by arithmetic and not by an index, so that an engine can work out sizes before it runs.
    """

    def __init__(self, g: Builder, chosen: Value) -> None:
        self._g, self._chosen = g, chosen
        # A product of `Not`s would multiply out to 2 ** rows terms in the fused engine's algebra.
        self._found = 1 - g.ReduceProd(g.Where(chosen, g.constant(0, np.int64), 1))

    def pick(self, column: Sequence[int]) -> Value:
        g = self._g
        size = g.ReduceProd(g.Where(self._chosen, np.array(column, np.int64), 1))
        # The first row stands in until the division fails, as engines plan for a typical size.
        return g.Where(g.Equal(self._found, 1), size, column[0]) + 0 / self._found
