"""What all recognisers share. Each is a list of spellings, and each spelling is like a rule."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import onnx_ir as ir

from offchip.graph.nodes import only_reader, result
from offchip.graph.rewrites.patterns import Match, Pattern
from offchip.graph.rewrites.rules import Rule
from offchip.graph.value import Value

Nodes = tuple[ir.Node, ...]


@dataclass(frozen=True)
class Description:
    """`y` is the result, and `core` is the node to name it after, such as attention's Softmax.

    `nodes` lead from the operands to `y`, which the last one gives. Others may read them too.
    """

    y: Value
    core: ir.Node
    nodes: Nodes


Found = TypeVar("Found", bound=Description)


def spelling(pattern: Pattern) -> Callable[[Callable[..., Description | None]], Rule]:
    """The function may take the pattern's names, its result `y` and its `nodes`."""
    return lambda function: Rule(pattern, function)


class Recogniser(Pattern, Generic[Found]):
    """As a pattern, it matches any of its spellings, and gives the description the name "found"."""

    def __init__(self, *spellings: Rule, name: str = "found") -> None:
        self._spellings, self._name = spellings, name
        self.op_types = frozenset().union(*(each.pattern.op_types for each in spellings))

    def called(self, name: str) -> Pattern:
        """The pattern of what `at` finds, with this name for the description."""
        return Recogniser(*self._spellings, name=name).where(self.at)

    def find(self, graph: ir.Graph) -> list[Found]:
        """In the order of their results, nested graphs included."""
        last_nodes = (node for node in graph.all_nodes() if node.op_type in self.op_types)
        return [found for node in last_nodes if (found := self.at(result(node)))]

    def at(self, y: Value) -> Found | None:
        """None also if `y` is only on the way: a norm is found after its scale and its shift."""
        found = self._described(y)
        if found and (reader := only_reader(y)):
            larger = self._described(result(reader))
            return None if larger and larger.core is found.core else found
        return found

    def extend(self, match: Match, x: Value, reader: ir.Node | None) -> Iterator[Match]:
        if found := self._described(x):
            yield from match.covering(*found.nodes).binding(self._name, found)

    def _described(self, y: Value) -> Found | None:
        for each in self._spellings:
            for match in each.pattern.matches(y):
                found: Found | None = each.call(match.names | {"y": y, "nodes": match.nodes})
                if found is not None:
                    return found
        return None
