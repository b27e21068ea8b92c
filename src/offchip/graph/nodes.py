"""Reading a node: its operands, result and attributes."""

from typing import Any

import onnx_ir as ir

from offchip.graph.value import Value


def operands(node: ir.Node, count: int = 0) -> list[Any]:
    """A node's inputs, at least `count`: each is a Value, or None if it is left out."""
    return [*node.inputs, *[None] * (count - len(node.inputs))]


def result(node: ir.Node) -> Value:
    value = node.outputs[0]
    assert isinstance(value, Value)
    return value


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    if found is None:
        return default
    return list(found.value) if isinstance(found.value, tuple | list) else found.value


def attributes(node: ir.Node) -> dict[str, Any]:
    return {name: attribute(node, name) for name in node.attributes}


def producer(x: Value, *op_types: str) -> ir.Node | None:
    """The node that gives `x`, if it is of one of these types and its ranks are known."""
    node = x.producer()
    return node if node is not None and node.op_type in op_types and has_ranks(node) else None


def sole_producer(x: Value, *op_types: str) -> ir.Node | None:
    """As `producer`, but only if `x` has one use, so that replacing that use removes the node."""
    return producer(x, *op_types) if len(x.uses()) == 1 else None


def scalar(x: Value) -> float | None:
    """The number that `x` is, if it is a constant without axes."""
    return x.known.item() if x.shape is not None and not x.rank and x.known is not None else None


def has_ranks(node: ir.Node) -> bool:
    return all(x is None or x.shape is not None for x in (*node.inputs, *node.outputs))
