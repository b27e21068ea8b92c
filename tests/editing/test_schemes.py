"""Each way to store a weight, as coremltools reads it, and beside coremltools' own compressors."""

import itertools

import converted
import coremltools as ct
import coremltools.optimize.coreml as cto
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from packages import ops_of

from offchip.editing.compression.frontier import frontier
from offchip.formats.coreml.compressing.layers import find_layers, with_encodings
from offchip.formats.coreml.compressing.schemes import SCHEMES, Dense
from offchip.formats.coreml.read import read
from offchip.formats.coreml.write import write_package

RNG = np.random.default_rng(0)
BY_NAME = {scheme.name: scheme for scheme in SCHEMES}
MATRIX = (RNG.standard_t(6, (96, 128)) * RNG.uniform(0.5, 2, (96, 1))).astype(np.float16)
KERNELS = RNG.normal(size=(16, 64, 3, 3)).astype(np.float16)


def encoded(name, values):
    return BY_NAME[name].encode(Dense(values.astype(np.float32), values.dtype, 0, 1))


def value_of(x):
    """Of a variable of coremltools, which decodes only one op at a time."""
    if x.op.op_type == "constexpr_blockwise_shift_scale" and x.op.data.val is None:
        return value_of(x.op.data) * x.op.scale.val
    return x.val if x.op.op_type == "const" else x.op.materialized_val_inference()


@pytest.mark.parametrize(("opset", "fp16"), [(16, False), (18, True)])
def test_a_package_holds_the_values_that_the_search_measures(opset, fp16, tmp_path):
    def network(x, image):
        product = mb.matmul(x=x, y=MATRIX.astype(np.float32))
        return product, mb.conv(x=image, weight=KERNELS.astype(np.float32) / 3)

    shapes, target = [(2, 96), (1, 64, 3, 3)], ct.target[f"iOS{opset}"]
    options = {"target": target, "fp16": fp16, "pass_pipeline": None}
    model = read(converted.saved(converted.convert(network, *shapes, **options), tmp_path))
    layers = find_layers(model, "main")
    for scheme in SCHEMES:
        if scheme.since > opset or (fp16 and scheme.name == "float16"):
            continue
        encodings = {layer: scheme.encode(layer.dense) for layer in layers}
        write_package(
            with_encodings(model, encodings), path := tmp_path / f"{scheme.name}.mlpackage"
        )
        product, conv = ops_of(path, "matmul", "linear", "conv")
        matrix = product.y if product.op_type == "matmul" else product.weight
        for weight, encoding in zip([matrix, conv.weight], encodings.values(), strict=True):
            np.testing.assert_array_equal(value_of(weight), encoding.decoded(), scheme.name)


@pytest.mark.parametrize(
    ("name", "compress", "config"),
    [
        ("int8", cto.linear_quantize_weights, cto.OpLinearQuantizerConfig()),
        (
            "int4-block",
            cto.linear_quantize_weights,
            cto.OpLinearQuantizerConfig(dtype="int4", granularity="per_block"),
        ),
        ("palette4", cto.palettize_weights, cto.OpPalettizerConfig("kmeans", 4)),
        ("palette6", cto.palettize_weights, cto.OpPalettizerConfig("kmeans", 6)),
    ],
)
def test_a_matrix_is_as_accurate_as_with_coremltools(name, compress, config, tmp_path):
    wide = MATRIX.astype(np.float32)
    model = converted.convert(lambda x: mb.linear(x=x, weight=wide), (1, 128), fp16=True)
    path = converted.saved(compress(model, cto.OptimizationConfig(config)), tmp_path)
    theirs = value_of(ops_of(path, "linear")[0].weight)
    ours = encoded(name, MATRIX).decoded()
    assert np.square(ours - wide).sum() < 1.03 * np.square(theirs - wide).sum()


def test_the_errors_of_a_convolution_cancel():
    encoding = encoded("int8", KERNELS)
    steps = (encoding.decoded() - KERNELS) / encoding.scale
    # Plain rounding would leave sums of about 0.87 and 6.9 steps.
    assert steps.sum(axis=(2, 3)).std() < 0.35
    assert np.abs(steps.sum(axis=(1, 2, 3))).max() < 1
    assert np.abs(steps).max() < 1


@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.parametrize("fill", [0, 1e-7, -65504])
def test_flat_tiny_and_huge_weights_stay_finite(name, fill):
    values = np.full((4, 30, 2), fill, np.float16)
    values[0] = 0
    decoded = encoded(name, values).decoded()
    np.testing.assert_allclose(decoded, values, rtol=0.01, atol=abs(fill) * 1e-3)


def test_the_frontier_has_the_best_mix_of_each_size():
    sizes, noises = RNG.integers(1, 100, (5, 4)), RNG.uniform(0, 1, (5, 4)) ** 4
    points = frontier(list(sizes), list(noises), step_db=0.005)
    layers = np.arange(5)
    for point in points:
        assert point.bytes == sizes[layers, point.choices].sum()
        assert point.noise == pytest.approx(noises[layers, point.choices].sum())
    for choices in itertools.product(range(4), repeat=5):
        size, noise = sizes[layers, choices].sum(), noises[layers, choices].sum()
        assert min(point.noise for point in points if point.bytes <= size) < 1.01 * noise
