"""Raising: from the ONNX graph that any source is lowered to, up to an ML Program.

`model.raised` is the way in. It prepares the graph, finds its layers, and has `emitter.Mil` walk
it. `ops/` has the raisers, and `registry.py` explains how to add an op.
"""
