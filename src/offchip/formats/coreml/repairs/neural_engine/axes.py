"""Five axes become four: each op works on a view in which two neighbouring axes are one.

The reshapes between such ops cancel, so a tensor of five axes is left only at the model's edge.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from offchip.formats.coreml.checks.neural_engine import LONGEST_AXIS
from offchip.formats.coreml.checks.sites import Site, Tensor
from offchip.formats.coreml.mil_builder import Var
from offchip.formats.coreml.repairs.editor import Change, Editor
from offchip.formats.coreml.source import CoreMLSource

Sizes = tuple[int, ...]

_RANK = 5
_PAIRS = range(_RANK - 1)  # each stands for that axis and the next
_VIEWS = {"reshape", "squeeze", "expand_dims", "identity"}
_POINTWISE = {"abs", "add", "cast", "clip", "cos", "elu", "equal", "erf", "exp", "floor", "gelu"}
_POINTWISE |= {"greater", "greater_equal", "leaky_relu", "less", "less_equal", "log", "maximum"}
_POINTWISE |= {"minimum", "mul", "not_equal", "pow", "real_div", "relu", "rsqrt", "select", "sub"}
_POINTWISE |= {"sigmoid", "silu", "sin", "softplus", "sqrt", "square", "tanh", "logical_not"}
_DATA = ("x", "y", "a", "b", "cond", "values")


class _Merge(NamedTuple):
    """One way to do an op in four axes: the shape of each operand, and the new settings."""

    shapes: dict[str, list[Sizes]]
    settings: dict[str, Any]
    kind: str | None = None  # if it is another op, which then takes none of the old settings


def in_four_axes(source: CoreMLSource, changes: list[Change]) -> CoreMLSource:
    editor, outermost = Editor(source, changes), set(source.function.body.operations)
    flat: dict[str, Var] = {}  # the same elements as a tensor of five axes, in fewer

    def view(x: Tensor, shape: Sizes) -> Var:
        if (values := editor.values(x)) is not None:
            return editor.mb.const(values.reshape(shape), x.dtype)
        return _reshaped(flat.get(x.name) or editor.var(x), shape)

    for site in editor.sites:
        tensors = (*site.operands, *site.results)
        is_fixed = all(x.shape is not None and all(x.shape) for x in tensors)
        if not (is_fixed and site.operation in outermost):
            continue
        if max(len(sizes_of(x)) for x in tensors) != _RANK:
            continue
        if site.kind in _VIEWS:
            (x,), (y,) = site.arguments["x"], site.results
            if len(sizes_of(y)) == _RANK:
                flat[y.name] = flat.get(x.name) or editor.var(x)
            if x.name in flat:
                with editor.replacing(site) as results:
                    results.append(view(x, sizes_of(y)))
        elif merges := [each for each in _merges(site) if _longest(each) <= LONGEST_AXIS]:
            with editor.replacing(site) as results:
                made = _merged_op(editor, site, min(merges, key=_longest), view)
                for y, var in zip(site.results, made, strict=True):
                    results.append(_reshaped(var, sizes_of(y)))
                    if len(sizes_of(y)) == _RANK:
                        flat[y.name] = var
            editor.tell("axes", "Ops of five axes work on four.", [site])
    return editor.finished()


def _merged_op(
    editor: Editor, site: Site, merge: _Merge, view: Callable[[Tensor, Sizes], Var]
) -> list[Var]:
    given = site.arguments.items() if merge.kind is None else ()
    arguments: dict[str, Any] = {
        role: editor.setting(group[0]) for role, group in given if role not in merge.shapes
    }
    for role, shapes in merge.shapes.items():
        views = list(map(view, site.arguments[role], shapes))
        arguments[role] = views if role == "values" else views[0]
    return editor.mb.op(merge.kind or site.kind, arguments | merge.settings, len(site.results))


def _merges(site: Site) -> Iterator[_Merge]:
    data = {role: list(map(sizes_of, xs)) for role, xs in site.arguments.items() if role in _DATA}
    if not data or not all(x.is_constant for x in _settings(site)):
        return
    if site.kind in _POINTWISE:
        yield from _broadcasting(data, _PAIRS)
    elif site.kind == "matmul" and min(len(xs[0]) for xs in data.values()) >= 2:
        yield from _broadcasting(data, _PAIRS[:2])
    elif site.kind == "linear":
        yield from _broadcasting(data, _PAIRS[:3])
    elif site.kind in ("concat", "split", "softmax", "cumsum", "stack"):
        yield from _beside_axis(site, data)
    elif site.kind.startswith("reduce_") and site.integers("axes"):
        yield from _reducing(site, data)
    elif site.kind == "transpose":
        yield from _transposing(site, data["x"][0])
    elif site.kind == "tile" and len(reps := site.integers("reps")) == _RANK:
        for i in (i for i in _PAIRS if reps[i + 1] == 1):
            yield _Merge(_all_merged(data, i), {"reps": list(_merged(reps, i))})
    elif site.kind in ("slice_by_index", "slice_by_size"):
        yield from _slicing(site, data["x"][0])


def _broadcasting(data: dict[str, list[Sizes]], pairs: Sequence[int]) -> Iterator[_Merge]:
    """Each operand must have both axes whole, or be broadcast along both."""
    full = {role: [(1,) * (_RANK - len(x)) + x] for role, (x,) in data.items()}
    for i in pairs:
        if len({x[i : i + 2] for (x,) in full.values()} - {(1, 1)}) <= 1:
            scalars = {role: xs for role, xs in data.items() if xs == [()]}
            yield _Merge(_all_merged(full, i) | scalars, {})


def _beside_axis(site: Site, data: dict[str, list[Sizes]]) -> Iterator[_Merge]:
    for axis in (axis % _RANK for axis in site.integers("axis")):
        kind = "concat" if site.kind == "stack" else None
        if kind:
            data = {"values": [(*x[:axis], 1, *x[axis:]) for x in data["values"]]}
        for i in (i for i in _PAIRS if axis not in (i, i + 1)):
            yield _Merge(_all_merged(data, i), {"axis": axis - (axis > i)}, kind)


def _reducing(site: Site, data: dict[str, list[Sizes]]) -> Iterator[_Merge]:
    axes, (x,) = {axis % _RANK for axis in site.integers("axes")}, data["x"]
    for i in (i for i in _PAIRS if (i in axes) == (i + 1 in axes)):
        yield _Merge({"x": [_merged(x, i)]}, {"axes": sorted({a - (a > i) for a in axes})})


def _transposing(site: Site, x: Sizes) -> Iterator[_Merge]:
    """An axis can go if it has one element, or if it stays just after its neighbour."""
    order = [axis % _RANK for axis in site.integers("perm")]
    for place, gone in enumerate(order):
        if x[gone] == 1 or (place and order[place - 1] == gone - 1):
            rest = [axis - (axis > gone) for axis in order if axis != gone]
            yield _Merge({"x": [_merged(x, max(gone - 1, 0))]}, {"perm": rest})


def _slicing(site: Site, x: Sizes) -> Iterator[_Merge]:
    parts = [_part(site, axis, size) for axis, size in enumerate(x)]
    if any(part.step < 0 or not part for part in parts):
        return
    for i in _PAIRS:
        outer, inner, width = parts[i], parts[i + 1], x[i + 1]
        if len(outer) == 1:
            joined = range(
                outer[0] * width + inner[0], outer[0] * width + inner[-1] + 1, inner.step
            )
        elif outer.step == 1 and len(inner) == width:
            joined = range(outer[0] * width, (outer[-1] + 1) * width)
        else:
            continue
        new = [*parts[:i], joined, *parts[i + 2 :]]
        begin, end, stride = zip(*((r[0], r[-1] + 1, r.step) for r in new), strict=True)
        settings = {"begin": begin, "end": end, "stride": stride}
        yield _Merge({"x": [_merged(x, i)]}, settings, "slice_by_index")


def _part(site: Site, axis: int, size: int) -> range:
    """The positions that a slice takes along one axis."""

    def setting(name: str, default: int | None = None) -> int | None:
        values = site.integers(name)
        return values[axis] if values else default

    begin = None if setting("begin_mask") else setting("begin")
    whole = range(size)
    if site.kind == "slice_by_size":
        count = setting("size")
        return whole[begin:][: None if count == -1 else count]
    if setting("squeeze_mask"):
        return whole[begin:][:1]
    return whole[begin : None if setting("end_mask") else setting("end") : setting("stride", 1)]


def _settings(site: Site) -> list[Tensor]:
    return [x for role, group in site.arguments.items() if role not in _DATA for x in group]


def _merged(shape: Sequence[int], i: int) -> Sizes:
    return (*shape[:i], shape[i] * shape[i + 1], *shape[i + 2 :])


def _all_merged(data: dict[str, list[Sizes]], i: int) -> dict[str, list[Sizes]]:
    return {role: [_merged(x, i) for x in shapes] for role, shapes in data.items()}


def _longest(merge: _Merge) -> int:
    return max(size for shapes in merge.shapes.values() for x in shapes for size in x or [1])


def sizes_of(x: Tensor) -> Sizes:
    """Zero stands for a size that is not known."""
    return tuple(size or 0 for size in x.shape or ())


def _reshaped(x: Var, shape: Sizes) -> Var:
    if x.shape == shape:
        return x
    return x.builder.reshape(x=x, shape=list(shape)) if shape else x.builder.squeeze(x=x)
