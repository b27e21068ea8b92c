"""Turns one function of an ML Program into an ONNX graph, op by op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from offchip.base.limits import TooLarge
from offchip.errors import ModelError, UnsupportedError, did_you_mean
from offchip.formats.coreml.labelled import recoded, rekeyed
from offchip.formats.coreml.mil.program import (
    Blob,
    Block,
    Function,
    Literal,
    Operand,
    Operation,
    StateType,
    TensorType,
)
from offchip.formats.coreml.mil.walk import operations
from offchip.formats.coreml.opaque import refusal_for
from offchip.formats.coreml.ops import registry
from offchip.formats.coreml.ops.registry import Bools, Call, Floats, Ints
from offchip.formats.coreml.ops.state import carrying_states, never_widened
from offchip.formats.coreml.scope import Scope, origin
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.graph.weight import Weight
from offchip.spec import (
    Array,
    Interface,
    Precision,
    Spec,
    graph_dtype,
    is_coded,
    is_keyed,
    working_dtype,
)

# Gives a blob's weight, from the blob, its declared type and the op that holds it.
BlobReader = Callable[[Blob, TensorType, Operation], Weight]
_ELEMENT_KINDS: dict[Any, str] = {int: "iuf", float: "iufV", bool: "b", str: "O"}
_SEQUENCES: dict[Any, type] = {Ints: int, Bools: bool, Floats: float}


class Watcher(Protocol):
    """Sees each op as it is lowered, and may add to the graph. The scope maps names to values."""

    def before(self, scope: Scope, operation: Operation, arguments: dict[str, Any]) -> None:
        """The lowering gets `arguments` as this leaves them."""

    def after(self, scope: Scope, operation: Operation) -> None: ...


def lower(
    function: Function,
    interface: Interface,
    *,
    file: str,
    read_blob: BlobReader,
    precision: Precision,
    scores: str | None = None,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    watcher: Watcher | None = None,
    rows: bool = False,
) -> ir.Model:
    """The function as a graph, whose inputs and outputs are the interface's, in order.

    `scores` names a classifier's tensor of probabilities; its label comes out as an index.
    `shapes` fixes the shapes of flexible inputs. `rows` is as for `Source.take_rows`.
    """
    _refuse_unsupported(function, file)
    if not (interface.outputs or interface.states):
        raise ModelError(f"the function {function.name!r} returns nothing.", file=file)
    g = Builder(function.name)
    scope = LoweringScope(
        g=g,
        opset=function.opset,
        precision=precision,
        file=file,
        read_blob=read_blob,
        watcher=watcher,
        rows=rows,
    )
    for name, spec in interface.inputs.items():
        shape = (shapes or {}).get(name, spec.shape)
        try:
            value = g.input(name, graph_dtype(spec), ("rows", *(shape or ())) if rows else shape)
        except TooLarge as error:
            raise ModelError(f"the input {name!r} is too large: {error}.", file=file) from error
        if is_coded(spec) or is_keyed(spec):
            value.labels = spec.labels
        elif precision == "declared":
            value = g.rounded(value, spec.dtype)
        scope.names[name] = value
    types = {x.name: x.type.wrapped for x in function.body.inputs if isinstance(x.type, StateType)}
    half = [] if precision == "float32" else never_widened(function.body, types)
    for name, spec in interface.states.items():
        scope.states[name] = types[name]
        if name in half:
            g.may_be_half.append(len(g.graph.inputs))
        state = scope.names[name] = g.input(name, working_dtype(spec.dtype), spec.shape)
        if precision == "declared":  # it holds only what was rounded as it was written
            state.fits = spec.dtype
    scope.run(function.body)
    g.origin = None
    made = {result.name for op in function.body.operations for result in op.outputs}
    given = {x.name: x for x in g.graph.inputs if isinstance(x, Value) and x.name not in made}
    for name, spec in interface.outputs.items():
        if spec.intermediate:
            g.output(name, g.intermediates[name])
            continue
        if spec.kind == "tensor" or scores is None:
            g.output(name, _by_labels(given.get(name) or scope.value(name), spec))
            continue
        flat = g.Reshape(scope.value(scores), [-1])
        if flat.size not in (None, len(spec.labels)):
            raise ModelError(
                f"there are {len(spec.labels)} labels for {flat.size} scores.", file=file
            )
        g.output(name, g.ArgMax(flat, keepdims=0) if spec.kind == "label" else flat)
    for name in interface.states:
        g.output(f"{name}_out", scope.value(name))
    g.states = len(interface.states)
    model = g.finish()
    if any(
        x.dtype == ir.DataType.STRING for x in (*g.graph.inputs, *g.graph.initializers.values())
    ):
        raise UnsupportedError(
            f"{file} takes, returns or computes strings, which offchip cannot.", file=file
        )
    return model


def _by_labels(y: Value, spec: Spec) -> Value:
    """The result, in terms of the labels that the interface lists."""
    if is_coded(spec):
        return recoded(y, spec.labels)
    return rekeyed(y, spec.labels) if is_keyed(spec) else y


def unsupported(function: Function) -> dict[str, list[Operation]]:
    found: dict[str, list[Operation]] = {}
    for operation in operations(function.body):
        if operation.kind not in registry.LOWERINGS:
            found.setdefault(operation.kind, []).append(operation)
    return found


def _refuse_unsupported(function: Function, file: str) -> None:
    def described(kind: str, uses: list[Operation]) -> str:
        first = f"line {uses[0].line}" if uses[0].line else repr(origin(uses[0]).name)
        return f"{kind} ({first}{f' and {len(uses) - 1} more' if uses[1:] else ''})"

    if found := unsupported(function):
        for first, *_ in found.values():
            if refusal := refusal_for(first):
                raise refusal
        kinds = ", ".join(described(kind, uses) for kind, uses in sorted(found.items()))
        raise UnsupportedError(f"{file} uses ops that offchip cannot run: {kinds}.", file=file)


@dataclass(frozen=True, kw_only=True)
class LoweringScope(Scope):
    read_blob: BlobReader
    watcher: Watcher | None

    def run(self, block: Block) -> None:
        self.types.update({variable.name: variable.type for variable in block.inputs})
        for operation in block.operations:
            try:
                self._lower(carrying_states(operation, self.states))
            except NotImplementedError as error:
                raise self.fault(
                    operation, f"offchip cannot run {error}.", UnsupportedError
                ) from error
            except (ValueError, TypeError, LookupError, ArithmeticError) as error:
                raise self.fault(operation, f"{str(error).rstrip('.')}.") from error

    def results(self, operation: Operation) -> list[Value | Weight] | None:
        """Lower one op, and bind nothing. None if the op has only an effect."""
        self.g.origin = origin(operation)
        lowering = registry.find(operation.kind, self.opset)
        arguments = self._arguments(operation, lowering)
        if self.watcher:
            self.watcher.before(self, operation, arguments)
        returned = lowering.function(self.g, **arguments)
        if returned is None:
            return None
        return list(returned) if isinstance(returned, list | tuple) else [returned]

    def _lower(self, operation: Operation) -> None:
        if (results := self.results(operation)) is None:
            return
        if len(results) != len(operation.outputs):
            raise ValueError(f"it gives {len(results)} results, not {len(operation.outputs)}")
        is_cast = operation.kind == "cast"
        source = Call(operation, self.opset, self).source("x") if is_cast else operation.kind
        for variable, result in zip(operation.outputs, results, strict=True):
            self.bind(variable, result)
            self.sources[variable.name] = source
            if isinstance(bound := self.names[variable.name], Value):
                self.g.origin = origin(operation)
                # In a translated layer, the variables' names are ours and mean nothing to a user.
                self.g.named(operation.origin.name if operation.origin else variable.name, bound)
        if self.watcher:
            self.watcher.after(self, operation)

    def _arguments(self, operation: Operation, lowering: registry.Lowering) -> dict[str, Any]:
        parameters = lowering.parameters
        # `const` and the constexpr ops of iOS 16 keep their operands among the attributes.
        given = {k: (v,) for k, v in operation.attributes.items() if k in parameters}
        bound: dict[str, Any] = {}
        for name, operands in {**given, **operation.arguments}.items():
            if name not in parameters or parameters[name].annotation is Call:
                cause = f"offchip cannot run the argument {name!r}.{did_you_mean(name, parameters)}"
                raise self.fault(operation, cause, UnsupportedError)
            bound[name] = self._argument(operation, name, operands, parameters[name].annotation)
        for name, parameter in parameters.items():
            if parameter.annotation is Call:
                bound[name] = Call(operation, self.opset, self)
            elif parameter.required and name not in bound:
                raise ValueError(f"the argument {name!r} is missing")
        return bound

    def _argument(
        self, operation: Operation, name: str, operands: Sequence[Operand], annotation: Any
    ) -> Any:
        def value(x: Operand) -> Value:
            found = self.value(x) if isinstance(x, str) else self.g.constant(literal(x))
            return self.g.widened(found) if _computes_in_fp32(operation) else found

        def literal(x: Literal) -> Weight:
            if isinstance(x.type, TensorType) and isinstance(x.value, Blob):
                return self.read_blob(x.value, x.type, operation)
            if isinstance(x.value, Weight):
                return x.value
            if isinstance(x.value, np.ndarray | list):
                return Weight.of(np.asarray(x.value))
            raise ValueError(f"{name!r} must be a tensor")

        if annotation == list[Value]:
            return [value(x) for x in operands]
        if len(operands) != 1:
            raise ValueError(f"{name!r} takes one operand, not {len(operands)}")
        (operand,) = operands
        if annotation is Value:
            return value(operand)
        found = self.names[operand] if isinstance(operand, str) else literal(operand)
        weight = found.weight if isinstance(found, Value) else found
        if weight is None:
            raise ValueError(f"{name!r} must be a constant")
        if annotation == Array:
            return weight.stored()
        return weight if annotation is Weight else _python_value(name, weight, annotation)


def _computes_in_fp32(operation: Operation) -> bool:
    results = (y.type for y in operation.outputs)
    return any(isinstance(y, TensorType) and y.dtype == "fp32" for y in results)


def _python_value(name: str, weight: Weight, annotation: Any) -> Any:
    element = _SEQUENCES.get(annotation, annotation)
    if weight.size and weight.stored_dtype.kind not in _ELEMENT_KINDS[element]:
        raise ValueError(f"{name!r} must hold {element.__name__}, not {weight.stored_dtype}")
    if annotation not in _SEQUENCES and weight.size != 1:
        raise ValueError(f"{name!r} must be one value, not {weight.size}")
    values = [element(v) for v in weight.stored().ravel().tolist()]
    return values if annotation in _SEQUENCES else values[0]
