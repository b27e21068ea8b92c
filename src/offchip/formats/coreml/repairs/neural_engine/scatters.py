"""A scatter becomes arithmetic with a mask that is 1 where each update goes.

That is exact for finite updates. Where several go to one place, which Core ML leaves undefined
unless they are added, the place gets their mean.
"""

import math
from typing import NamedTuple

import numpy as np

from offchip.formats.coreml.checks.neural_engine import LONGEST_AXIS
from offchip.formats.coreml.checks.sites import Site, Tensor
from offchip.formats.coreml.checks.tracer import NO_NEGATIVE_INDICES
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.formats.coreml.repairs.editor import Change, Editor
from offchip.formats.coreml.repairs.neural_engine.axes import sizes_of
from offchip.formats.coreml.source import CoreMLSource

_MOST_PLACES = 2048  # fp16 holds every index up to this
_MOST_IN_A_MASK = 2**24


class _Layout(NamedTuple):
    """The data as [outer, places, inner], and the updates as [outer, writes, inner]."""

    outer: int
    places: int
    writes: int
    inner: int
    indices: Tensor
    is_shared: bool = True  # whether one list of `writes` indices serves all the rest
    depth: int = 1  # how many numbers make one index


def scatters_as_masks(source: CoreMLSource, changes: list[Change]) -> CoreMLSource:
    editor = Editor(source, changes)
    for site in editor.sites:
        if site.kind.startswith("scatter") and (layout := _layout(editor, site)):
            with editor.replacing(site) as results:
                results.append(_masked(editor, site, layout))
            editor.tell("scatter", "A scatter became arithmetic with a mask.", [site])
    return editor.finished()


def _layout(editor: Editor, site: Site) -> _Layout | None:
    data, indices, updates = (site.arguments[role][0] for role in ("data", "indices", "updates"))
    if data.dtype != "fp16" or site.setting("mode") not in (["update"], ["add"], ["sub"]):
        return None
    if not all(x.shape and all(x.shape) for x in (data, indices, updates)):
        return None
    shape, given = sizes_of(data), sizes_of(indices)
    if site.kind == "scatter_nd":
        depth = given[-1]
        sizes = math.prod(shape[:depth]), math.prod(given[:-1]), math.prod(shape[depth:])
        found = _Layout(1, *sizes, indices, depth=depth)
        if depth > 1 and editor.mb.opset < NO_NEGATIVE_INDICES:
            return None
    else:
        axis = (site.integers("axis") or [0])[0] % len(shape)
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        writes = math.prod(given) if site.kind == "scatter" else given[axis]
        if math.prod(sizes_of(updates)) != outer * writes * inner:
            return None
        if (tile := editor.producer(indices)) and tile.kind == "tile":
            (x,) = tile.arguments["x"]
            is_one_list = len(sizes_of(x)) == len(given) and sizes_of(x)[axis] == writes
            indices = x if is_one_list and math.prod(sizes_of(x)) == writes else indices
        is_shared = math.prod(sizes_of(indices)) == writes
        found = _Layout(outer, shape[axis], writes, inner, indices, is_shared)
    mask = found.places * found.writes * (1 if found.is_shared else found.outer * found.inner)
    fits = max(found.outer, found.writes, found.inner) <= LONGEST_AXIS and mask <= _MOST_IN_A_MASK
    return found if fits and found.places <= _MOST_PLACES else None


def _masked(editor: Editor, site: Site, layout: _Layout) -> Var:
    mb, (outer, places, writes, inner, *_) = editor.mb, layout
    (whole,), (mode,) = site.arguments["data"], site.setting("mode")
    data = mb.reshape(x=editor.var(whole), shape=[outer, places, inner])
    updates = editor.var(site.arguments["updates"][0])
    indices = mb.cast(x=editor.var(layout.indices), dtype="fp16")
    if layout.depth > 1:
        steps = [math.prod(sizes_of(whole)[a + 1 : layout.depth]) for a in range(layout.depth)]
        indices = mb.reduce_sum(x=indices * np.array(steps, float), axes=[-1])
    if layout.is_shared:
        mask = _mask(mb, mb.reshape(x=indices, shape=[1, 1, writes]), places)
        total = mb.matmul(x=mask, y=mb.reshape(x=updates, shape=[outer, writes, inner]))
        hits = mb.reduce_sum(x=mask, axes=[2], keep_dims=True)
    else:
        spread = [outer, 1, writes, inner]
        mask = _mask(mb, mb.reshape(x=indices, shape=spread), places)
        total = mb.reduce_sum(x=mask * mb.reshape(x=updates, shape=spread), axes=[2])
        hits = mb.reduce_sum(x=mask, axes=[2])
    if mode == "update":  # a select, as a cache may start full of NaN
        mean = total / mb.maximum(x=hits, y=1.0)
        y = mb.select(cond=mb.greater(x=hits, y=0.0), a=mean, b=data)
    else:
        y = data + total if mode == "add" else data - total
    return mb.reshape(x=y, shape=list(sizes_of(whole)))


def _mask(mb: MilBuilder, indices: Var, places: int) -> Var:
    """The places lie along the second axis."""
    positions = np.arange(places, dtype=float).reshape(1, places, *[1] * (indices.rank - 2))
    mask = mb.cast(x=mb.equal(x=indices, y=positions), dtype="fp16")
    if mb.opset >= NO_NEGATIVE_INDICES:
        return mask
    return mask + mb.cast(x=mb.equal(x=indices, y=positions - places), dtype="fp16")
