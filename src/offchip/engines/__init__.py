"""What runs an ONNX graph."""
