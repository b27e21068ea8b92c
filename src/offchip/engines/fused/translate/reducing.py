"""Schedules a reduction over any axes, in the order that the elements lie in memory."""

from collections.abc import Sequence

from offchip.engines.fused.schedule.builder import Schedule
from offchip.engines.fused.schedule.ops import Op
from offchip.engines.fused.schedule.tensors import Axis, Tensor
from offchip.graph.sizes import count, nominal


def reduced(s: Schedule, x: Tensor, axes: Sequence[int], combine: Op) -> Tensor:
    """`x` with each of `axes` combined to size one."""
    order = [axis for axis in x.order if x.shape[axis] != 1]
    kept = [axis for axis in order if axis not in axes]
    gone = [axis for axis in order if axis in axes]
    if not gone:
        return x
    y = x.permuted(kept + gone)
    y = y.reshaped((*y.shape[: len(kept)], count(y.shape[len(kept) :]))) or y
    if order[-1] in axes and nominal(y.shape[-1]) >= s.target.lanes:
        y = s.materialise_rows(y.map(lambda row: row.reduce_row(combine)), reduced=True)
        y = y.permuted(range(y.rank - 1))
    if y.rank > len(kept):
        y = s.reduce_window(y, y.rank - len(kept), combine, range(len(kept)))
    restored = [
        Axis(size, kept.index(axis)) if axis in kept else Axis(1, None)
        for axis, size in enumerate(x.shape)
    ]
    return y.reindexed(restored)
