"""Rules, and the engine that applies them.

    @rule(Relu(x) + Log(1 + Exp(-Abs(x))))
    def softplus(g: Builder, x: Value) -> Value:
        return g.Softplus(x)

A rule's parameters are chosen by name: any of its pattern's names, the builder `g`, and the
pattern's last `node`. A name that a match lacks keeps its default. The rule returns what replaces
the node's result or results, or None to pass on to the next match.
"""

import inspect
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import onnx_ir as ir

from offchip.graph.builder import Builder, detach, is_unused
from offchip.graph.nodes import result, results
from offchip.graph.rewrites.patterns import Pattern
from offchip.graph.value import Value


class Rule:
    def __init__(self, pattern: Pattern, function: Callable[..., Any]) -> None:
        assert pattern.op_types, "a rule's pattern must end in a node"
        self.pattern, self.name, self._function = pattern, function.__name__, function
        self._parameters = inspect.signature(function).parameters

    def call(self, offered: Mapping[str, Any]) -> Any:
        return self._function(**{k: offered[k] for k in self._parameters if k in offered})


def rule(pattern: Pattern) -> Callable[[Callable[..., Value | list[Value] | None]], Rule]:
    return lambda function: Rule(pattern, function)


def rewrite(model: ir.Model, rules: Iterable[Rule]) -> None:
    rewriter = Rewriter(model)
    rewriter.sweep(*rules)
    rewriter.g.finish()


class Rewriter:
    """Changes one model. A subclass may choose the nodes, and offer its rules more parameters."""

    def __init__(self, model: ir.Model) -> None:
        self.g, self.graph = Builder.of(model), model.graph
        self.offered: dict[str, Any] = {"g": self.g}

    def nodes(self) -> Iterable[ir.Node]:
        return self.graph.all_nodes()

    def sweep(self, *rules: Rule) -> None:
        """One pass from inputs to outputs. The nodes that a rule adds are tried straight away."""
        by_op_type = defaultdict(list)
        for each in rules:
            for op_type in each.pattern.op_types:
                by_op_type[op_type].append(each)
        pending = deque(self.nodes())
        while pending:
            node = pending.popleft()
            for each in by_op_type.get(node.op_type, ()):
                if node.graph is not None:
                    pending.extendleft(reversed(self.apply(each, node)))

    def apply(self, rule: Rule, node: ir.Node) -> list[ir.Node]:
        """Try one rule on one node. Returns the nodes that took its place."""
        if result(node).is_graph_output():
            return []
        for match in rule.pattern.matches(result(node)):
            with self.g.replacing(node) as added:
                new = rule.call(self.offered | match.names | {"node": node})
            if new is not None:
                replacements = new if isinstance(new, list) else [new]
                for old, replacement in zip(results(node), replacements, strict=True):
                    self.replace(old, replacement)
            _prune(added)
            if node.graph is None:
                return added
        return []

    def replace(self, old: Value, new: Value) -> None:
        """Have every reader of `old` read `new`, and drop the nodes that are left unused."""
        if new.static_shape is None and old.shape is not None:
            self.g.refine(new, old.dims)
        assert old.static_shape in (None, new.static_shape), f"the shape of {old} has changed"
        old.replace_all_uses_with(new)
        self.prune(old)

    def prune(self, x: Value) -> None:
        """Drop the node that gives `x` if it is unused, and whatever only it used."""
        if (node := x.producer()) is not None:
            _prune([node])


def _prune(nodes: Iterable[ir.Node]) -> None:
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if node.graph is not None and is_unused(node):
            stack += node.predecessors()
            detach(node)
