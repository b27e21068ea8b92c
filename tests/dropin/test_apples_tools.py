"""coremltools' own tools, which find nothing or raise where there is no Core ML."""

import asyncio

import converted
import coremltools as ct
import numpy as np
from converted import WEIGHT, convert, mb
from coremltools.models.ml_program.experimental import debugging_utils
from coremltools.optimize import coreml as optimize


def two_layers(x):
    hidden = mb.relu(x=mb.linear(x=x, weight=WEIGHT))
    return mb.linear(x=hidden, weight=WEIGHT.T / 4, name="y")


def test_the_validator_finds_where_nan_begins():
    model = convert(lambda x: mb.exp(x=mb.sqrt(x=mb.sub(x=x, y=5.0))), (2,))
    validator = debugging_utils.MLModelValidator(model)
    failing = asyncio.run(validator.find_failing_ops_with_nan_output({"x": np.float32([1, 9])}))
    assert [op.type for op in failing] == ["sqrt"]


def test_the_comparator_finds_where_models_part():
    def model(factor):
        def body(x):
            return mb.tanh(x=mb.mul(x=mb.sin(x=x, name="a"), y=factor, name="b"), name="c")

        return convert(body, (2,))

    comparator = debugging_utils.MLModelComparator(model(2.0), model(3.0))
    same = lambda op, a, b: np.allclose(a, b)  # noqa: E731
    failing = asyncio.run(comparator.find_failing_ops({"x": np.float32([1, 2])}, same))
    assert [op.type for op in failing] == ["mul"]


def test_activations_are_calibrated():
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(4, 4, 1, 1)).astype(np.float32)

    def body(x):
        return mb.conv(x=mb.relu(x=mb.conv(x=x, weight=weight)), weight=weight, name="y")

    model = convert(body, (1, 4, 3, 3), fp16=True)
    samples = [{"x": rng.normal(size=(1, 4, 3, 3)).astype(np.float32)} for _ in range(4)]
    config = optimize.OptimizationConfig(optimize.OpLinearQuantizerConfig())
    quantized = optimize.linear_quantize_activations(model, config, samples)
    assert quantized._mil_program.find_ops(op_type="quantize")
    matrix = weight[:, :, 0, 0]
    expected = matrix @ (matrix @ samples[0]["x"].reshape(4, 9)).clip(0)
    error = np.abs(quantized.predict(samples[0])["y"].reshape(4, 9) - expected).max()
    assert 0 < error < 0.05 * np.abs(expected).max()


def test_a_model_is_bisected_into_a_pipeline(tmp_path):
    path = converted.saved(convert(two_layers, (1, 16)), tmp_path)
    ct.utils.bisect_model(str(path), str(tmp_path / "out"), merge_chunks_to_pipeline=True)
    (pipeline,) = (tmp_path / "out").iterdir()
    x = np.ones((1, 16), np.float32)
    actual = ct.models.MLModel(str(pipeline)).predict({"x": x})["y"]
    np.testing.assert_allclose(actual, (x @ WEIGHT.T).clip(0) @ WEIGHT / 4, atol=1e-4)
