"""Normalisations."""

from offchip.formats.coreml.ops.operands import axes_of, axis_of
from offchip.formats.coreml.ops.reduction import reduce_sum_square
from offchip.formats.coreml.ops.registry import Ints, lowering
from offchip.formats.coreml.ops.slicing import sliding_windows
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("layer_norm")
def layer_norm(
    g: Builder,
    x: Value,
    axes: Ints | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    every, chosen = range(x.rank), axes_of(x, axes)
    if not chosen:
        raise ValueError("there is no axis to normalise")
    order = [axis for axis in every if axis not in chosen] + chosen
    moved = x if order == list(every) else g.Transpose(x, perm=order)
    gamma = gamma or g.Expand(1.0, g.Shape(moved, start=-len(chosen)))
    y = g.LayerNormalization(moved, gamma, beta, axis=-len(chosen), epsilon=epsilon)
    return y if moved is x else g.Transpose(y, perm=[order.index(axis) for axis in every])


@lowering("batch_norm")
def batch_norm(
    g: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    gamma, beta = _per_channel(g, x, gamma, beta)
    return g.BatchNormalization(x, gamma, beta, mean, variance, epsilon=epsilon)


@lowering("instance_norm")
def instance_norm(
    g: Builder,
    x: Value,
    gamma: Value | None = None,
    beta: Value | None = None,
    epsilon: float = 1e-5,
) -> Value:
    return g.InstanceNormalization(x, *_per_channel(g, x, gamma, beta), epsilon=epsilon)


@lowering("l2_norm")
def l2_norm(g: Builder, x: Value, epsilon: float = 1e-6) -> Value:
    return x / g.Sqrt(reduce_sum_square(g, x, axes_of(x, [-3, -2, -1]), True) + epsilon)


@lowering("local_response_norm")
def local_response_norm(
    g: Builder, x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Value:
    """Spelled out, because ONNX Runtime's kernel takes only four axes and an odd size."""
    if size < 1:
        raise ValueError(f"the size must be positive, not {size}")
    squares = g.Pad(x * x, [size // 2, (size - 1) // 2], 0, [axis_of(x, 1)])
    total = g.ReduceSum(sliding_windows(g, squares, 1, size), [2], keepdims=0)
    return x / g.Pow(total * (alpha / size) + k, beta)


def _per_channel(
    g: Builder, x: Value, gamma: Value | None, beta: Value | None
) -> tuple[Value, Value]:
    channels = g.size(x, axis_of(x, 1))
    return gamma or g.Expand(1.0, channels), beta or g.Expand(0.0, channels)
