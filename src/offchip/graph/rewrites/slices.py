"""Splits, gathers and slices  ->  plain slices and reshapes, where those say the same."""

import numpy as np
import onnx_ir as ir

from offchip.graph.builder import Builder
from offchip.graph.nodes import attribute, operands, results
from offchip.graph.rewrites.ops import Gather, Slice, Split
from offchip.graph.rewrites.patterns import Maybe, Number, Var, every
from offchip.graph.rewrites.rules import rule
from offchip.graph.value import Value

x, starts, ends, axes = Var("x"), Var("starts"), Var("ends"), Var("axes")


@rule(Split(...))
def partly_used_split(g: Builder, node: ir.Node) -> list[Value] | None:
    """Each part that is wanted then stands alone, and the others go."""
    return None if all(part.uses() for part in node.outputs) else as_slices(g, node)


@rule(Gather(x, Number("index").where(lambda index: index.rank == 0), axis=Var("axis")))
def only_element(g: Builder, x: Value, index: int, axis: int) -> Value | None:
    """Taking the one element along an axis, as `x[:, 0]` may, is a reshape."""
    return g.Squeeze(x, [axis]) if x.dims[axis] == 1 and index in (0, -1) else None


@rule(Slice(x, starts, ends, Maybe(axes), every(1)))
def unit_steps(
    g: Builder, x: Value, starts: Value, ends: Value, axes: Value | None = None
) -> Value:
    return g.Slice(x, starts, ends, axes)


def as_slices(g: Builder, split: ir.Node) -> list[Value] | None:
    """The parts of a Split, if their sizes are fixed."""
    x, axis = operands(split)[0], attribute(split, "axis", 0)
    sizes = [part.dims[axis] for part in results(split)]
    if any(isinstance(size, str) for size in sizes):
        return None
    edges = np.cumsum([0, *sizes])
    return [g.Slice(x, edges[i : i + 1], edges[i + 1 : i + 2], [axis]) for i in range(len(sizes))]
