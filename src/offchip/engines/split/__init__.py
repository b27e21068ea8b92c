"""Runs the large parts of a graph on the fused engine, and what that lacks on ONNX Runtime."""
