"""Core ML: readers for its files, and the lowering of its programs to ONNX."""
