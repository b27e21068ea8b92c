"""Reading a node: its operands, result and attributes."""

from typing import Any, cast

import onnx_ir as ir

from offchip.graph.value import Value


def operands(node: ir.Node, count: int = 0) -> list[Any]:
    """A node's inputs, at least `count`: each is a Value, or None if it is left out."""
    return [*node.inputs, *[None] * (count - len(node.inputs))]


def result(node: ir.Node) -> Value:
    value = node.outputs[0]
    assert isinstance(value, Value)
    return value


def results(node: ir.Node) -> list[Value]:
    return cast(list[Value], list(node.outputs))


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    if found is None:
        return default
    return list(found.value) if isinstance(found.value, tuple | list) else found.value


def attributes(node: ir.Node) -> dict[str, Any]:
    return {name: attribute(node, name) for name in node.attributes}


def permutation(transpose: ir.Node) -> list[int]:
    order: list[int] = attribute(transpose, "perm", list(range(result(transpose).rank))[::-1])
    return order


def only_reader(x: Value) -> ir.Node | None:
    """The node that reads `x`, if that is its one use and lies in its own graph."""
    if len(uses := x.uses()) != 1:
        return None
    node = next(iter(uses)).node
    return node if node.graph is x.graph else None


def has_ranks(node: ir.Node) -> bool:
    return all(x is None or x.shape is not None for x in (*node.inputs, *node.outputs))
