"""A CPU engine that compiles a graph to a list of fused kernels. See docs/fused-engine.md.

`compiler` leads through the stages: translate, schedule, codegen. `runtime` runs the result, and
imports nothing of ONNX.
"""
