"""Layers that read or write the elements that a tensor of indices names, or that find some."""

from offchip.formats.coreml.legacy.network.parameters import chosen
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.shapes import (
    as_indices,
    axis_of,
    integers,
    positions,
    reshaped,
    size,
    sizes,
    squeezed,
)
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message

_SCATTER_MODES = {
    f"SCATTER_{mode.upper()}": mode for mode in ("update", "add", "sub", "mul", "div", "max", "min")
}


@layer("gather")
def gather(mb: MilBuilder, p: Message, x: Var, indices: Var) -> Var:
    axis = axis_of(x, p.axis)
    return mb.gather(x=x, indices=as_indices(indices, [size(x, axis)]), axis=axis)


@layer("gatherAlongAxis")
def gather_along_axis(mb: MilBuilder, p: Message, x: Var, indices: Var) -> Var:
    axis = axis_of(x, p.axis)
    return mb.gather_along_axis(x=x, indices=as_indices(indices, [size(x, axis)]), axis=axis)


@layer("gatherND")
def gather_nd(mb: MilBuilder, p: Message, x: Var, indices: Var) -> Var:
    return mb.gather_nd(x=x, indices=_as_coordinates(indices, x))


@layer("scatter")
def scatter(mb: MilBuilder, p: Message, x: Var, indices: Var, updates: Var) -> Var:
    """The indices may have any rank, and MIL's op takes a vector."""
    axis, mode = axis_of(x, p.axis), chosen(p, "mode", _SCATTER_MODES)
    if indices.rank > 1 or updates.rank != x.rank:
        indices = reshaped(indices, [-1])
        updates = reshaped(updates, [*sizes(x, stop=axis), size(indices, 0), *sizes(x, axis + 1)])
    indices = as_indices(indices, [size(x, axis)])
    return mb.scatter(data=x, indices=indices, updates=updates, axis=axis, mode=mode)


@layer("scatterAlongAxis")
def scatter_along_axis(mb: MilBuilder, p: Message, x: Var, indices: Var, updates: Var) -> Var:
    axis, mode = axis_of(x, p.axis), chosen(p, "mode", _SCATTER_MODES)
    indices = as_indices(indices, [size(x, axis)])
    return mb.scatter_along_axis(data=x, indices=indices, updates=updates, axis=axis, mode=mode)


@layer("scatterND")
def scatter_nd(mb: MilBuilder, p: Message, x: Var, indices: Var, updates: Var) -> Var:
    mode = chosen(p, "mode", _SCATTER_MODES)
    if indices.rank == 1 and indices.shape[0] == x.rank:  # one element, which has no rank
        indices, updates = reshaped(indices, [1, x.rank]), reshaped(updates, [1])
    return mb.scatter_nd(data=x, indices=_as_coordinates(indices, x), updates=updates, mode=mode)


@layer("reverseSeq")
def reverse_sequence(mb: MilBuilder, p: Message, x: Var, lengths: Var) -> Var:
    axes = {"seq_axis": axis_of(x, p.sequenceAxis), "batch_axis": axis_of(x, p.batchAxis)}
    return mb.reverse_sequence(x=x, lengths=mb.cast(x=lengths, dtype="int32"), **axes)


@layer("oneHot")
def one_hot(mb: MilBuilder, p: Message, x: Var, given_length: Var | None = None) -> Var:
    length = p.oneHotVectorSize if given_length is None else integers(given_length)[0]
    return mb.one_hot(
        indices=mb.cast(x=x, dtype="int32"),
        one_hot_vector_size=length if isinstance(length, int) else squeezed(length, [0]),
        axis=p.axis,
        on_value=p.onValue,
        off_value=p.offValue,
    )


@layer("whereNonZero")
def where_non_zero(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.non_zero(x=x)


@layer("matrixBandPart", from_end=True)
def matrix_band_part(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.band_part(x=x, lower=p.numLower, upper=p.numUpper)


@layer("lowerTriangular", from_end=True)
def lower_triangular(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.select(cond=mb.less_equal(x=_diagonals(x), y=p.k), a=x, b=0.0)


@layer("upperTriangular", from_end=True)
def upper_triangular(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.select(cond=mb.greater_equal(x=_diagonals(x), y=p.k), a=x, b=0.0)


def _diagonals(x: Var) -> Var:
    """For each element of a matrix, how far it lies above the main diagonal."""
    return positions(x, -1) - x.builder.expand_dims(x=positions(x, -2), axes=[1])


def _as_coordinates(indices: Var, x: Var) -> Var:
    if indices.shape[-1] is None:
        raise NotImplementedError("indices into a number of axes that is known only at run time")
    return as_indices(indices, sizes(x, stop=indices.shape[-1]))
