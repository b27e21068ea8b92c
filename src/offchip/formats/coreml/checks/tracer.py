"""Puts a probe on each result of an ML Program as it is lowered."""

from typing import Any

import numpy as np

from offchip.base.origin import Origin
from offchip.checks.probes import Probes
from offchip.checks.steps import Step
from offchip.formats.coreml.checks.sites import converters_name, is_constant
from offchip.formats.coreml.mil.program import Operation, StateType, TensorType, Type
from offchip.formats.coreml.pipeline import STAGE
from offchip.formats.coreml.scope import Scope, origin, place
from offchip.graph.value import Value

_INDEXED = {
    **dict.fromkeys(("gather", "gather_along_axis", "gather_nd"), "x"),
    **dict.fromkeys(("scatter", "scatter_along_axis", "scatter_nd"), "data"),
}
NO_NEGATIVE_INDICES = 17  # the opset from which they no longer count from the end


class Tracer:
    def __init__(self, probes: Probes) -> None:
        self.steps: list[Step] = []
        self.strays: list[Step] = []
        self._probes = probes
        self._by_value: dict[Value, Step] = {}
        self._arguments: dict[Operation, dict[str, list[Step]]] = {}

    def before(self, scope: Scope, operation: Operation, arguments: dict[str, Any]) -> None:
        if not _is_traced(scope, operation):
            return
        self._arguments[operation] = {
            role: [s for x in group if isinstance(x, str) and (s := self._operand(scope, x))]
            for role, group in operation.arguments.items()
        }
        if operation.kind in _INDEXED:
            self._watch_indices(scope, operation, arguments)

    def after(self, scope: Scope, operation: Operation) -> None:
        if not _is_traced(scope, operation):
            return
        for index, variable in enumerate(operation.outputs):
            if dtype := _numeric(variable.type):
                # The converter numbers its casts anew each time.
                key = variable.name if operation.kind == "cast" else converters_name(operation)
                source = operation.origin or origin(operation)._replace(name=variable.name)
                where, value = place(scope.file, operation), scope.value(variable.name)
                step = self._add(value, source, where, f"{key}:{index}", dtype)
                step.operation, step.arguments = operation, self._arguments[operation]

    def _operand(self, scope: Scope, name: str) -> Step | None:
        value = scope.names[name]
        if not isinstance(value, Value):
            return None
        is_new = value not in self._by_value and value.weight is None
        if is_new and (dtype := _numeric(scope.types[name])):
            self._add(value, Origin("input", name), scope.file, name, dtype)
        return self._by_value.get(value)

    def _add(self, value: Value, source: Origin, where: str, key: str, dtype: str) -> Step:
        known = self._by_value.get(value)  # the op changed nothing
        probe = known.probe if known else self._probes.add(value)
        step = Step(source, where, key, probe, value.static_shape, dtype=dtype)
        self._by_value[value] = step
        self.steps.append(step)
        return step

    def _watch_indices(self, scope: Scope, operation: Operation, arguments: dict[str, Any]) -> None:
        """Probe the indices that are out of range, and replace them so that the run goes on."""
        g, table = scope.g, arguments[_INDEXED[operation.kind]]
        indices = g.cast(arguments["indices"], np.int64)
        if not operation.kind.endswith("_nd"):
            size = g.Squeeze(g.size(table, arguments.get("axis", 0)))
        elif isinstance(depth := indices.dims[-1], int):
            first = arguments.get("batch_dims", 0)
            size = g.Shape(table, start=first, end=first + depth)
        else:
            return
        beyond = g.Or(g.Less(indices, -size), g.GreaterOrEqual(indices, size))
        strict = scope.opset >= NO_NEGATIVE_INDICES
        stray = g.Or(beyond, g.Less(indices, 0)) if strict else beyond
        probe = self._probes.add(g.Where(stray, indices, 0))
        sizes = None if size.known is None else tuple(size.known.ravel().tolist())
        step = Step(origin(operation), place(scope.file, operation), "", probe, sizes)
        self.strays.append(step)
        arguments["validate_indices"] = False
        if not (strict and operation.kind.startswith("scatter")):  # which drops them itself
            arguments["indices"] = g.Where(beyond, 0, indices)


def _is_traced(scope: Scope, operation: Operation) -> bool:
    nested = scope.g.graph is not scope.g.model.graph  # its values cannot be fetched
    return not (nested or is_constant(operation) or operation.kind == STAGE)


def _numeric(declared: Type) -> str | None:
    kind = declared.wrapped if isinstance(declared, StateType) else declared
    return kind.dtype if isinstance(kind, TensorType) and kind.dtype != "string" else None
