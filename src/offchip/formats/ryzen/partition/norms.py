"""Group, layer and RMS norms, as one op or spelled out."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from offchip.formats.ryzen.partition.editor import (
    Declined,
    Editor,
    absorb_affine,
    constant,
    first_operands,
    name_of,
    number,
    only_user,
    other_operand,
    rule,
)
from offchip.formats.ryzen.partition.kernel import Constant, Kernel
from offchip.formats.ryzen.partition.views import channels_last
from offchip.graph.nodes import attribute, operands, producer, result
from offchip.graph.value import Value
from offchip.spec import Array


class _Norm(NamedTuple):
    """`y` is `x` scaled to unit variance over its axes from `axis` on, times gamma, plus beta."""

    x: Value
    y: Value
    axis: int
    epsilon: float
    centred: bool = True
    gamma: Array = np.ones(1)
    beta: Array = np.zeros(1)


@rule("InstanceNormalization", "LayerNormalization", "ReduceMean")
def norm(e: Editor, node: ir.Node) -> None:
    found = _spelled_out(node) if node.op_type == "ReduceMean" else _one_op(node)
    if found is None:
        return None
    x, y = found.x, found.y
    by_channel = node.op_type == "InstanceNormalization"
    uniform = by_channel or not (np.ptp(found.gamma) or np.ptp(found.beta))
    split, joined = producer(x, "Reshape"), only_user(y, "Reshape")
    if found.centred and found.axis == 2 and uniform and split and joined:
        whole, after = operands(split)[0], result(joined)
        known = e.rows.knows(whole) and e.rows.knows(after)
        # With a group for each "channel", this may as well be a layer norm between reshapes.
        layer_like = not by_channel and x.rank == 3 and known and x.dims[1:2] == whole.dims[1:2]
        if known and _are_groups(whole, x, after) and not layer_like:
            return _group_norm(e, node, found._replace(x=whole, y=after), int(x.dims[1]))
    if not by_channel and found.axis == x.rank - 1 and isinstance(x.dims[-1], int):
        return _layer_norm(e, node, found)
    if found.centred and found.axis == 2 and uniform and isinstance(x.dims[1], int):
        return _group_norm(e, node, found, x.dims[1])
    raise Declined("the NPU normalises only over the last axis, or over groups of channels")


def silu_of(x: Value) -> Value | None:
    """x * sigmoid(x), if nothing else reads `x`."""
    readers = sorted(x.consumers(), key=lambda node: node.op_type)
    if [node.op_type for node in readers] != ["Mul", "Sigmoid"]:
        return None
    return result(readers[0]) if only_user(result(readers[1]), "Mul") is readers[0] else None


def _are_groups(whole: Value, grouped: Value, after: Value) -> bool:
    if min(whole.rank, after.rank) < 3 or whole.dims[:2] != after.dims[:2]:
        return False
    (batch, channels), groups = whole.dims[:2], grouped.dims[1]
    static = isinstance(channels, int) and isinstance(groups, int)
    return static and grouped.dims[0] == batch and int(channels) % int(groups) == 0


def _group_norm(e: Editor, node: ir.Node, found: _Norm, groups: int) -> None:
    x, channels = found.x, int(found.x.dims[1])
    by_group = (p.ravel() if p.size == groups else p.ravel()[:1] for p in (found.gamma, found.beta))
    y, gamma, beta = absorb_affine(found.y, 1, *(p.repeat(channels // p.size) for p in by_group))
    shape = [x.dims[0], x.dims[2], e.rows.product(x.dims[3:]), channels]
    kernel = Kernel(
        "SDGroupNorm",
        name_of(node),
        {"groups": groups, "epsilon": found.epsilon, "activation": 0, "channels_last": 1},
        [Constant.vector("weights", gamma, beta)],
        ["bfloat16"],
    )
    kernel.attributes |= {"input_shape": shape, "output_shape": shape, "wts_shape": [2 * channels]}
    kernel.attributes |= {"gamma_shape": [channels], "beta_shape": [channels]}
    if activated := silu_of(y):
        y, kernel.attributes["nonlinear"] = activated, "Silu"
    e.offload(y, kernel, [(x, channels_last(x.rank))], channels_last(y.rank))


def _layer_norm(e: Editor, node: ir.Node, found: _Norm) -> None:
    shape = e.tokens(found.x.dims)
    if {found.gamma.size, found.beta.size} - {1, shape[-1]}:
        raise Declined("its scale varies along more than the last axis")
    y, gamma, beta = absorb_affine(found.y, -1, found.gamma.ravel(), found.beta.ravel())
    kernel = Kernel("SDLayerNorm", name_of(node), {"axis": -1}, weight_dtypes=["bfloat16"])
    kernel.attributes |= {"epsilon": found.epsilon, "stash_type": 1}
    kernel.attributes |= {"input_shape": shape, "output_shape": shape}
    if found.centred:
        kernel.attributes["gamma_shape"] = shape[-1:]
        kernel.constants = [Constant.vector("gamma", gamma), Constant.vector("beta", beta)]
    else:
        if beta.any():  # this kernel has no shift
            y, gamma = found.y, np.ones_like(gamma)
        kernel.type, kernel.constants = "SDRMSNorm", [Constant.vector("scale", gamma)]
    kernel.attributes["beta_shape"] = shape[-1:]
    e.offload(y, kernel, [(found.x, None)])


def _one_op(node: ir.Node) -> _Norm:
    x, *parameters = operands(node)
    if len(node.outputs) > 1:
        raise Declined("the NPU's norms do not give their mean and variance")
    axis = 2 if node.op_type == "InstanceNormalization" else attribute(node, "axis", -1) % x.rank
    values = (constant(p, "scale or shift") for p in parameters if p is not None)
    return _Norm(x, result(node), axis, attribute(node, "epsilon", 1e-5), True, *values)


def _spelled_out(node: ir.Node) -> _Norm | None:
    """From the mean of the squares: d / sqrt(mean(d * d) + epsilon), where d may be x - mean(x)."""
    axis, d = _mean_from(node), _squared(operands(node)[0])
    add = only_user(result(node), "Add")
    if axis is None or d is None or add is None:
        return None
    epsilon, root = number(other_operand(add, result(node))), only_user(result(add), "Sqrt")
    if epsilon is None or root is None:
        return None
    inverse = only_user(result(root), "Reciprocal", "Div")
    if inverse and (inverse.op_type == "Reciprocal" or number(operands(inverse)[0]) == 1):
        last, wanted = only_user(result(inverse), "Mul"), result(inverse)
    else:
        last, wanted = inverse, result(root)
    if last is None or result(last).dims != d.dims:
        return None
    scaled = other_operand(last, wanted)
    if last.op_type == "Div" and operands(last)[1] is not wanted:
        return None
    if (x := _centred(d, axis)) is not None and _centred(scaled, axis) is x:
        return _Norm(x, result(last), axis, epsilon)
    return _Norm(d, result(last), axis, epsilon, centred=False) if scaled is d else None


def _mean_from(node: ir.Node) -> int | None:
    """The first axis of a mean that goes from there to the last, and keeps the rank."""
    x, axes = first_operands(node, 2)
    if axes is None or axes.known is None or not attribute(node, "keepdims", 1):
        return None
    chosen = sorted(axes.known.ravel() % x.rank)
    return int(chosen[0]) if chosen and chosen == list(range(chosen[0], x.rank)) else None


def _squared(y: Value) -> Value | None:
    if (node := producer(y, "Mul", "Pow")) is None:
        return None
    x, other = operands(node)
    return x if (number(other) == 2 if node.op_type == "Pow" else other is x) else None


def _centred(d: Value, axis: int) -> Value | None:
    """`x`, if `d` is x - mean(x)."""
    if (node := producer(d, "Sub")) is None:
        return None
    x, mean = operands(node)[0], producer(operands(node)[1], "ReduceMean")
    return x if mean and operands(mean)[0] is x and _mean_from(mean) == axis else None
