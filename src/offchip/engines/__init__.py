"""What runs an ONNX graph, and the cache of graphs that are ready to run."""

import os

# ONNX Runtime's own builds report usage to Microsoft, unless this is set before it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
