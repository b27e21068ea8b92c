"""Quantised weights keep their codes."""

import numpy as np
import onnx
import pytest
from raising.graphs import floats, model_of
from ryzen.tools import decibels

from offchip.editing.running import running
from offchip.formats.table import format_of

SIGNATURE = "(float[N,256] x) => (float[] y)"
CODES = np.random.default_rng(0).integers(-127, 128, (256, 128), np.int8)
SCALES = np.linspace(0.001, 0.002, 128, dtype=np.float32)
DEQUANTIZED = "w = DequantizeLinear(codes, scales)\n y = MatMul(x, w)"


def test_eight_bits_by_channel(converted):
    model = converted(model_of(SIGNATURE, DEQUANTIZED, {"codes": CODES, "scales": SCALES}))
    assert model.ops == ["constexpr_affine_dequantize", "linear"]
    assert model.report.target == "ios16"
    assert model.report.bytes < 1.2 * CODES.nbytes
    model.assert_agrees(floats("3,256"))


def test_a_target_without_compression_says_so(converted):
    weights = {"codes": CODES, "scales": SCALES}
    model = converted(model_of(SIGNATURE, DEQUANTIZED, weights), target="ios15")
    assert model.ops == ["linear"]
    assert "stored plain" in model.notes
    model.assert_agrees(floats("3,256"))


def test_four_bits_in_blocks(converted):
    packed = CODES.view(np.uint8)[:128].reshape(128, 4, 32)
    nodes = "y = com.microsoft.MatMulNBits<K=256, N=128, bits=4, block_size=64>(x, codes, scales)"
    model = converted(model_of(SIGNATURE, nodes, {"codes": packed, "scales": SCALES.repeat(4)}))
    assert model.ops == ["constexpr_blockwise_shift_scale", "linear"]
    assert model.report.bytes < 1.4 * packed.nbytes
    model.assert_agrees(floats("3,256"))


@pytest.mark.parametrize(("precision", "least"), [("float32", 80), ("float16", 35)])
def test_dynamic_quantisation_whose_sums_are_past_fp16(converted, precision, least):
    nodes = """
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, codes, zero)
        real = Cast<to=1>(sums)
        both = Mul(scale, scales)
        y = Mul(real, both)
    """
    codes = np.abs(CODES) // 2  # ONNX Runtime's kernel saturates on larger ones, on some processors
    weights = {"codes": codes, "scales": SCALES}
    model = converted(model_of(SIGNATURE, nodes, weights), precision=precision)
    assert model.report.bytes < 1.3 * CODES.nbytes
    ((actual, expected),) = model.both(np.abs(floats("3,256")))
    assert decibels(actual, expected) > least


def test_a_table_that_is_scaled_after_its_lookup(converted):
    nodes = "rows = Gather(codes, ids)\n y = DequantizeLinear(rows, 0.01, zero)"
    weights = {"codes": CODES.view(np.uint8), "zero": np.uint8(131)}
    model = converted(model_of("(int64[N] ids) => (float[] y)", nodes, weights))
    assert model.report.bytes < 1.2 * CODES.nbytes
    model.assert_agrees(np.array([0, 255, -3]))


def test_a_nudge_tips_only_the_codes_that_are_close(tmp_path):
    """That is how a verification finds a source unsteady, where its inputs are integers."""
    table = np.float32([[0.5, 1.5, 2.5, 3.5, 4.5, 5.5], [0.4, 1.4, 2.4, 3.6, 4.6, 5.6]])
    nodes = "x = Gather(table, ids)\n y = Round(x)"
    source = model_of("(int64[2] ids) => (float[] y)", nodes, {"table": table})
    onnx.save(source, path := tmp_path / "model.onnx")
    with running(format_of(path).open(None), "float32", nudge=2**-20) as run:
        ((close, clear),) = run([np.array([0, 1])], 0)
    assert np.abs(close - table[0].round()).max() == 1
    assert clear.tolist() == [0, 1, 2, 4, 5, 6]
