"""A weight's structure, and the type that its op is declared with, reach the kernel from a file."""

import numpy as np
import onnx
import pytest
from fused.forms import made
from mil import literal, program
from onnx import helper, numpy_helper

import offchip
from offchip.errors import ModelError
from offchip.formats.table import format_of

K, N = 64, 40
CODES = made("int8", (K, N), np.float16)[0].compressed.codes()
SCALE = np.float16(0.01)
INT8 = f"""tensor<fp16, [{K}, {N}]> w = constexpr_affine_dequantize()[
    quantized_data = {literal(CODES)}, zero_point = int8(0), scale = {literal(SCALE)},
    axis = int32(1)];"""


@pytest.fixture
def run(graphs, monkeypatch, capsys):
    """Gives a model's result on the identity matrix, and its schedule."""

    def load_and_run(path):
        monkeypatch.setenv("OFFCHIP_DEBUG", "schedule")
        model = offchip.load(path, engine="fused", cache=False)
        return model.predict({"x": np.eye(K, dtype=np.float32)})["y"], capsys.readouterr().err

    return load_and_run


@pytest.fixture
def bundle(tmp_path):
    def write(weight, kind="fp16", product="matmul(x = x, y = w)"):
        body = f"{weight} tensor<{kind}, [{K}, {N}]> y = {product};"
        (tmp_path / "model.mil").write_text(program(f"tensor<{kind}, [{K}, {K}]> x", body))
        return tmp_path

    return write


def test_an_fp16_op_may_round_its_activations(graphs, bundle, run):
    y, schedule = run(bundle(INT8))
    assert ("as int16" in schedule) == graphs.target.has_dot_pairs
    np.testing.assert_allclose(y, CODES * float(SCALE), rtol=1e-6)


@pytest.mark.parametrize("through_a_cast", [True, False])
def test_an_fp32_op_is_exact_with_an_fp16_weight(bundle, run, through_a_cast):
    cast = f'tensor<fp32, [{K}, {N}]> v = cast(x = w, dtype = string("fp32"));'
    product = f"matmul(x = x, y = {'v' if through_a_cast else 'w'})"
    y, schedule = run(bundle(INT8 + cast, "fp32", product))
    assert "as int16" not in schedule
    np.testing.assert_array_equal(y, CODES * SCALE)


@pytest.mark.parametrize("kind", [onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT])
def test_the_same_holds_for_onnx(graphs, tmp_path, run, kind):
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "s"], ["d"]),
        helper.make_node("Cast", ["d"], ["w"], to=kind),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, kind, [K, n]) for name, n in (("x", K), ("y", N)))
    constants = [numpy_helper.from_array(CODES, "q"), numpy_helper.from_array(np.array(SCALE), "s")]
    graph = helper.make_graph(nodes, "main", [x], [y], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    onnx.save(model, path := tmp_path / "model.onnx")
    y, schedule = run(path)
    is_half = kind == onnx.TensorProto.FLOAT16
    assert ("as int16" in schedule) == (is_half and graphs.target.has_dot_pairs)
    np.testing.assert_allclose(y, CODES * SCALE, rtol=2**-10 if is_half else 0)


def test_blocks_are_taken_from_the_file_and_not_from_the_values(bundle, run):
    """All scales are equal, so the values alone would suggest one block."""
    codes, scale = CODES >> 4, np.full((4, N), 0.5, np.float16)
    path = bundle(
        f"""tensor<fp16, [{K}, {N}]> w = constexpr_blockwise_shift_scale(
        data = {literal(codes, "int4")}, scale = {literal(scale)});"""
    )
    (weight,) = (x.weight for x in format_of(path).open().lower("fast").graph.initializers.values())
    assert (weight.compressed.bits, weight.compressed.block) == (4, (16, 1))
    y, schedule = run(path)
    assert "panels of scaled blocks" in schedule
    np.testing.assert_array_equal(y, codes * 0.5)


def palette(indices):
    table = np.arange(8, dtype=np.float16).reshape(1, 2, 4, 1)
    return f"""tensor<fp16, [{K}, {N}]> w = constexpr_lut_to_dense(
        indices = {literal(indices)}, lut = {literal(table)});"""


def test_a_palette_for_each_group_of_columns(graphs, bundle, run):
    indices = CODES.view(np.uint8) % 4
    y, schedule = run(bundle(palette(indices)))
    assert "panels of palette" in schedule
    np.testing.assert_array_equal(y, indices + np.arange(N) // 20 * 4)


def test_an_index_past_its_table_is_an_error(bundle, run):
    with pytest.raises(ModelError, match="do not fit together") as raised:
        run(bundle(palette(np.full((K, N), 4, np.uint8))))
    assert raised.value.op.kind == "constexpr_lut_to_dense"
