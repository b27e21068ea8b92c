"""Ops that measure, rearrange, join or repeat tensors without arithmetic."""

import numpy as np

from offchip.formats.coreml.ops.operands import axes_of, axis_of
from offchip.formats.coreml.raising.emitter import Mil
from offchip.formats.coreml.raising.registry import raising
from offchip.formats.coreml.raising.shapes import (
    Size,
    fixed,
    is_wide,
    numbers,
    product,
    quotient,
    reshaped,
    size_of,
    sizes_in,
    sizes_of,
    sliced,
    with_rank,
)
from offchip.graph.builder import Builder
from offchip.graph.nodes import results
from offchip.graph.value import Value


@raising("Identity")
def identity(x: Value) -> Value:
    return x


@raising("Shape")
def shape_of(g: Builder, mil: Mil, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.vector(*map(mil.size, x.dims[start:end]))


@raising("Size")
def count_of(g: Builder, x: Value) -> Value:
    return g.reshape(g.vector(product(sizes_of(g, x))), [])


@raising("Reshape")
def reshape(g: Builder, mil: Mil, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = sizes_in(g, shape)
    if not allowzero:
        sizes = [size_of(g, x, axis) if size == 0 else size for axis, size in enumerate(sizes)]
    y, source = mil.result, mil.unshaped(x)
    g.refine(y, [size if isinstance(size, int) and size >= 0 else None for size in sizes])
    sizes = [
        given if known is None else known for known, given in zip(fixed(y), sizes, strict=True)
    ]
    if is_wide(y):
        return _left_wide(g, mil, source, sizes)
    if y.dims in (x.dims, source.dims):
        return x if y.dims == x.dims else source
    if 0 in sizes:  # in MIL it would copy a size
        return g.Expand(g.constant(0, y.element), g.vector(*sizes))
    if not sizes:
        is_vector = source.dims == (1,) and mil.is_plainly_fixed(source)
        return mil.squeeze(x=source if is_vector else mil.reshape(x=source, shape=[1]))
    if fixed(y).count(None) == 1:
        sizes = [-1 if size is None else size for size in fixed(y)]
    return mil.reshape(x=source, shape=g.vector(*sizes))


@raising("Flatten")
def flatten(g: Builder, x: Value, *, axis: int = 1) -> Value:
    sizes = sizes_of(g, x)
    return reshaped(g, x, [product(sizes[:axis]), product(sizes[axis:])])


@raising("Unsqueeze")
def unsqueeze(g: Builder, mil: Mil, x: Value, axes: Value) -> Value:
    given = numbers(axes, "axes")
    added = sorted(axis_of(x, axis, added=len(given)) for axis in given)
    if added and x.rank and not is_wide(mil.result):
        return mil.expand_dims(x=x, axes=added)
    sizes = sizes_of(g, x)
    for axis in added:
        sizes.insert(axis, 1)
    return reshaped(g, x, sizes)


@raising("Squeeze")
def squeeze(g: Builder, mil: Mil, x: Value, axes: Value | None = None) -> Value:
    """MIL's `squeeze` keeps an axis unless Core ML itself can tell that its size is 1."""
    if axes is None or axes.size == 0:
        dropped = [axis for axis, size in enumerate(x.dims) if size == 1]
        if x.static_shape is None and mil.result.shape is None:
            mil.target.note(
                f"{mil.origin} drops every axis of size 1. In Core ML a tensor's rank cannot vary,"
                " so it keeps the flexible ones."
            )
    else:
        dropped = axes_of(x, numbers(axes, "axes"))
    kept = [size_of(g, x, axis) for axis in range(x.rank) if axis not in dropped]
    for axis in dropped:
        if x.dims[axis] != 1:
            x = _only_element(g, mil, x, axis)
    if kept and dropped and not is_wide(x) and mil.is_plainly_fixed(x):
        return mil.squeeze(x=x, axes=dropped)
    return reshaped(g, x, kept)


def _only_element(g: Builder, mil: Mil, x: Value, axis: int) -> Value:
    """If the axis has more, the index is out of range, so the run fails as the source's does.

    A reshape would fail sooner, when sizes are inferred, even in a branch that is not taken.
    """
    size = g.size(x, axis)
    checks = {"validate_indices": True} if mil.target.opset >= 17 else {}
    return mil.gather(x=x, indices=(size - 1) * size, axis=axis, **checks)


@raising("Transpose")
def transpose(mil: Mil, x: Value, *, perm: list[int] | None = None) -> Value:
    order = list(range(x.rank))[::-1] if perm is None else perm
    return x if order == sorted(order) else mil.transpose(x=x, perm=order)


@raising("Concat")
def concat(mil: Mil, *operands: Value, axis: int) -> Value:
    parts = [x for x in operands if x.dims[axis] != 0] or [operands[0]]
    return mil.concat(values=parts, axis=axis_of(parts[0], axis)) if parts[1:] else parts[0]


@raising("Split")
def split(
    g: Builder,
    mil: Mil,
    x: Value,
    lengths: Value | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Value]:
    axis, parts = axis_of(x, axis), results(mil.node)
    known = [None if part.shape is None else fixed(part)[axis] for part in parts]
    if parts[1:] and all(known) and isinstance(x.dims[axis], int) and not is_wide(x):
        return mil.op("split", {"x": x, "axis": axis, "split_sizes": known}, len(parts))
    if lengths is None:
        count = num_outputs or len(parts)
        sizes = [quotient(size_of(g, x, axis) + (count - 1), count)] * count
    else:
        sizes = sizes_in(g, lengths)
    edges: list[Size] = [0]
    for size in sizes:
        edges.append(size if edges[-1] == 0 else edges[-1] + size)
    return [sliced(g, x, axis, edges[i], edges[i + 1]) for i in range(len(sizes))]


@raising("Expand")
def expand(g: Builder, mil: Mil, x: Value, shape: Value) -> Value:
    sizes = growth(g, x, shape, mil.result)
    x = with_rank(g, x, len(sizes))
    grown = [(own, size) for own, size in zip(x.dims, sizes, strict=True) if size != 1]
    if not grown:
        return x
    if x.size == 1 and x.weight is not None:
        return mil.fill(shape=g.vector(*sizes), value=g.reshape(x, []))
    if all(own == 1 and isinstance(size, int) and size for own, size in grown):
        return mil.tile(x=x, reps=sizes)
    # Only broadcasting deals with a size that may turn out to be 1, on either side, or 0.
    ones = mil.fill(shape=g.vector(*sizes), value=g.constant(1, x.element))
    return g.And(x, ones) if x.element == np.bool_ else mil.mul(x=x, y=ones)


def growth(g: Builder, x: Value, shape: Value, y: Value) -> list[Size]:
    """The shape that an Expand is given, with 1 wherever it is known to change nothing."""
    given = sizes_in(g, shape)
    rank = max(x.rank, len(given))
    g.refine(y, [None] * rank)
    old = [1] * (rank - x.rank) + list(x.dims)
    sizes: list[Size] = []
    for own, new, size in zip(old, y.dims, [1] * (rank - len(given)) + given, strict=True):
        if own == new or size == 1 or (isinstance(own, int) and own != 1):
            sizes.append(1)
        else:
            sizes.append(new if isinstance(new, int) else size)
    return sizes


@raising("Tile")
def tile(g: Builder, mil: Mil, x: Value, repeats: Value) -> Value:
    counts = sizes_in(g, repeats)
    return mil.tile(x=x, reps=g.vector(*counts)) if set(counts) - {1} else x


@raising("DepthToSpace")
def depth_to_space(mil: Mil, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    if mode == "CRD":
        return mil.pixel_shuffle(x=x, upscale_factor=blocksize)
    return mil.depth_to_space(x=x, block_size=blocksize)


@raising("SpaceToDepth")
def space_to_depth(mil: Mil, x: Value, *, blocksize: int) -> Value:
    return mil.space_to_depth(x=x, block_size=blocksize)


def _left_wide(g: Builder, mil: Mil, source: Value, sizes: list[Size]) -> Value:
    """No op is written. What reads the result must take it from `source`, and needs its sizes."""
    y = mil.result
    for axis, (dim, size) in enumerate(zip(y.dims, sizes, strict=True)):
        if size == -1:
            size = quotient(product(sizes_of(g, source)), product(sizes[:axis] + sizes[axis + 1 :]))
        mil.learn_size(dim, size)
    return y
