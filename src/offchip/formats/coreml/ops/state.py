"""States. While a function is lowered, a state's name stands for its latest value."""

import math
from dataclasses import replace

from offchip.formats.coreml.mil.program import Block, Operation, TensorType, Variable
from offchip.formats.coreml.mil.walk import operations
from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value

_WRITTEN = {"write_state": "input", "coreml_update_state": "state"}  # the argument that names it


@lowering("read_state")
def read_state(g: Builder, input: Value) -> Value:
    return input


@lowering("write_state")
def write_state(g: Builder, call: Call, input: Value, data: Value) -> None:
    scope, name = call.scope, _target(call.operation)
    if name not in scope.states:
        raise ValueError("it writes to something that is not one of the function's states")
    scope.bind(Variable(name, scope.states[name]), data)


@lowering("coreml_update_state")
def coreml_update_state(g: Builder, call: Call, state: Value, value: Value) -> Value:
    write_state(g, call, state, value)
    return value


def carrying_states(operation: Operation, states: dict[str, TensorType]) -> Operation:
    """A `cond` or `while_loop`, with the states that its blocks write as further results."""
    names = tuple(dict.fromkeys(n for b in operation.blocks for n in _written(b) if n in states))
    if not names:
        return operation
    variables = tuple(Variable(name, states[name]) for name in names)
    blocks = [replace(block, outputs=block.outputs + names) for block in operation.blocks]
    arguments = operation.arguments
    if operation.kind == "while_loop":
        if _written(condition := operation.blocks[0]):
            raise NotImplementedError("a loop whose condition writes a state")
        blocks = [replace(b, inputs=b.inputs + variables) for b in (condition, *blocks[1:])]
        arguments = arguments | {"loop_vars": arguments["loop_vars"] + names}
    outputs = operation.outputs + variables
    return replace(operation, outputs=outputs, arguments=arguments, blocks=tuple(blocks))


def never_widened(body: Block, states: dict[str, TensorType]) -> list[str]:
    """Those of fp16 that are surely not updated in float32: no such result has their size."""
    results = (y.type for operation in operations(body) for y in operation.outputs)
    wide = {_size(y) for y in results if states and isinstance(y, TensorType) and y.dtype == "fp32"}
    return [name for name, x in states.items() if x.dtype == "fp16" and _size(x) not in wide]


def _size(x: TensorType) -> int:
    """Zero if it is flexible."""
    return math.prod(size or 0 for size in x.shape or ())


def _written(block: Block) -> list[str]:
    return [_target(operation) for operation in operations(block) if operation.kind in _WRITTEN]


def _target(write: Operation) -> str:
    return str(write.arguments[_WRITTEN[write.kind]][0])
