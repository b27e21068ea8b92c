"""The graph under partition, and the means by which rules change it."""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
import onnx_ir as ir

from offchip.formats.ryzen.bundle import DOMAIN
from offchip.formats.ryzen.meta import Dim
from offchip.formats.ryzen.offload import REASON_KEY
from offchip.formats.ryzen.partition.kernel import Kernel, kernel_of
from offchip.formats.ryzen.partition.layout import permuted
from offchip.formats.ryzen.partition.rows import Rows
from offchip.graph.builder import origin_of
from offchip.graph.nodes import operands, results
from offchip.graph.rewrites.rules import Rewriter, Rule
from offchip.graph.value import Value
from offchip.spec import Array

Perm = Sequence[int] | None


class Declined(Exception):
    """Why a node stays on the CPU. `nodes` stay for the same reason."""

    def __init__(self, reason: str, *nodes: ir.Node) -> None:
        super().__init__(reason)
        self.nodes = nodes


class Editor(Rewriter):
    """Offers rules the main graph's nodes of float tensors, and itself as the parameter `e`."""

    def __init__(self, model: ir.Model, rows: Rows) -> None:
        super().__init__(model)
        self.rows, self.offered["e"] = rows, self

    def nodes(self) -> Iterable[ir.Node]:
        return self.graph

    def apply(self, rule: Rule, node: ir.Node) -> list[ir.Node]:
        try:
            self._check(node)
            return super().apply(rule, node)
        except Declined as declined:
            for each in (node, *declined.nodes):
                explain(each, str(declined))
            return []

    def offload(
        self, y: Value, kernel: Kernel, inputs: Iterable[tuple[Value, Perm]], perm: Perm = None
    ) -> None:
        """Compute `y` on the NPU, which takes each input and gives `y` transposed as stated."""
        with self.g.replacing(last := cast(ir.Node, y.producer())):
            moved = [self.transposed(x, order) for x, order in inputs]
            output = self.insert(kernel, moved, permuted(y.dims, perm), last)
            new = self.transposed(output, perm and np.argsort(perm).tolist())
        self.replace(y, new)

    def insert(
        self, kernel: Kernel, inputs: Sequence[Value], dims: Sequence[Dim], beside: ir.Node
    ) -> Value:
        output = self.g.value(np.float32, dims)
        node = ir.Node(DOMAIN, kernel.type, inputs, outputs=[output])
        node.meta["kernel"] = kernel
        self.place(node, beside)
        return output

    def place(self, node: ir.Node, beside: ir.Node) -> None:
        """Put `node` just after `beside` if it reads that node's result, and else just before."""
        follows = beside in node.predecessors()
        (self.graph.insert_after if follows else self.graph.insert_before)(beside, node)

    def transposed(self, x: Value, perm: Perm) -> Value:
        if perm is None or list(perm) == list(range(x.rank)):
            return x
        y = self.g.Transpose(x, perm=list(perm))
        if node := y.producer():
            explain(
                node, "DynamicDispatch keeps this tensor's axes in another order than the CPU does"
            )
        return y

    def replace(self, old: Value, new: Value) -> None:
        """The new value takes the names that the rows have for its sizes."""
        if new.weight is None and not self.rows.has_sizes(new):
            new.shape = old.shape
        super().replace(old, new)

    def tokens(self, dims: Sequence[Dim]) -> list[Dim]:
        """Any shape as [batch, tokens, width], which is how most kernels see a tensor."""
        return [dims[0] if len(dims) > 1 else 1, self.rows.product(dims[1:-1]), dims[-1]]

    def require_sizes(self, *tensors: Value) -> None:
        if not all(map(self.rows.knows, tensors)):
            raise Declined("a tensor of it is empty, or has a size that depends on the data")

    def _check(self, node: ir.Node) -> None:
        if node.outputs[0].dtype != ir.DataType.FLOAT:
            raise Declined(
                "it works on sizes or integers, and DynamicDispatch only on real numbers"
            )
        tensors = (*operands(node), *results(node))
        self.require_sizes(*(x for x in tensors if x and x.dtype == ir.DataType.FLOAT))


def explain(node: ir.Node, reason: str) -> None:
    """Record why a node is on the CPU. The first reason given is the most telling."""
    node.metadata_props.setdefault(REASON_KEY, reason)


def name_of(node: ir.Node) -> str:
    """What the source model calls a node."""
    if kernel := kernel_of(node):
        return kernel.name
    origin = origin_of(node)
    return (origin and origin.name) or node.op_type


def constant(x: Value, what: str) -> Array:
    if x.weight is None:
        raise Declined(f"its {what} is computed, and DynamicDispatch needs a constant")
    return x.weight.numpy()
