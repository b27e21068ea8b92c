"""Lists of tensors. The elements of one share a shape, so it is kept as their stack."""

import numpy as np

from offchip.formats.coreml.mil.program import DTYPES, ListType, TensorType
from offchip.formats.coreml.ops.registry import Call, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.spec import working_dtype


@lowering("make_list")
def make_list(
    g: Builder,
    call: Call,
    elem_shape: list[Value] | None = None,
    init_length: Value | None = None,
    dynamic_length: bool = True,
    dtype: str = "fp32",
) -> Value:
    """The declared type repeats the shape and dtype. An open size is zero until the first write."""
    kind = call.operation.outputs[0].type
    if not (isinstance(kind, ListType) and isinstance(kind.element, TensorType)):
        raise ValueError("its result must be a list of tensors")
    if kind.element.shape is None:
        raise NotImplementedError("a list whose elements have an unknown rank")
    shape = g.vector(init_length or 1, *(size or 0 for size in kind.element.shape))
    return g.ConstantOfShape(shape, value=np.zeros(1, working_dtype(DTYPES[kind.element.dtype])))


@lowering("list_length")
def list_length(g: Builder, ls: Value) -> Value:
    return g.reshape(g.size(ls, 0), [])


@lowering("list_read")
def list_read(g: Builder, ls: Value, index: Value) -> Value:
    return g.Gather(ls, g.reshape(index, []))


@lowering("list_gather")
def list_gather(g: Builder, ls: Value, indices: Value) -> Value:
    return g.Gather(ls, g.vector(indices))


@lowering("list_write")
def list_write(g: Builder, ls: Value, index: Value, value: Value) -> Value:
    return list_scatter(g, ls, index, g.Unsqueeze(value, [0]))


@lowering("list_scatter")
def list_scatter(g: Builder, ls: Value, indices: Value, value: Value) -> Value:
    """A write past the end extends the list with zeros."""
    if value.rank != ls.rank:
        raise ValueError(f"its list holds tensors of rank {ls.rank - 1}, not {value.rank - 1}")
    indices = g.vector(indices)
    needed = g.vector(g.ReduceMax(g.vector(indices, -1)) + 1, g.Shape(value, start=1))
    grown = g.Pad(ls, g.vector(*[0] * ls.rank, g.Max(needed - g.Shape(ls), 0)))
    g.refine(grown, [None, *value.dims[1:]])
    return g.ScatterND(grown, g.Unsqueeze(indices, [1]), value)
