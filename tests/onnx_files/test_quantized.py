"""Quantised ONNX files, most of them made by ONNX Runtime's own quantiser, against it."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    MatMulNBitsQuantizer,
)

import offchip
from offchip.errors import ModelError, UnsupportedError
from offchip.formats.table import format_of

K, N = 200, 90
rng = np.random.default_rng(0)
X = rng.standard_normal((7, K)).astype(np.float32)
WEIGHT = rng.standard_normal((K, N)).astype(np.float32)


def model_of(nodes, x, **constants):
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    result = onnx.TensorProto.FLOAT16 if x.dtype == np.float16 else onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        nodes,
        "main",
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info("y", result, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def linear(x=X):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"], "linear")]
    return model_of(nodes, x, w=WEIGHT.astype(x.dtype))


@pytest.fixture
def check(tmp_path):
    """Both engines must agree with ONNX Runtime. Gives the bits and block of the largest weight."""

    def run(model, x=X, tolerance=1e-5):
        onnx.save(model, path := tmp_path / "quantized.onnx")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        (expected,) = onnxruntime.InferenceSession(path, options).run(None, {"x": x})
        for engine in ("onnxruntime", "fused"):
            actual = offchip.load(path, engine=engine, cache=False).predict({"x": x})["y"]
            np.testing.assert_allclose(actual, expected, atol=tolerance * abs(expected).max())
        weights = [
            x.weight for x in format_of(path).open().lower("fast").graph.initializers.values()
        ]
        compressed = max(weights, key=lambda weight: weight.size).compressed
        return compressed.bits, compressed.block

    return run


def weights_only(model, **options):
    quantizer = MatMulNBitsQuantizer(
        model, bits=options.get("bits", 4), algo_config=DefaultWeightOnlyQuantConfig(**options)
    )
    quantizer.process()
    return quantizer.model.model


@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize(
    ("form", "bits", "op"),
    [
        (QuantFormat.QOperator, 2, "MatMulNBits"),
        (QuantFormat.QOperator, 4, "MatMulNBits"),
        (QuantFormat.QOperator, 8, "MatMulNBits"),
        (QuantFormat.QDQ, 4, "DequantizeLinear"),
    ],
)
def test_weights_in_blocks(check, form, bits, op, is_symmetric):
    options = {"block_size": 32, "is_symmetric": is_symmetric, "quant_format": form, "bits": bits}
    model = weights_only(linear(), **options)
    assert model.graph.node[0].op_type == op
    assert check(model) == (bits, (32, 1))


def test_float16_weights_in_blocks(check):
    x = X.astype(np.float16)
    assert check(weights_only(linear(x), block_size=64), x, tolerance=2e-3) == (4, (64, 1))


@pytest.mark.parametrize("is_symmetric", [True, False])
def test_an_embedding_in_blocks(check, is_symmetric):
    ids = np.int64([[3, 0, -1, 89]])
    table = rng.standard_normal((N, 256)).astype(np.float32)
    model = model_of([helper.make_node("Gather", ["w", "x"], ["y"], "embed")], ids, w=table)
    options = {"op_types_to_quantize": ("Gather",), "quant_axes": (("Gather", 1),)}
    model = weights_only(model, block_size=32, is_symmetric=is_symmetric, **options)
    assert model.graph.node[0].op_type == "GatherBlockQuantized"
    assert check(model, ids) == (4, (1, 32))


@pytest.mark.parametrize("inputs", [["w", "x", "s"], ["w", "x", "s", "z"]])
def test_an_embedding_packed_in_bytes(check, inputs):
    ids = np.int64([3, 0, 89])
    node = helper.make_node(
        "GatherBlockQuantized", inputs, ["y"], domain="com.microsoft", block_size=64, bits=4
    )
    w, z = rng.integers(0, 256, (N, 128), np.uint8), rng.integers(0, 256, (N, 2), np.uint8)
    model = model_of([node], ids, w=w, s=rng.random((N, 4), np.float32), z=z)
    assert check(model, ids) == (4, (1, 64))


@pytest.mark.parametrize("contrib", [False, True], ids=["standard", "com.microsoft"])
@pytest.mark.parametrize(
    ("kind", "bits", "per_channel"),
    [("QInt8", 8, True), ("QUInt8", 8, False), ("QInt16", 16, True), ("QInt4", 4, True)],
)
def test_weights_and_activations(check, tmp_path, kind, bits, per_channel, contrib):
    class Calibration(quantization.CalibrationDataReader):
        feeds = iter([{"x": X}])

        def get_next(self):
            return next(self.feeds, None)

    onnx.save(linear(), source := tmp_path / "float.onnx")
    quantization.quantize_static(
        source,
        path := tmp_path / "static.onnx",
        Calibration(),
        per_channel=per_channel,
        activation_type=QuantType.QUInt16,
        weight_type=QuantType[kind],
        extra_options={"UseQDQContribOps": contrib},
    )
    model = onnx.load(path)
    assert ("com.microsoft" in {node.domain for node in model.graph.node}) == contrib
    # A result that lies between two of the output's 16-bit codes may round to either.
    assert check(model, tolerance=2 / 2**15) == (bits, (K, 1 if per_channel else N))


def test_a_weight_that_is_quantised_in_the_graph(check):
    nodes = [
        helper.make_node("QuantizeLinear", ["w", "s", "z"], ["q"], axis=0),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["d"], axis=0),
        helper.make_node("Gemm", ["x", "d"], ["y"], transB=1),
    ]
    scale = rng.uniform(0.2, 0.4, N).astype(np.float32)
    zero = rng.integers(5, 10, N).astype(ml_dtypes.uint4)
    assert check(model_of(nodes, X, w=WEIGHT.T.copy(), s=scale, z=zero)) == (4, (1, K))


def n_bits(attributes=None, **constants):
    """A MatMulNBits of seven blocks of 32, with its inputs in the order of `constants`."""
    given = {"w": rng.integers(0, 256, (N, 7, 16), np.uint8), "s": rng.random(N * 7, np.float32)}
    given |= constants
    names = [name if array is not None else "" for name, array in given.items()]
    attributes = {"K": K, "N": N, "block_size": 32} | (attributes or {})
    node = helper.make_node(
        "MatMulNBits", ["x", *names], ["y"], domain="com.microsoft", **attributes
    )
    return model_of([node], X, **{name: given[name] for name in names if name})


def test_float_zero_points_and_a_bias(check):
    zero, bias = rng.uniform(6, 9, (N, 7)).astype(np.float32), rng.random(N, np.float32)
    assert check(n_bits(z=zero, groups=None, bias=bias)) == (4, (32, 1))


@pytest.mark.parametrize("shuffled", [False, True])
def test_channels_that_name_their_blocks(check, shuffled):
    groups = np.arange(K, dtype=np.int32) // 32
    model = n_bits(z=None, groups=rng.permutation(groups) if shuffled else groups)
    assert check(model) == (4, (1, 1) if shuffled else (32, 1))


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (n_bits({"bits": 3}), UnsupportedError, "codes of 3 bits"),
        (n_bits({"weight_prepacked": 1}), UnsupportedError, "packed for a GPU"),
        (n_bits({"block_size": 0}), ModelError, "must be positive"),
        (n_bits({"N": N + 1}), ModelError, "an operand has 10,080 elements"),
        (n_bits(s=np.ones(3, np.float32)), ModelError, "an operand has 3 elements"),
        (n_bits(z=None, groups=np.full(K, 7, np.int32)), ModelError, "one of 7 blocks"),
    ],
)
def test_what_is_wrong_is_named(tmp_path, model, error, message):
    onnx.save(model, path := tmp_path / "model.onnx")
    with pytest.raises(error, match=message) as raised:
        offchip.load(path)
    assert raised.value.op.kind == "MatMulNBits"
