"""The ONNX graph that every format lowers to and every engine consumes."""
