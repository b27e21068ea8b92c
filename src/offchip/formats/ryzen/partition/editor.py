"""The graph under partition, and the means by which rules read and change it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import onnx_ir as ir

from offchip.formats.ryzen.bundle import DOMAIN
from offchip.formats.ryzen.meta import Dim
from offchip.formats.ryzen.offload import REASON_KEY
from offchip.formats.ryzen.partition.kernel import Kernel, kernel_of
from offchip.formats.ryzen.partition.rows import Rows
from offchip.formats.ryzen.partition.views import RESHAPES, permuted
from offchip.graph.builder import Builder, detach, is_unused, origin_of
from offchip.graph.nodes import attribute, operands, result
from offchip.graph.value import Value
from offchip.spec import Array

Perm = Sequence[int] | None


class Declined(Exception):
    """Why a node stays on the CPU. `nodes` stay for the same reason."""

    def __init__(self, reason: str, *nodes: ir.Node) -> None:
        super().__init__(reason)
        self.nodes = nodes


class Rule(NamedTuple):
    op_types: tuple[str, ...]
    apply: Callable[["Editor", ir.Node], None]


def rule(*op_types: str) -> Callable[[Callable[["Editor", ir.Node], None]], Rule]:
    return lambda apply: Rule(op_types, apply)


class Editor:
    def __init__(self, model: ir.Model, rows: Rows) -> None:
        self.g, self.graph, self.rows = Builder.of(model), model.graph, rows

    def sweep(self, *rules: Rule) -> None:
        """Offer each node of float tensors to the rules, from inputs to outputs."""
        for node in list(self.graph):
            for op_types, apply in rules:
                if node.op_type in op_types and node.graph is not None:
                    try:
                        self._check(node)
                        apply(self, node)
                    except Declined as declined:
                        for each in (node, *declined.nodes):
                            explain(each, str(declined))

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
            explain(node, "the NPU keeps this tensor's axes in another order than the CPU does")
        return y

    def replace(self, old: Value, new: Value) -> None:
        """Have every reader of `old` read `new`, and drop the nodes that are left unused."""
        if new.weight is None and not self.rows.has_sizes(new):
            new.shape = old.shape
        old.replace_all_uses_with(new)
        self.prune(old)

    def prune(self, x: Value) -> None:
        pending = [x.producer()]
        while pending:
            if (node := pending.pop()) is not None and node.graph is not None and is_unused(node):
                pending += [each.producer() for each in node.inputs if each is not None]
                detach(node)

    def tokens(self, dims: Sequence[Dim]) -> list[Dim]:
        """Any shape as [batch, tokens, width], which is how most kernels see a tensor."""
        return [dims[0] if len(dims) > 1 else 1, self.rows.product(dims[1:-1]), dims[-1]]

    def _check(self, node: ir.Node) -> None:
        if node.outputs[0].dtype != ir.DataType.FLOAT:
            raise Declined("it works on sizes or integers, and the NPU only on real numbers")
        floats = (x for x in (*node.inputs, *node.outputs) if x and x.dtype == ir.DataType.FLOAT)
        if not all(self.rows.knows(cast(Value, x)) for x in floats):
            raise Declined("a tensor of it is empty, or has a size that depends on the data")


def explain(node: ir.Node, reason: str) -> None:
    """Record why a node is on the CPU. The first reason given is the most telling."""
    node.metadata_props.setdefault(REASON_KEY, reason)


def name_of(node: ir.Node) -> str:
    """What the source model calls a node."""
    if kernel := kernel_of(node):
        return kernel.name
    origin = origin_of(node)
    return (origin and origin.name) or node.op_type


def only_user(x: Value, *op_types: str) -> ir.Node | None:
    """The one node that reads `x`, if it is of one of these types."""
    if len(uses := x.uses()) != 1:
        return None
    node = next(iter(uses)).node
    return node if node.op_type in op_types and node.graph is x.graph else None


def first_operands(node: ir.Node, count: int) -> list[Any]:
    """So many inputs, with None for each optional one that is left out."""
    return [*operands(node), *[None] * count][:count]


def other_operand(node: ir.Node, x: Value) -> Value:
    first, second = operands(node)
    return cast(Value, second if first is x else first)


def number(x: Value | None) -> float | None:
    """The one number that a constant holds, if that is what `x` is."""
    return None if x is None or x.known is None or x.size != 1 else float(x.known.item())


def constant(x: Value, what: str) -> Array:
    if x.weight is None:
        raise Declined(f"its {what} is computed, and the NPU needs a constant")
    return x.weight.numpy()


class Affine(NamedTuple):
    """`y` is some tensor times `scale` plus `shift`, channel by channel."""

    y: Value
    scale: Array
    shift: Array


def absorb_affine(y: Value, axis: int, scale: Array | None, shift: Array | None) -> Affine:
    """Follow `y` through the constant scales and shifts that can go into the weights before it."""
    channels = int(y.dims[axis])
    best = now = Affine(
        y,
        np.ones(channels) if scale is None else np.broadcast_to(scale, channels).astype(float),
        np.zeros(channels) if shift is None else np.broadcast_to(shift, channels).astype(float),
    )
    while node := only_user(now.y, "Add", "Sub", "Mul", "Div", "BatchNormalization", *RESHAPES):
        after = result(node)
        if node.op_type in RESHAPES:
            if axis != -1 or after.shape is None or after.dims[-1:] != (channels,):
                break
            now = now._replace(y=after)
        elif after.dims == now.y.dims and (step := _affine_step(node, now.y, axis)):
            best = now = Affine(after, now.scale * step[0], now.shift * step[0] + step[1])
        else:
            break
    return best


def _affine_step(node: ir.Node, x: Value, axis: int) -> tuple[Array, Array] | None:
    others = [each.weight for each in operands(node) if each is not x]
    if any(weight is None for weight in others):
        return None
    axis, one, zero = range(x.rank)[axis], np.ones(1), np.zeros(1)
    if node.op_type == "BatchNormalization":
        if axis != 1 or len(others) != 4 or len(node.outputs) > 1:
            return None
        gamma, beta, mean, variance = (weight.numpy().astype(float) for weight in others)
        scale = gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return scale, beta - mean * scale
    (weight,) = others
    if weight.size != ((1,) * x.rank + weight.dims)[axis - x.rank]:
        return None
    c = weight.numpy().ravel().astype(float)
    with np.errstate(all="ignore"):
        forms = {"Add": (one, c), "Mul": (c, zero)}
        if operands(node)[0] is x:
            forms |= {"Sub": (one, -c), "Div": (1 / c, zero)}
    step = forms.get(node.op_type)
    return step if step and all(np.isfinite(each).all() for each in step) else None
