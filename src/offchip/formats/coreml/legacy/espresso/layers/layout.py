"""Layers that rearrange, join or cut tensors."""

from offchip.formats.coreml.legacy.espresso.fields import AXES, Fields, Layer
from offchip.formats.coreml.legacy.espresso.registry import layer
from offchip.formats.coreml.legacy.shapes import (
    Size,
    as_indices,
    axis_of,
    bounded,
    cut,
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

_NUMBERED = {number: -1 - number for number in range(len(AXES))}  # w is 0, and seq is 4


@layer("copy", from_end=True)
def copy(mb: MilBuilder, p: Layer, x: Var) -> Var:
    p.guess("copy")
    return x


@layer("transpose", from_end=True)
def transpose(mb: MilBuilder, p: Layer, x: Var) -> Var:
    usual = dict(zip(reversed(AXES), _NUMBERED, strict=True))
    order = [p.fields.choice(f"axis_{axis}", _NUMBERED, usual[axis]) for axis in AXES]
    if len(set(order)) < len(order):
        raise ValueError("it takes an axis twice")
    while len(order) > x.rank and order[0] == -len(order):
        del order[0]
    return permuted(x, [axis + len(order) for axis in order])


@layer("reshape", from_end=True)
def reshape(mb: MilBuilder, p: Layer, x: Var, given_shape: Var | None = None) -> Var:
    """A size of zero keeps that of the input."""
    fields = p.fields
    fields.ignore("version", "dst_nd_rank")  # the bundle's shapes give the rank
    stated = [fields.size(f"dst_{axis}", 1, least=-1) for axis in AXES]
    channels_last = fields.choice("mode", {0: False, 1: True}, 0)
    if fields.flag("dynamic_shape") or given_shape:
        p.guess("reshape dynamic_shape")
        if given_shape is None or channels_last:
            raise NotImplementedError("this form of reshape to a computed shape")
        return reshaped(x, integers(given_shape))
    target: list[Size] = [
        wanted or (size(x, axis) if -axis <= x.rank else 1)
        for axis, wanted in enumerate(stated, -len(AXES))
    ]
    if channels_last and (x.shape[-2:] != (1, 1) or target[-2:] != [1, 1]):
        p.guess("reshape mode 1")
    leading = target[1:2] if target[0] == 1 else target[:2]
    return reshaped_planes(x, leading, target[2:], channels_last)


@layer("flatten")
def flatten(mb: MilBuilder, p: Layer, x: Var) -> Var:
    mode = p.code("mode", {0: "channels first", 1: "channels last"}, {2: "matrix"})
    axis = p.fields.integer("nd_axis", 0)
    if mode == "matrix":
        return reshaped(x, [product(sizes(x, stop=axis)), product(sizes(x, axis))])
    return flattened(x, channels_last=mode == "channels last")


@layer("expand_dims")
def expand_dims(mb: MilBuilder, p: Layer, x: Var) -> Var:
    return mb.expand_dims(x=x, axes=_listed_axes(p.fields) or [0])


@layer("squeeze")
def squeeze(mb: MilBuilder, p: Layer, x: Var) -> Var:
    p.fields.ignore("version")
    axes, units = _listed_axes(p.fields), [axis for axis, n in enumerate(x.shape) if n == 1]
    return squeezed(x, units if p.fields.flag("squeeze_all") else axes)


@layer("concat", from_end=True)
def concat(mb: MilBuilder, p: Layer, x: Var, *others: Var) -> Var:
    p.fields.expect(axis=1)
    return joined([x, *others], -3)


@layer("sequence_concat", from_end=True)
def sequence_concat(mb: MilBuilder, p: Layer, x: Var, *others: Var) -> Var:
    p.fields.expect(simple_concat=1)
    return joined([x, *others], -5)


@layer("general_concat")
def general_concat(mb: MilBuilder, p: Layer, x: Var, *others: Var) -> Var:
    p.fields.expect(nd_mode=True, interleave=False)
    return mb.concat(values=[x, *others], axis=axis_of(x, p.fields.integer("axis", 0)))


@layer("stack_nd")
def stack(mb: MilBuilder, p: Layer, x: Var, *others: Var) -> Var:
    axis = p.fields.integer("nd_axis", 0)
    return mb.stack(values=[x, *others], axis=axis + x.rank + 1 if axis < 0 else axis)


@layer("split_nd")
def split(mb: MilBuilder, p: Layer, x: Var) -> list[Var]:
    """The lengths of the parts are taken from the bundle's shapes."""
    p.guess("split_nd")
    p.fields.ignore("num_splits", *p.fields.starting("begin_"))
    axis, shapes = (
        axis_of(x, p.fields.integer("nd_axis", 0)),
        map(p.shape_of, p.fields.names("top")),
    )
    lengths = [shape[axis - x.rank] if shape else 0 for shape in shapes]
    if sum(lengths) != x.shape[axis]:
        raise NotImplementedError("a split into parts whose lengths the bundle does not fix")
    return mb.op("split", {"x": x, "axis": axis, "split_sizes": lengths}, len(lengths))


@layer("slice", from_end=True)
def slice_(mb: MilBuilder, p: Layer, x: Var) -> Var:
    axis = p.code("axis", {2: -3}, {0: -1, 1: -2})
    p.fields.expect(stride=1)
    return cut(with_rank(x, -axis), axis, p.fields.integer("start", 0), p.fields.integer("end"))


@layer("general_slice")
def general_slice(mb: MilBuilder, p: Layer, x: Var) -> Var:
    """Here the fields for w, h, k and so on are for the axes 0, 1, 2 and so on."""
    fields = p.fields
    fields.expect(use_static_sizes=False)
    fields.ignore(*fields.starting("static_sizes_"))
    if x.rank > 2:
        p.guess("general_slice of more than two axes")

    def each(stem: str, default: int) -> list[int]:
        return [fields.integer(f"{stem}_{axis}", default) for axis in reversed(AXES)][: x.rank]

    return mb.slice_by_index(
        x=x,
        begin=list(map(bounded, each("begin", 0))),
        end=list(map(bounded, each("end", 1))),
        stride=list(map(bounded, each("stride", 1))),
        begin_mask=list(map(bool, each("begin_mask", 0))),
        end_mask=list(map(bool, each("end_mask", 0))),
        squeeze_mask=list(map(bool, each("squeeze_mask", 0))),
    )


@layer("tensor_zero_pad")
def tensor_zero_pad(mb: MilBuilder, p: Layer, x: Var) -> Var:
    p.fields.expect(nd_mode=True)
    pad = [p.fields.size(f"pads_{index}", 0, least=0) for index in range(2 * x.rank)]
    p.fields.expect_unless_read(**dict.fromkeys(p.fields.starting("pads_"), 0))
    if value := p.fields.number("value", 0):
        p.guess("tensor_zero_pad value")
    return mb.pad(x=x, pad=pad, mode="constant", constant_val=value)


@layer("gather_nd")
def gather(mb: MilBuilder, p: Layer, x: Var, indices: Var) -> Var:
    kind = p.code("mode", {}, {0: "gather", 2: "gather_along_axis"})
    p.fields.expect(batch_dims=0)
    p.fields.ignore("allow_negative_indices", "validate_indices")
    axis = axis_of(x, p.fields.integer("axis", 0))
    return mb.op(kind, {"x": x, "indices": as_indices(indices, [size(x, axis)]), "axis": axis})[0]


@layer("get_shape")
def get_shape(mb: MilBuilder, p: Layer, x: Var) -> Var:
    p.guess("get_shape")
    return vector(mb, sizes(x))


def _listed_axes(fields: Fields) -> list[int]:
    fields.expect(nd_axis=0)
    count = fields.choice("size_of_axes", {count: count for count in range(len(AXES) + 1)}, 0)
    return [fields.integer(f"axes_{index}", 0) for index in range(count)]
