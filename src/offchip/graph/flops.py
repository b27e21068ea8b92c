"""Floating-point operations in a graph whose shapes are known.

Only sums of products are counted, as is usual: matrix products, convolutions and recurrent
layers. A multiply-add is two operations.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir


@dataclass(frozen=True)
class Flops:
    by_node: dict[ir.Node, int]
    exact: bool  # False if a count depends on the data, which makes `total` an estimate

    @property
    def total(self) -> int:
        return sum(self.by_node.values())


class _UnknownShape(Exception):
    pass


def count_flops(graph: ir.Graph) -> Flops:
    """A node in a loop or a branch is counted once, and one of unknown size is left out."""
    by_node, exact = {}, True
    for node in graph.all_nodes():
        multiply_adds = _MULTIPLY_ADDS.get(node.op_type)
        try:
            if multiply_adds and (count := multiply_adds(node)):
                by_node[node] = 2 * count
        except _UnknownShape:
            exact = False
    return Flops(by_node, exact and all(node.graph is graph for node in by_node))


def _shape(value: ir.Value | None) -> tuple[int, ...]:
    if value is None or value.shape is None or not value.shape.is_static():
        raise _UnknownShape
    return value.shape.numpy()


def _size(value: ir.Value | None) -> int:
    return math.prod(_shape(value))


def _matmul(node: ir.Node) -> int:
    return _size(node.outputs[0]) * _shape(node.inputs[0])[-1]


def _gemm(node: ir.Node) -> int:
    return _size(node.inputs[0]) * _shape(node.outputs[0])[1]


def _conv(node: ir.Node) -> int:
    return _size(node.outputs[0]) * math.prod(_shape(node.inputs[1])[1:])


def _conv_transpose(node: ir.Node) -> int:
    return _size(node.inputs[0]) * math.prod(_shape(node.inputs[1])[1:])


def _summed_product(node: ir.Node) -> int:
    """A matrix product may be spelled as a multiplication and then a sum."""
    product = node.outputs[0]
    is_float = product.dtype is not None and product.dtype.is_floating_point()
    is_summed = [user.op_type for user in product.consumers()] == ["ReduceSum"]
    return _size(product) if is_float and is_summed else 0


def _recurrent(node: ir.Node) -> int:
    steps, batch, _ = _shape(node.inputs[0])
    return steps * batch * (_size(node.inputs[1]) + _size(node.inputs[2]))


def _attention(node: ir.Node) -> int:
    query, key = node.inputs[:2]
    return (_size(query) + _size(node.outputs[0])) * _shape(key)[-2]


def _einsum(node: ir.Node) -> int:
    """One product for each combination of the indices."""
    terms = node.attributes["equation"].as_string().replace(" ", "").split("->")[0].split(",")
    sizes: dict[str | int, int] = {}
    for term, operand in zip(terms, node.inputs, strict=True):
        shape = _shape(operand)
        before, _, after = term.partition("...")
        broadcast = range(len(before) + len(after) - len(shape), 0)
        indices: list[str | int] = [*before, *broadcast, *after]
        for index, size in zip(indices, shape, strict=True):
            sizes[index] = max(size, sizes.get(index, 0))
    return math.prod(sizes.values()) * (len(terms) - 1)


_MULTIPLY_ADDS: dict[str, Callable[[ir.Node], int]] = {
    "MatMul": _matmul,
    "Mul": _summed_product,
    "Gemm": _gemm,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Einsum": _einsum,
    "Attention": _attention,
    "RNN": _recurrent,
    "GRU": _recurrent,
    "LSTM": _recurrent,
}
