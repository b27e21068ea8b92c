"""Takes chance out of a graph, so that two graphs can be compared."""

import numpy as np
import onnx_ir as ir

from offchip.graph import nodes
from offchip.graph.builder import Builder, subgraphs
from offchip.graph.rewrites.rules import Rewriter
from offchip.graph.value import Value

_PINNED = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
# Two writers may turn the same draws into different choices, so these stay random.
_LEFT_RANDOM = ("Bernoulli", "Dropout", "Multinomial")
_ROUNDINGS = ("DynamicQuantizeLinear", "Round")
_PERIOD = 251  # a prime, so that the draws do not repeat along the rows of a tensor


def pin_draws(model: ir.Model) -> bool:
    """Give each uniform or normal draw a value that depends only on its place in its tensor.

    Returns whether the model had any.
    """
    rewriter = Rewriter(model)
    found = [node for node in model.graph.all_nodes() if node.op_type in _PINNED]
    for node in found:
        with rewriter.g.replacing(node):
            pinned = _pinned(rewriter.g, node)
        rewriter.replace(nodes.result(node), pinned)
    if found:
        rewriter.g.finish()
    return bool(found)


def nudge_roundings(model: ir.Model, step: float) -> None:
    """Move each value that is about to be quantised, by up to a share `step` of itself.

    One code that tips the other way can change all that follows, even if the inputs are integers.
    """
    g = Builder.of(model)
    for node in [node for node in model.graph.all_nodes() if node.op_type in _ROUNDINGS]:
        if (x := nodes.operands(node)[0]).weight is None:
            with g.replacing(node):
                node.replace_input_with(0, x + x * step * g.Sin(x * _PERIOD))
    g.finish()


def random_outputs(graph: ir.Graph) -> set[int]:
    """The positions of the outputs that are still random after `pin_draws`."""
    random: set[ir.Value | None] = set()
    for node in graph:
        inner = [each for body in subgraphs(node) for each in body.all_nodes()]
        if any(n.op_type in _LEFT_RANDOM or random.intersection(n.inputs) for n in (node, *inner)):
            random.update(node.outputs)
    return {position for position, y in enumerate(graph.outputs) if y in random}


def _pinned(g: Builder, node: ir.Node) -> Value:
    settings, rng = nodes.attributes(node), np.random.default_rng(0)
    if "Normal" in node.op_type:
        table = rng.normal(settings.get("mean", 0), settings.get("scale", 1), _PERIOD)
    else:
        table = rng.uniform(settings.get("low", 0), settings.get("high", 1), _PERIOD)
    shape = g.Shape(node.inputs[0]) if node.inputs else g.vector(*settings["shape"])
    # Places are counted from the end, as Core ML's random ops discard their first draw.
    places = g.Range(g.ReduceProd(shape, keepdims=0), 0, -1)
    draws = g.Gather(g.constant(table.astype(nodes.result(node).element)), g.Mod(places, _PERIOD))
    return g.Reshape(draws, shape, allowzero=1)
