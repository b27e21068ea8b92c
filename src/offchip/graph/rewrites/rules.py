"""Applies rewrite rules until none matches, and helps rules to read the graph.

A rule takes the builder and a node, and returns the value that replaces the node's result, or
None. Rules match by structure and by exact constants, never by names or within a tolerance.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import onnx_ir as ir

from offchip.graph.builder import Builder, detach, is_unused
from offchip.graph.nodes import has_ranks, result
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


def _is_replaceable(node: ir.Node) -> bool:
    return not node.outputs[0].is_graph_output() and has_ranks(node)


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
