"""Applies rewrite rules until none matches, and helps rules to read the graph.

A rule takes the builder and a node, and returns the value that replaces the node's result, or
None. Rules match by structure and by exact constants, never by names or within a tolerance.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import onnx_ir as ir

from offchip.graph.builder import Builder, detach, is_unused
from offchip.graph.value import Value

Rewrite = Callable[[Builder, ir.Node], Value | None]


class Rule(NamedTuple):
    op_types: tuple[str, ...]
    apply: Rewrite


def rule(*op_types: str) -> Callable[[Rewrite], Rule]:
    return lambda apply: Rule(op_types, apply)


def rewrite(model: ir.Model, rules: Iterable[Rule]) -> None:
    """One sweep from inputs to outputs. The nodes that a rule adds are tried straight away."""
    g = Builder.of(model)
    table: dict[str, list[Rewrite]] = {}
    for op_types, apply in rules:
        for op_type in op_types:
            table.setdefault(op_type, []).append(apply)
    pending = deque(model.graph.all_nodes())
    while pending:
        node = pending.popleft()
        if node.op_type not in table or node.graph is None or not _is_replaceable(node):
            continue
        for apply in table[node.op_type]:
            with g.replacing(node) as added:
                new = apply(g, node)
            if new is not None:
                _replace(g, node, new)
                pending.extendleft(reversed(added))
                break
            _prune(added)
    g.finish()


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
    return node if node is not None and node.op_type in op_types and _has_ranks(node) else None


def sole_producer(x: Value, *op_types: str) -> ir.Node | None:
    """As `producer`, but only if `x` has one use, so that replacing that use removes the node."""
    return producer(x, *op_types) if len(x.uses()) == 1 else None


def scalar(x: Value) -> float | None:
    """The number that `x` is, if it is a constant without axes."""
    return x.known.item() if x.shape is not None and not x.rank and x.known is not None else None


def _is_replaceable(node: ir.Node) -> bool:
    return not node.outputs[0].is_graph_output() and _has_ranks(node)


def _has_ranks(node: ir.Node) -> bool:
    return all(x is None or x.shape is not None for x in (*node.inputs, *node.outputs))


def _replace(g: Builder, node: ir.Node, new: Value) -> None:
    old = result(node)
    if new.static_shape is None:
        g.refine(new, old.dims)
    assert old.static_shape in (None, new.static_shape), f"a rule changed the shape of {node}"
    old.replace_all_uses_with(new)
    _prune([node])


def _prune(nodes: Iterable[ir.Node]) -> None:
    """Remove those that are unused, and whatever only they used."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if node.graph is not None and is_unused(node):
            stack += node.predecessors()
            detach(node)
