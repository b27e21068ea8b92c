import numpy as np
import onnx
import onnxruntime
import pytest

import offchip
from offchip.formats.coreml.mil.walk import operations
from offchip.formats.coreml.read import read


class Converted:
    """An ONNX file, and the package that was made of it."""

    def __init__(self, source, **options):
        self.source, self.path = source, source.with_suffix(".mlpackage")
        self.report = offchip.convert(source, self.path, **{"precision": "float32", **options})

    @property
    def ops(self):
        body = read(self.path).program.functions["main"].body
        return [op.kind for op in operations(body) if op.kind not in ("const", "identity")]

    @property
    def notes(self):
        return " ".join(self.report.notes)

    def both(self, *inputs):
        """Each output of the package, with that of ONNX Runtime on the file."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self.source, options)
        names = [x.name for x in session.get_inputs()]
        expected = session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))
        model = offchip.load(self.path, precision="declared", cache=False, threads=1)
        actual = model.predict(dict(zip(model.inputs, map(np.atleast_1d, inputs), strict=True)))
        return list(zip(actual.values(), map(np.atleast_1d, expected), strict=True))

    def assert_agrees(self, *inputs):
        for actual, expected in self.both(*inputs):
            assert actual.shape == expected.shape
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.fixture
def converted(tmp_path):
    """Converts a model, by default in float32."""
    pytest.importorskip("coremltools")  # which then loads each package in this process

    def convert(model, **options):
        onnx.save(model, path := tmp_path / "model.onnx")
        return Converted(path, **options)

    return convert
