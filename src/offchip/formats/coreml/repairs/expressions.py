"""Lets the patterns of `graph.rewrites` be matched against an ML Program.

A pattern is matched in the function's float32 lowering, which has no casts between floats, and in
which `square(x)`, `pow(x, 2)` and `mul(x, x)` are one expression.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from offchip.formats.coreml.checks.sites import Site, Tensor
from offchip.formats.coreml.mil.program import Operation
from offchip.formats.coreml.scope import Scope
from offchip.formats.coreml.source import CoreMLSource
from offchip.graph.rewrites.patterns import Match, Pattern
from offchip.graph.value import Value


@dataclass(frozen=True)
class Expression:
    """The ops that lead from `x`, which is the pattern's tensor of that name, to `site`."""

    site: Site
    x: Tensor
    ops: list[Site]  # from `site` backward
    match: Match

    @property
    def y(self) -> Tensor:
        return self.site.results[0]

    def op(self, *kinds: str) -> Site | None:
        """The one op whose kind starts with any of these."""
        found = [site for site in self.ops if site.kind.startswith(kinds)]
        return found[0] if len(found) == 1 else None


class Expressions:
    def __init__(self, source: CoreMLSource, sites: Mapping[Operation, Site]) -> None:
        self._values: dict[tuple[Operation, str], Value] = {}
        self._sites = sites
        source.lower("float32", watcher=self)

    def value(self, site: Site, x: Tensor) -> Value | None:
        """What an operand or a result of the op was lowered to."""
        return self._values.get((site.operation, x.name))

    def matches(self, pattern: Pattern, site: Site) -> Iterator[Expression]:
        if site.kind == "cast" or len(site.results) != 1:
            return
        if (y := self.value(site, site.results[0])) is not None:
            for match in pattern.matches(y):
                if found := self._traced_back(site, match):
                    yield found

    def before(self, scope: Scope, operation: Operation, arguments: dict[str, Any]) -> None:
        for group in operation.arguments.values():
            self._record(scope, operation, [x for x in group if isinstance(x, str)])

    def after(self, scope: Scope, operation: Operation) -> None:
        self._record(scope, operation, [y.name for y in operation.outputs])

    def _record(self, scope: Scope, operation: Operation, names: list[str]) -> None:
        for name in names:
            if isinstance(value := scope.names[name], Value):
                self._values[operation, name] = value

    def _traced_back(self, last: Site, match: Match) -> Expression | None:
        """None if `x` is no tensor of the program, but lies within the lowering of one op."""
        covered = {y for node in match.nodes for y in node.outputs}

        def is_within(site: Site, result: Value | None) -> bool:
            """A lowering may look past the op before it, as that of `log` does past a sigmoid."""
            return result in covered or any(
                self.value(site, x) is match["x"] for x in site.operands
            )

        found, ops, pending = None, [last], deque([last])
        while pending:
            site = pending.popleft()
            for x in site.operands:
                value, producer = self.value(site, x), x.producer and self._sites.get(x.producer)
                if value is match["x"]:
                    found = found or x
                elif producer and producer not in ops and is_within(producer, value):
                    ops.append(producer)
                    pending.append(producer)
        return found and Expression(last, found, ops, match)
