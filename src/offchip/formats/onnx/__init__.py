"""Plain ONNX files, replayed through the builder so that they are graphs like any other."""
