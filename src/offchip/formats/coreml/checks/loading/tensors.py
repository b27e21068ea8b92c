"""The ranks and types that an op's definition asks for in its code, beyond its arguments' list."""

from collections.abc import Iterator

from offchip.formats.coreml.checks.loading.rules import (
    CONVERTER,
    DEFINITION,
    OPSETS,
    Breach,
    convert_for,
    either,
    report,
)
from offchip.formats.coreml.checks.sites import Site, Tensor, is_constant
from offchip.formats.coreml.mil.program import Block, TensorType, Type
from offchip.formats.coreml.mil.tensors import fits, show_tensor

_MOST_AXES = 5
_IMAGE_OPS = (
    "crop",
    "resize_bilinear",
    "resize_nearest_neighbor",
    "upsample_bilinear",
    "upsample_nearest_neighbor",
)
# The ranks that an argument may have, by op.
_RANKS: dict[str, dict[str, tuple[int, ...]]] = {
    **{kind: {"x": (3, 4, 5)} for kind in _IMAGE_OPS},
    **{kind: {"x": (4,)} for kind in ("batch_to_space", "space_to_batch", "crop_resize")},
    **{kind: {"x": (3,), "weight_ih": (2,), "weight_hh": (2,)} for kind in ("gru", "lstm", "rnn")},
    "affine": {"x": (4,), "transform_matrix": (2,)},
    "conv": {"x": (3, 4, 5), "bias": (1,)},
    "conv_transpose": {"x": (3, 4, 5)},
    "l2_norm": {"x": (3, 4, 5)},
    "l2_pool": {"x": (3, 4)},
    "linear": {"weight": (2,), "bias": (1,)},
    "pad": {"pad": (1,)},
    "prelu": {"x": (3, 4, 5), "alpha": (1,)},
    "resample": {"x": (4,), "coordinates": (4,)},
    "scaled_dot_product_attention": dict.fromkeys(("query", "key", "value"), (3, 4, 5)),
    "slice_by_size": {"begin": (1,), "size": (1,)},
    "softplus_parametric": {"x": (3, 4, 5), "alpha": (1,), "beta": (1,)},
}
_COMPARISONS = {"equal", "not_equal", "greater", "greater_equal", "less", "less_equal"}
# These choose their result's type. Any other op that has an `x` gives the type of that.
_OWN_TYPE = {"argsort", "non_zero", "reduce_argmax", "reduce_argmin", "shape"}
_OWN_TYPE |= {"batch_norm", "conv_quantized", "matmul", "random_categorical"}
_NARROW_INTEGERS = {"int8", "uint8", "int16", "uint16"}


def breaches(site: Site, opset: int) -> Iterator[Breach]:
    if is_constant(site.operation):
        return
    yield from _ranks(site)
    yield from _result_type(site)
    if (since := settings_since(site)) > opset:
        cause = f"Its settings came with the opset ios{since}, but the model has ios{opset}."
        yield Breach(OPSETS, cause, convert_for(since))
    joined = {x.dtype for x in site.arguments.get("values", ()) if x.dtype}
    if len(joined) > 1:
        cause = f"Its values are {' and '.join(sorted(joined))}, but they must be alike."
        yield Breach(DEFINITION, cause, "Cast them to one type first.")
    if site.kind == "cond" and len(site.operation.blocks) == 2:
        yield from _branches(*site.operation.blocks)


def settings_since(site: Site) -> int:
    """The first opset to allow the values that the op's constant arguments have."""
    if site.kind == "cast" and _NARROW_INTEGERS.intersection(site.setting("dtype")):
        return 17
    return 16 if site.setting("pad_type") == ["same_lower"] else 15


def _ranks(site: Site) -> Iterator[Breach]:
    for name, allowed in _RANKS.get(site.kind, {}).items():
        x = site.argument(name)
        if x and x.shape is not None and len(x.shape) not in allowed:
            cause = f"The rank of {name!r} is {len(x.shape)}, but must be {either(allowed)}."
            yield Breach(DEFINITION, cause, "Reshape it first.")
    for y in site.results:
        if len(y.shape or ()) > _MOST_AXES:
            cause = f"Its result has {len(y.shape or ())} axes, and {_MOST_AXES} are allowed."
            yield Breach(CONVERTER, cause, "Merge some axes.")


def _result_type(site: Site) -> Iterator[Breach]:
    x, y = site.argument("x"), next(iter(site.results), None)
    if x and y and y.dtype and (expected := _expected_type(site, x)) not in (None, y.dtype):
        yield Breach(DEFINITION, f"Its result is declared {y.dtype}, but the op gives {expected}.")


def _expected_type(site: Site, x: Tensor) -> object:
    if site.kind == "cast":
        return next(iter(site.setting("dtype")), None)
    if site.kind in _COMPARISONS:
        return "bool"
    return None if site.kind in _OWN_TYPE else x.dtype


def _branches(first: Block, second: Block) -> Iterator[Breach]:
    for a, b in zip(_returned(first), _returned(second), strict=False):
        if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
            continue
        if a.dtype != b.dtype or not fits(a.shape, b.shape):
            yield Breach(
                report("coremltools issue 1505"),
                f"One branch gives {show_tensor(a)}, and the other {show_tensor(b)}.",
                "Give both branches results of one type and shape.",
            )


def _returned(block: Block) -> list[Type | None]:
    """None stands for a name from outside the block."""
    types = {y.name: y.type for operation in block.operations for y in operation.outputs}
    return [types.get(name) for name in block.outputs]
