"""reshape(x, [size(x, 0), size(x, 1), -1, 32])  ->  the same, known to be [batch, tokens, 12, 32]

ONNX infers nothing from a shape that is computed. This pass follows such shapes by algebra, gives
equal sizes one name, and folds those that turn out to be fixed.

It trusts the model in two things, so it is not run for engines, which check sizes as they run:
axes of inputs that have one name have one size, and no computed size in a Reshape is 0.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import onnx_ir as ir

from offchip.graph import schemas, size_math, sizes
from offchip.graph.builder import Dims, subgraphs
from offchip.graph.nodes import attribute, attributes, has_ranks, operands, result, results
from offchip.graph.rewrites.rules import Rewriter
from offchip.graph.sizes import Poly, Size
from offchip.graph.value import Dim, Value
from offchip.spec import Array

_LARGEST = 2**31 - 1
_SIZE_TYPES = ("bool", "int32", "int64")
_Shape = list[int | Poly | None]  # None where algebra cannot tell


def work_out_sizes(model: ir.Model) -> None:
    algebra = _Algebra(model)
    for node in list(model.graph.all_nodes()):
        if node.graph is not None and not subgraphs(node):
            algebra.visit(node)
    algebra.rewriter.g.finish()


class _Algebra:
    def __init__(self, model: ir.Model) -> None:
        self.rewriter = Rewriter(model)
        self._sizes: dict[str, Size] = {}
        self._names: dict[Size, str] = {}
        self._elements: dict[Value, Array] = {}

    def visit(self, node: ir.Node) -> None:
        """Its operands must have been visited."""
        g, y = self.rewriter.g, result(node)
        with suppress(ValueError, LookupError):  # it fails if it runs, and the engine says why
            self._infer(node)
        if y.is_graph_output():
            return
        constant = g.folded(node)
        if constant is None and (elements := self._evaluated(node)) is not None:
            self._elements[y] = elements
            if all(isinstance(size, int) for size in elements.flat):
                constant = g.constant(elements.astype(y.element), y.element)
        if constant is not None:
            self.rewriter.replace(y, constant)

    def _infer(self, node: ir.Node) -> None:
        if not all(isinstance(y.type, ir.TensorType) for y in node.outputs):
            return
        given = list(node.attributes.values())
        inferred = schemas.infer(node.op_type, operands(node), given, len(node.outputs))
        for y, (_, dims) in zip(results(node), inferred, strict=True):
            self._learn(y, dims)
        if has_ranks(node) and (shape := self._by_algebra(node)) is not None:
            self._learn(result(node), [self._dim(size) for size in shape])

    def _learn(self, y: Value, dims: Dims | None) -> None:
        if dims is None or (y.shape is not None and len(dims) != y.rank):
            return
        old = dims if y.shape is None else y.dims
        best = [a if isinstance(a, int) or b is None else b for a, b in zip(old, dims, strict=True)]
        y.shape = self.rewriter.g.value(y.element, best).shape

    def _by_algebra(self, node: ir.Node) -> _Shape | None:
        x, *others = operands(node, 1)
        given = [self._known(each) for each in others]
        match node.op_type, given:
            case "Concat", _:
                axis, shape = attribute(node, "axis"), _Shape([None] * x.rank)
                shape[axis] = sum(self._shape(part)[axis] for part in operands(node))
                return shape
            case "Expand", [np.ndarray() as target]:
                return _broadcast(self._shape(x), list(target.flat))
            case "Reshape", [np.ndarray() as target]:
                return _reshaped(self._shape(x), list(target.flat), attribute(node, "allowzero"))
            case "Range", [np.ndarray() as end, np.ndarray() as step] if step == 1:
                start = self._known(x)
                return None if start is None else [sizes.maximum(end.item() - start.item(), 0)]
            case "Slice", _:
                return self._sliced(node)
            case "Tile", [np.ndarray() as repeats]:
                return [a * b for a, b in zip(self._shape(x), repeats.flat, strict=True)]
        return None

    def _sliced(self, node: ir.Node) -> _Shape | None:
        x, starts, ends, axes, steps = operands(node, 5)
        if any(each is not None and each.known is None for each in (axes, steps)):
            return None
        if (count := starts.size) is None:
            return None
        shape, first, last = _Shape(self._shape(x)), self._known(starts), self._known(ends)
        for i, axis in enumerate(range(count) if axes is None else axes.known.tolist()):
            size, shape[axis] = self._size(x.dims[axis]), None
            if first is not None and last is not None and (steps is None or steps.known[i] == 1):
                length = _clamped(last[i], size) - _clamped(first[i], size)
                shape[axis] = sizes.maximum(length, 0)
        return shape

    def _evaluated(self, node: ir.Node) -> Array | None:
        (x, *_), y = operands(node, 1), result(node)
        if node.op_type in ("Shape", "Size") and x.shape is not None:
            shape = self._shape(x)[attribute(node, "start") : attribute(node, "end")]
            return np.array(shape if node.op_type == "Shape" else sizes.count(shape), object)
        given = [known for each in operands(node) if (known := self._known(each)) is not None]
        if not 0 < len(given) == len(node.inputs) or y.element.name not in _SIZE_TYPES:
            return None
        if node.op_type in ("Div", "Mod") and any(sizes.bounds(d)[0] <= 0 for d in given[1].flat):
            return None
        return size_math.evaluate(node.op_type, given, attributes(node), y.element)

    def _known(self, x: Value | None) -> Array | None:
        if x is None:
            return None
        if x.weight is None:
            return self._elements.get(x)
        known = x.known if x.weight.size <= size_math.MOST_ELEMENTS else None
        return None if known is None else size_math.from_constant(known)

    def _shape(self, x: Value) -> list[Size]:
        return [self._size(dim) for dim in x.dims]

    def _size(self, dim: Dim) -> Size:
        if isinstance(dim, int):
            return dim
        if dim not in self._sizes:
            self._sizes[dim] = sizes.atom(
                sizes.Formula.AXIS, len(self._sizes), 0, 0, _LARGEST, typical=1
            )
            self._names[self._sizes[dim]] = dim
        return self._sizes[dim]

    def _dim(self, size: Size | None) -> Dim | None:
        if size is None or isinstance(size, int):
            return size
        if size not in self._names:
            self._names[size] = self.rewriter.g.new_size()
            self._sizes[self._names[size]] = size
        return self._names[size]


def _broadcast(a: list[Size], b: list[Size]) -> _Shape:
    rank = max(len(a), len(b))
    a, b = [1] * (rank - len(a)) + a, [1] * (rank - len(b)) + b
    return list(map(_common, a, b))


def _common(a: Size, b: Size) -> Size | None:
    if b in (1, a) or (isinstance(a, int) and a != 1):
        return a
    return b if a == 1 or isinstance(b, int) else None


def _reshaped(old: list[Size], target: list[Size], allowzero: int | None) -> _Shape | None:
    if any(size != -1 and sizes.bounds(size)[0] < 0 for size in target):
        return None
    shape = [old[i] if size == 0 and not allowzero else size for i, size in enumerate(target)]
    rest = sizes.count(size for size in shape if size != -1)
    return [sizes.quotient(sizes.count(old), rest) if size == -1 else size for size in shape]


def _clamped(index: Size, size: Size) -> Size:
    from_start = sizes.select(sizes.at_most(0, index), index, index + size)
    return sizes.minimum(sizes.maximum(from_start, 0), size)
