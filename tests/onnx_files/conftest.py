import onnx
import pytest


@pytest.fixture
def written(tmp_path):
    """Saves a graph that is given in ONNX's text form."""

    def write(graph, opset=18, ir_version=10):
        header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
        onnx.save(onnx.parser.parse_model(f"{header} main {graph}"), path := tmp_path / "m.onnx")
        return path

    return write
