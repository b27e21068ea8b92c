"""Finds the layers that exporters spell out in small ops, and describes each in plain terms.

    attention.find(graph)              every one in a graph
    attention.at(y)                    the one whose result is y, or None
    @rule(attention.called("found"))   as a pattern

A description is a true statement about its result, and changes nothing in the graph. Some
spellings can be told only by their sizes, so give a flexible graph to `work_out_sizes` first.
"""

from offchip.graph.rewrites.recognisers.activations import Gelu, Silu, gelu, silu
from offchip.graph.rewrites.recognisers.attentions import Attention, Groups, attention
from offchip.graph.rewrites.recognisers.heads import Heads
from offchip.graph.rewrites.recognisers.linears import Linear, linear
from offchip.graph.rewrites.recognisers.masks import Bias, Mask
from offchip.graph.rewrites.recognisers.norms import GroupNorm, LayerNorm, norm

__all__ = [
    "Attention",
    "Bias",
    "Gelu",
    "GroupNorm",
    "Groups",
    "Heads",
    "LayerNorm",
    "Linear",
    "Mask",
    "Silu",
    "attention",
    "gelu",
    "linear",
    "norm",
    "silu",
]
