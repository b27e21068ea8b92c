"""The fully connected layer, as both forms of a network describe it."""

from offchip.formats.coreml.legacy.shapes import in_batch, product, reshaped, sizes
from offchip.formats.coreml.mil_builder import Var
from offchip.spec import Array, show_shape


def inner_product(x: Var, weight: Var, bias: Array | None) -> Var:
    """From four axes on it takes the last three together, and gives [..., channels, 1, 1]."""
    if x.rank < 4:
        return linear(x, weight, bias)
    _check_fits(x, product(sizes(x, -3)), weight)
    rows = reshaped(x, [*sizes(x, stop=-3), weight.shape[1] or 0])
    return x.builder.expand_dims(x=linear(rows, weight, bias), axes=[-2, -1])


def linear(x: Var, weight: Var, bias: Array | None) -> Var:
    """Along the last axis. `weight` is [out, in]."""
    _check_fits(x, x.shape[-1], weight)

    def apply(rows: Var) -> Var:
        return x.builder.linear(x=rows, weight=weight, bias=bias)

    return apply(x) if x.rank <= 3 else in_batch(x, 1, apply)


def _check_fits(x: Var, given: int | Var | None, weight: Var) -> None:
    if isinstance(given, int) and given != weight.shape[1]:
        raise ValueError(
            f"it takes {weight.shape[1]} values at a time, but its input of"
            f" {show_shape(x.shape)} has {given}"
        )
