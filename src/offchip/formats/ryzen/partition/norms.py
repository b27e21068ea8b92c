"""The NPU's norms: over the last axis, or over groups of channels."""

import numpy as np

from offchip.formats.ryzen.partition.affine import absorb_affine
from offchip.formats.ryzen.partition.editor import Declined, Editor, constant, name_of
from offchip.formats.ryzen.partition.kernel import Constant, Kernel
from offchip.formats.ryzen.partition.layout import channels_last
from offchip.graph.nodes import result
from offchip.graph.rewrites import recognisers
from offchip.graph.rewrites.recognisers import GroupNorm, LayerNorm
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value
from offchip.spec import Array


@rule(recognisers.norm.called("found"))
def norm(e: Editor, found: GroupNorm | LayerNorm) -> None:
    try:
        _offload(e, found)
    except Declined as declined:
        raise Declined(str(declined), found.core) from None


def _offload(e: Editor, found: GroupNorm | LayerNorm) -> None:
    if len(found.core.outputs) > 1:
        raise Declined("DynamicDispatch's norms do not give their mean and variance")
    x = found.x
    e.require_sizes(x)
    gamma, beta = (
        np.full(1, neutral) if given is None else constant(given, "scale or shift")
        for given, neutral in ((found.gamma, 1.0), (found.beta, 0.0))
    )
    if isinstance(found, GroupNorm) and isinstance(x.dims[1], int):
        return _group_norm(e, found, found.groups, gamma.ravel(), beta.ravel())
    if isinstance(found, LayerNorm):
        if found.axes == (x.rank - 1,) and isinstance(x.dims[-1], int):
            return _layer_norm(e, found, gamma, beta)
        is_by_channel = found.centred and x.rank > 2 and found.axes == tuple(range(2, x.rank))
        if is_by_channel and isinstance(x.dims[1], int) and not (np.ptp(gamma) or np.ptp(beta)):
            return _group_norm(e, found, x.dims[1], gamma.ravel()[:1], beta.ravel()[:1])
    raise Declined("DynamicDispatch normalises only over the last axis, or over groups of channels")


def _group_norm(
    e: Editor, found: GroupNorm | LayerNorm, groups: int, gamma: Array, beta: Array
) -> None:
    x, channels = found.x, int(found.x.dims[1])
    gamma, beta = (vector.repeat(channels // vector.size) for vector in (gamma, beta))
    y, gamma, beta = absorb_affine(found.y, 1, gamma, beta)
    shape = [x.dims[0], x.dims[2], e.rows.product(x.dims[3:]), channels]
    kernel = Kernel(
        "SDGroupNorm",
        name_of(found.core),
        {"groups": groups, "epsilon": found.epsilon, "activation": 0, "channels_last": 1},
        [Constant.vector("weights", gamma, beta)],
        ["bfloat16"],
    )
    kernel.attributes |= {"input_shape": shape, "output_shape": shape, "wts_shape": [2 * channels]}
    kernel.attributes |= {"gamma_shape": [channels], "beta_shape": [channels]}
    if activated := _silu_of(y):
        y, kernel.attributes["nonlinear"] = activated, "Silu"
    e.offload(y, kernel, [(x, channels_last(x.rank))], channels_last(y.rank))


def _layer_norm(e: Editor, found: LayerNorm, gamma: Array, beta: Array) -> None:
    shape = e.tokens(found.x.dims)
    if any(given.size > 1 and given.size != given.shape[-1] for given in (gamma, beta)):
        raise Declined("its scale varies along more than the last axis")
    y, scale, shift = absorb_affine(found.y, -1, gamma.ravel(), beta.ravel())
    kernel = Kernel("SDLayerNorm", name_of(found.core), {"axis": -1}, weight_dtypes=["bfloat16"])
    kernel.attributes |= {"epsilon": found.epsilon, "stash_type": 1}
    kernel.attributes |= {"input_shape": shape, "output_shape": shape}
    if found.centred:
        kernel.attributes["gamma_shape"] = shape[-1:]
        kernel.constants = [Constant.vector("gamma", scale), Constant.vector("beta", shift)]
    else:
        if shift.any():  # this kernel has none
            y, scale = found.y, np.broadcast_to(gamma.ravel(), scale.shape)
        kernel.type, kernel.constants = "SDRMSNorm", [Constant.vector("scale", scale)]
    kernel.attributes["beta_shape"] = shape[-1:]
    e.offload(y, kernel, [(found.x, None)])


def _silu_of(x: Value) -> Value | None:
    """silu(x), if nothing else reads `x` or its sigmoid."""
    for reader in x.consumers():
        if (found := recognisers.silu.at(result(reader))) and found.x is x:
            is_alone = {*x.consumers(), *result(found.core).consumers()} == set(found.nodes)
            return found.y if is_alone else None
    return None
