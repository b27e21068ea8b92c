"""A CPU engine that compiles a graph to a list of fused kernels. See docs/fused-engine.md.

Compiling goes translate -> fusion -> memory -> kernels, led by `compiler`. Running needs only
`engine`, `program`, `pool` and `native`, which import nothing of ONNX.
"""
