"""A picture must reach an export of an image model as it reaches the model."""

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from PIL import Image


@pytest.mark.parametrize(("layout", "order"), [("RGB", [0, 1, 2]), ("BGR", [2, 1, 0])])
def test_an_export_gets_a_pictures_values_and_colours(cli, tmp_path, layout, order):
    @mb.program(input_specs=[mb.TensorSpec((1, 3, 4, 5))])
    def program(x):
        return mb.mul(x=x, y=2.0, name="y")

    image = ct.ImageType("x", (1, 3, 4, 5), color_layout=ct.colorlayout(layout))
    model = ct.convert(
        program, inputs=[image], compute_precision=ct.precision.FLOAT32, skip_model_load=True
    )
    model.save(package := str(tmp_path / "m.mlpackage"))
    pixels = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
    Image.fromarray(pixels).save(picture := tmp_path / "p.png")
    export, result = tmp_path / "m.onnx", tmp_path / "y.npy"
    cli("export", package, export)
    cli("run", export, "-i", picture, "-o", result)
    np.testing.assert_array_equal(np.load(result)[0], 2.0 * pixels.transpose(2, 0, 1)[order])
