"""Brings the many ways in which exporters spell one thing to the one that the rules know."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from offchip.formats.ryzen.partition.editor import (
    Editor,
    explain,
    first_operands,
    number,
    only_user,
    other_operand,
    rule,
)
from offchip.formats.ryzen.symbols import Symbols
from offchip.graph.builder import origin_of
from offchip.graph.nodes import attribute, operands, producer, result
from offchip.graph.value import Value
from offchip.spec import Array

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_erf = np.vectorize(math.erf)
_SMOOTH: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Div": np.divide,
    "Erf": _erf,
    "Mul": np.multiply,
    "Pow": np.power,
    "Tanh": np.tanh,
}
_X = np.linspace(-6, 6, 25)
_GELUS = {
    "none": _X / 2 * (1 + _erf(_X / math.sqrt(2))),
    "tanh": _X / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (_X + 0.044715 * _X**3))),
}
_LONGEST_GELU = 6  # nodes on either side of its Erf or Tanh


def tidy(e: Editor) -> None:
    _fold_sizes(e)
    e.sweep(no_op, gemm_as_matmul, split_as_slices, only_element, unit_steps, spelled_out_gelu)
    sliced = [n for n in e.graph if n.op_type == "Slice" and _only_sliced(operands(n)[0])]
    for node in sliced:
        _slice_the_weights(e, node)


def _fold_sizes(e: Editor) -> None:
    """Take sizes from the inputs alone, or measuring a tensor would fetch it from the NPU."""
    for value, array in reversed(e.rows.constants.items()):
        if value.uses():
            e.replace(value, e.g.constant(array))
    e.sweep(constant_target)
    shapes = [node for node in e.graph if node.op_type == "Shape"]
    shapes = [n for n in shapes if e.rows.has_sizes(x := operands(n)[0]) and x.producer()]
    if not shapes:
        return
    with e.g.replacing(e.graph[0]) as added:
        e.g.origin = None
        axes, symbols = e.rows.axes, Symbols(e.g, e.rows.table(), e.rows.axes, "the model")
        vectors = []
        for node in shapes:
            dims = operands(node)[0].dims[attribute(node, "start") : attribute(node, "end")]
            sizes = (e.g.size(*axes[d]) if d in axes else symbols.size(d) for d in dims)
            vectors.append(e.g.vector(*sizes))
    for node in added:
        explain(node, "it works out a size for another node on the CPU")
    for node, vector in zip(shapes, vectors, strict=True):
        e.replace(result(node), vector)
    e.g.finish()


@rule("Reshape")
def constant_target(e: Editor, node: ir.Node) -> None:
    """Most computed shapes can be said with 0 and -1, which leaves the CPU nothing to work out."""
    (x, target), y = operands(node), result(node)
    kept = [0 if (d,) == x.dims[axis : axis + 1] else -1 for axis, d in enumerate(y.dims)]
    sizes = [d if isinstance(d, int) else code for d, code in zip(y.dims, kept, strict=True)]
    if target.weight is None and sizes.count(-1) <= 1:
        node.replace_input_with(1, e.g.constant(sizes, np.int64))
        node.attributes.pop("allowzero", None)
        e.prune(target)


@rule(*_NEUTRAL, "Cast", "Expand", "Identity", "Reshape", "Slice")
def no_op(e: Editor, node: ir.Node) -> None:
    x, y = operands(node)[0], result(node)
    if node.op_type in _NEUTRAL:
        if node.op_type in ("Add", "Mul") and x.weight is not None:
            x = operands(node)[1]
        known = other_operand(node, x).known
        if known is None or (known != _NEUTRAL[node.op_type]).any():
            return
    elif node.op_type == "Slice" and not _has_unit_steps(node):
        return
    if not y.is_graph_output() and x.element == y.element and x.dims == y.dims:
        e.replace(y, x)


@rule("Gemm")
def gemm_as_matmul(e: Editor, node: ir.Node) -> None:
    a, b, bias = first_operands(node, 3)
    if b.weight is None or attribute(node, "transA"):
        return
    with e.g.replacing(node):
        y = e.g.MatMul(a, e.g.Transpose(b) if attribute(node, "transB") else b)
        if (alpha := attribute(node, "alpha", 1)) != 1:
            y = y * alpha
        if bias is not None:
            y = y + (bias if (beta := attribute(node, "beta", 1)) == 1 else bias * beta)
    e.replace(result(node), y)


@rule("Split")
def split_as_slices(e: Editor, node: ir.Node) -> None:
    """Then each part that is wanted stands alone, and the others go."""
    if _linear(operands(node)[0]) or not all(y.uses() for y in node.outputs):
        replace_with_slices(e, node)


def replace_with_slices(e: Editor, node: ir.Node) -> None:
    """Replace a Split, if its parts have fixed sizes."""
    x, axis, parts = operands(node)[0], attribute(node, "axis", 0), list(node.outputs)
    sizes = [y.dims[axis] for y in parts if isinstance(y, Value)]
    if any(isinstance(n, str) for n in sizes):
        return
    edges = np.cumsum([0, *sizes])
    with e.g.replacing(node):
        slices = [
            e.g.Slice(x, edges[i : i + 1], edges[i + 1 : i + 2], [axis]) for i in range(len(parts))
        ]
    for part, piece in zip(parts, slices, strict=True):
        assert isinstance(part, Value)
        e.replace(part, piece)
        e.prune(piece)


@rule("Gather")
def only_element(e: Editor, node: ir.Node) -> None:
    """Taking the one element along an axis, as `x[:, 0]` may, is a reshape."""
    (x, index), axis = operands(node), attribute(node, "axis", 0)
    if x.dims[axis] == 1 and number(index) in (0, -1) and index.rank == 0:
        with e.g.replacing(node):
            e.replace(result(node), e.g.Squeeze(x, [axis]))


@rule("Slice")
def unit_steps(e: Editor, node: ir.Node) -> None:
    if len(node.inputs) == 5 and _has_unit_steps(node):
        with e.g.replacing(node):
            e.replace(result(node), e.g.Slice(*operands(node)[:4]))


@rule("Erf", "Tanh")
def spelled_out_gelu(e: Editor, node: ir.Node) -> None:
    """Exporters order GELU's factors in many ways, so it is known by its values."""
    y = result(node)
    for _ in range(_LONGEST_GELU):
        if (after := only_user(y, "Add", "Mul")) is None:
            return
        y = result(after)
        for x in _sources(node):
            for approximate, expected in _GELUS.items():
                with suppress(LookupError), np.errstate(all="ignore"):
                    if x.dims == y.dims and np.allclose(_sampled(y, x), expected, 0, 1e-4):
                        with e.g.replacing(after):
                            e.replace(y, e.g.Gelu(x, approximate=approximate))
                        return


def _sources(node: ir.Node | None) -> Iterator[Value]:
    for _ in range(_LONGEST_GELU):
        variables = [x for x in operands(node) if x.weight is None] if node else []
        if not variables:
            return
        yield variables[0]
        node = producer(variables[0], *_SMOOTH)


def _sampled(y: Value, x: Value, depth: int = 0) -> Array | float:
    """`y` where `x` is `_X`. Raises LookupError if it depends on anything else."""
    if y is x:
        return _X
    if (value := number(y)) is not None:
        return value
    if (node := producer(y, *_SMOOTH)) is None or depth > 2 * _LONGEST_GELU:
        raise LookupError
    return np.asarray(_SMOOTH[node.op_type](*(_sampled(v, x, depth + 1) for v in operands(node))))


def _slice_the_weights(e: Editor, node: ir.Node) -> None:
    """A linear layer that is cut into parts, as adaLN's is, becomes a layer for each part."""
    g, (source, *bounds) = e.g, first_operands(node, 4)
    found = _linear(source)
    assert found is not None
    x, weight, bias = found
    starts, ends, axes = (bound and bound.known for bound in bounds)
    axes = np.arange(len(starts)) if axes is None else axes % source.rank
    last = axes == source.rank - 1
    cut = starts[last], ends[last], [-1]
    with g.replacing(node):
        g.origin = origin_of(source.producer())
        y = g.MatMul(x, g.Slice(weight, *cut))
        e.replace(result(node), y if bias is None else y + g.Slice(bias, *cut))


def _only_sliced(x: Value) -> bool:
    """Whether `x` comes from a linear layer, and only ranges of its columns are read."""

    def takes_columns(node: ir.Node) -> bool:
        if node.op_type != "Slice" or len(node.inputs) > 4 or (y := result(node)).shape is None:
            return False
        fixed = all(b is None or b.known is not None for b in operands(node)[1:])
        return fixed and y.dims[:-1] == x.dims[:-1] and y.dims[-1] not in (0, x.dims[-1])

    return _linear(x) is not None and all(map(takes_columns, x.consumers()))


def _linear(y: Value) -> tuple[Value, Value, Value | None] | None:
    """The input, the matrix and the bias of the linear layer that gives `y`."""
    bias = None
    if y.shape is not None and (add := producer(y, "Add")):
        product, bias = sorted(operands(add), key=lambda x: x.weight is not None)
        if bias.weight is None or bias.dims != y.dims[-1:] or product.dims != y.dims:
            return None
        y = product
    if y.shape is None or (matmul := producer(y, "MatMul")) is None:
        return None
    x, weight = operands(matmul)
    return (x, weight, bias) if weight.weight is not None and weight.rank == 2 else None


def _has_unit_steps(node: ir.Node) -> bool:
    steps = first_operands(node, 5)[4]
    return steps is None or (steps.known is not None and bool((steps.known == 1).all()))
