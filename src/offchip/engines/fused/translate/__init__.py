"""Translates an ONNX graph to steps over strided views."""
