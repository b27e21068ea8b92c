"""Changes the shapes that a function's inputs allow, and declares the sizes that then are fixed."""

from dataclasses import dataclass, field, replace
from typing import Any

from offchip.formats.coreml.mil.program import Function, Operation, TensorType, Variable
from offchip.formats.coreml.read import CoreMLModel
from offchip.formats.coreml.scope import Scope
from offchip.formats.coreml.source import CoreMLSource
from offchip.graph.value import Value
from offchip.spec import Interface, Shape, Spec


def with_inputs(model: CoreMLModel, name: str, interface: Interface) -> CoreMLModel:
    """`interface` is that of the function `name`, as `allowed_shapes.allowing` changed it.

    Raises ModelError if an op does not fit the new shapes.
    """
    function = model.program.functions[name]
    shapes = {spec.name: spec.shape for spec in interface.inputs.values()}
    inputs = tuple(_declared(x, shapes.get(x.name)) for x in function.body.inputs)
    function = replace(function, body=replace(function.body, inputs=inputs))

    sizes = _Sizes()
    CoreMLSource(_having(model, function, interface), name).lower("float32", watcher=sizes)
    operations = tuple(replace(op, outputs=sizes.results(op)) for op in function.body.operations)
    function = replace(function, body=replace(function.body, operations=operations))

    types = {y.name: y.type for op in operations for y in op.outputs}
    outputs = {n: _described(spec, types.get(n)) for n, spec in interface.outputs.items()}
    return _having(model, function, replace(interface, outputs=outputs))


@dataclass
class _Sizes:
    """Watches a lowering, which works out each result's shape."""

    found: dict[tuple[Operation, str], Shape] = field(default_factory=dict)

    def before(self, scope: Scope, operation: Operation, arguments: dict[str, Any]) -> None:
        pass

    def after(self, scope: Scope, operation: Operation) -> None:
        for variable in operation.outputs:
            y = scope.names[variable.name]
            if isinstance(y, Value) and y.shape is not None:
                shape = tuple(size if isinstance(size, int) else None for size in y.dims)
                self.found[operation, variable.name] = shape

    def results(self, op: Operation) -> tuple[Variable, ...]:
        if op.blocks:  # its results must have the types that its blocks declare
            return op.outputs
        return tuple(_declared(y, self.found.get((op, y.name))) for y in op.outputs)


def _declared(x: Variable, shape: Shape | None) -> Variable:
    if shape is None or not isinstance(x.type, TensorType):
        return x
    if x.type.shape is not None and len(x.type.shape) != len(shape):  # MIL is loose about scalars
        return x
    sizes = zip(x.type.shape or shape, shape, strict=True)
    return Variable(x.name, replace(x.type, shape=tuple(old or new for old, new in sizes)))


def _described(spec: Spec, kind: object) -> Spec:
    if spec.kind != "tensor" or not isinstance(kind, TensorType) or kind.shape == spec.shape:
        return spec
    return replace(spec, shape=kind.shape, default_shape=None, ranges=(), enumerated=())


def _having(model: CoreMLModel, function: Function, interface: Interface) -> CoreMLModel:
    model = model.with_functions(model.program.functions | {function.name: function})
    return replace(model, interfaces=model.interfaces | {function.name: interface})
