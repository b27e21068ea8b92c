"""Layers that rearrange, join or extend tensors without arithmetic."""

from collections.abc import Sequence

from offchip.formats.coreml.legacy.network.parameters import chosen
from offchip.formats.coreml.legacy.network.registry import layer
from offchip.formats.coreml.legacy.shapes import (
    Size,
    axis_of,
    filled,
    flattened,
    integers,
    joined,
    permuted,
    product,
    reshaped,
    reshaped_planes,
    size,
    sizes,
    squeezed,
    vector,
    with_rank,
)
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.proto import Message

_IS_CHANNEL_LAST = {"CHANNEL_FIRST": False, "CHANNEL_LAST": True}


@layer("flatten", from_end=True)
def flatten(mb: MilBuilder, p: Message, x: Var) -> Var:
    return flattened(x, chosen(p, "mode", _IS_CHANNEL_LAST))


@layer("reshape", from_end=True)
def reshape(mb: MilBuilder, p: Message, x: Var) -> Var:
    """The target is [C, H, W], or [sequence, C, H, W]. The batch stays."""
    target = list(p.targetShape)
    if len(target) == 3:
        leading = sizes(x, stop=-3)
    elif len(target) == 4:
        batch = size(with_rank(x, 4), -4)
        leading = [batch] if target[0] == 1 else [target[0], batch]
    else:
        raise ValueError(f"its target shape has {len(target)} axes, and not three or four")
    return reshaped_planes(x, leading, target[-3:], chosen(p, "mode", _IS_CHANNEL_LAST))


@layer("permute", from_end=True)
def permute(mb: MilBuilder, p: Message, x: Var) -> Var:
    """Its axes are sequence, C, H and W. The batch stays."""
    first, *others = order = list(p.axis) or [0, 1, 2, 3]
    if sorted(order) != [0, 1, 2, 3]:
        raise ValueError(f"{order[:9]} is not an order of four axes")
    if first == 0:
        return permuted(x, [axis - 1 for axis in others])
    places = 0, 2, 3, 4
    y = permuted(x, [places[first], 1, *(places[axis] for axis in others)])
    return squeezed(y, [0]) if y.shape[0] == 1 else y


@layer("concat", from_end=True)
def concat(mb: MilBuilder, p: Message, x: Var, *others: Var) -> Var:
    return joined([x, *others], -5 if p.sequenceConcat else -3)


@layer("sequenceRepeat")
def sequence_repeat(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.tile(x=with_rank(x, 5), reps=[p.nRepetitions or 1, 1, 1, 1, 1])


@layer("concatND")
def concat_nd(mb: MilBuilder, p: Message, x: Var, *others: Var) -> Var:
    return mb.concat(values=[x, *others], axis=axis_of(x, p.axis), interleave=p.interleave)


@layer("stack")
def stack(mb: MilBuilder, p: Message, x: Var, *others: Var) -> Var:
    return mb.stack(values=[x, *others], axis=p.axis + x.rank + 1 if p.axis < 0 else p.axis)


@layer("transpose", from_end=True)
def transpose(mb: MilBuilder, p: Message, x: Var) -> Var:
    return permuted(x, p.axes)


@layer("expandDims")
def expand_dims(mb: MilBuilder, p: Message, x: Var) -> Var:
    return mb.expand_dims(x=x, axes=list(p.axes))


@layer("squeeze")
def squeeze(mb: MilBuilder, p: Message, x: Var) -> Var:
    """An axis of flexible size is not among "all", as the rank would then vary."""
    units = [axis for axis, length in enumerate(x.shape) if length == 1]
    return squeezed(x, units if p.squeezeAll else p.axes)


@layer("flattenTo2D")
def flatten_to_2d(mb: MilBuilder, p: Message, x: Var) -> Var:
    return reshaped(x, [product(sizes(x, stop=p.axis)), product(sizes(x, p.axis))])


@layer("reshapeStatic")
def reshape_static(mb: MilBuilder, p: Message, x: Var) -> Var:
    return reshaped(x, p.targetShape)


@layer("reshapeLike")
def reshape_like(mb: MilBuilder, p: Message, x: Var, like: Var) -> Var:
    return reshaped(x, sizes(like))


@layer("reshapeDynamic")
def reshape_dynamic(mb: MilBuilder, p: Message, x: Var, shape: Var) -> Var:
    return reshaped(x, integers(shape))


@layer("rankPreservingReshape")
def rank_preserving_reshape(mb: MilBuilder, p: Message, x: Var) -> Var:
    return reshaped(x, [wanted or size(x, axis) for axis, wanted in enumerate(p.targetShape)])


@layer("getShape")
def get_shape(mb: MilBuilder, p: Message, x: Var) -> Var:
    return vector(mb, sizes(x))


@layer("broadcastToStatic")
def broadcast_to_static(mb: MilBuilder, p: Message, x: Var) -> Var:
    return x + filled(mb, p.targetShape, 0.0)


@layer("broadcastToLike")
def broadcast_to_like(mb: MilBuilder, p: Message, x: Var, like: Var) -> Var:
    return x + filled(mb, sizes(like), 0.0)


@layer("broadcastToDynamic")
def broadcast_to_dynamic(mb: MilBuilder, p: Message, x: Var, shape: Var) -> Var:
    return x + filled(mb, integers(shape), 0.0)


@layer("tile")
def tile(mb: MilBuilder, p: Message, x: Var, given_counts: Var | None = None) -> Var:
    counts: Sequence[Size] = p.reps if given_counts is None else integers(given_counts)
    x = with_rank(x, len(counts))
    return mb.tile(x=x, reps=vector(mb, [*[1] * (x.rank - len(counts)), *counts]))


@layer("constantPad")
def constant_pad(mb: MilBuilder, p: Message, x: Var, given_amounts: Var | None = None) -> Var:
    """In its second mode, an amount is the size to reach by padding that side, or is zero."""
    amounts: Sequence[Size] = p.padAmounts if given_amounts is None else integers(given_amounts)
    if len(amounts) != 2 * x.rank:
        raise ValueError(f"{x.rank} axes need {2 * x.rank} amounts, not {len(amounts)}")
    pad = vector(mb, amounts)
    if p.padToGivenOutputSizeMode:
        pad = mb.maximum(x=pad - vector(mb, [n for n in sizes(x) for _ in range(2)]), y=0)
        pad = pad if pad.known is None else mb.const(pad.known)
    return mb.pad(x=x, pad=pad, mode="constant", constant_val=p.value)
