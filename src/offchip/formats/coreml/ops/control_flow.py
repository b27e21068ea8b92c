"""Branches and loops."""

from collections.abc import Sequence

import numpy as np

from offchip.formats.coreml.mil.program import DTYPES, Block, ListType, TensorType, Type, Variable
from offchip.formats.coreml.mil.walk import operations
from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import working_dtype

_MOST_LOOPS_IN_A_TEST = 8  # each level of them doubles the graph


@lowering("cond")
def cond(g: Builder, call: Call, pred: Value) -> list[Value]:
    if_true, if_false = _two_blocks(call)
    pred = _truth(g, [pred])
    if pred.known is not None:  # the other branch need not even fit the shapes
        return call.scope.call(if_true if pred.known else if_false)
    results = _fresh(g, call.operation.outputs)
    branches = {}
    for name, block in (("then_branch", if_true), ("else_branch", if_false)):
        with g.subgraph() as branches[name]:
            for y in _conformed(g, call.scope.call(block), results):
                g.output(None, y)
    return g.node("If", [pred], branches, results)


@lowering("while_loop")
def while_loop(g: Builder, call: Call, loop_vars: list[Value]) -> list[Value]:
    """ONNX's loop has no block for its test, so the test runs first and after each pass."""
    test, body = _two_blocks(call)
    if sum(inner.kind == "while_loop" for inner in operations(test)) > _MOST_LOOPS_IN_A_TEST:
        raise NotImplementedError(
            f"a loop with more than {_MOST_LOOPS_IN_A_TEST} loops nested in its condition"
        )
    carried, results = _fresh(g, body.inputs), _fresh(g, body.inputs)
    initial = _conformed(g, loop_vars, carried)
    enter = _truth(g, call.scope.call(test, initial))
    with g.subgraph([g.value(np.int64, []), g.value(np.bool_, []), *carried]) as graph:
        updated = _conformed(g, call.scope.call(body, carried), carried)
        for y in (_truth(g, call.scope.call(test, updated)), *updated):
            g.output(None, y)
    return g.node("Loop", [None, enter, *initial], {"body": graph}, results)


def _two_blocks(call: Call) -> tuple[Block, ...]:
    if len(blocks := call.operation.blocks) != 2:
        raise ValueError(f"it needs two blocks, not {len(blocks)}")
    return blocks


def _truth(g: Builder, values: Sequence[Value]) -> Value:
    if len(values) != 1 or values[0].size not in (1, None) or values[0].element != np.bool_:
        raise ValueError("its condition must be one bool")
    return g.reshape(values[0], []) if values[0].rank else values[0]


def _fresh(g: Builder, variables: Sequence[Variable]) -> list[Value]:
    """Values of the declared types. Any size that those leave open may change on each pass."""
    kinds = [_as_tensor(variable.type) for variable in variables]
    return [g.value(working_dtype(DTYPES[kind.dtype]), kind.shape) for kind in kinds]


def _as_tensor(kind: Type) -> TensorType:
    if isinstance(kind, ListType):
        element = _as_tensor(kind.element)
        return TensorType(element.dtype, None if element.shape is None else (None, *element.shape))
    if not isinstance(kind, TensorType):
        raise NotImplementedError("a block that passes on anything but tensors and lists")
    return kind


def _conformed(g: Builder, values: Sequence[Value], declared: Sequence[Value]) -> list[Value]:
    if len(values) != len(declared):
        raise ValueError(f"it declares {len(declared)} values, but is given {len(values)}")

    def conformed(x: Value, like: Value) -> Value:
        if x.size == like.size == 1 and x.rank != like.rank:  # MIL is loose about scalars
            x = g.reshape(x, [1] * like.rank)
        if x.shape is not None and like.shape is not None:
            sizes = zip(x.dims, like.dims, strict=False)
            if x.rank != like.rank or any(type(a) is type(b) is int and a != b for a, b in sizes):
                raise ValueError(f"a value declared {list(like.dims)} is given {list(x.dims)}")
        return g.cast(x, like.element)

    return list(map(conformed, values, declared))
