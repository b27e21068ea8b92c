"""What runs an ONNX graph, and the cache of graphs that are ready to run."""
