"""The engine that hands a graph to ONNX Runtime."""
