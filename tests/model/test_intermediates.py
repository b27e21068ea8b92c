"""Tensors inside a model, read as outputs. NumPy gives the expected values."""

import pickle

import numpy as np
import onnx
import onnx.parser
import pytest
from cli.conftest import cli, program  # noqa: F401

import offchip

T, H = "tensor<fp32, [?]>", "tensor<fp16, [?]>"
X = np.array([-1.0, 0.5, 300.0], np.float32)


@pytest.fixture
def path(program):  # noqa: F811
    return program(
        f"{T} x",
        f"""{H} half = cast(x = x, dtype = string("fp16"));
        {H} square = mul(x = half, y = half);
        {H} unused = abs(x = half);
        tensor<bool, [?]> positive = greater(x = x, y = fp32(0));
        {H} y = tanh(x = square);""",
    )


@pytest.mark.parametrize("engine", ["onnxruntime", pytest.param("fused", marks=pytest.mark.fused)])
def test_from_python(path, engine):
    model = offchip.load(path, engine=engine, extra_outputs=["square", "y", "unused", "positive"])
    for each in model, pickle.loads(pickle.dumps(model)):
        outputs = each.predict({"x": X})
        assert list(outputs) == ["y", "square", "unused", "positive"]
        np.testing.assert_array_equal(outputs["square"], X * X)
        np.testing.assert_array_equal(outputs["unused"], abs(X))
        np.testing.assert_array_equal(outputs["positive"], X > 0, strict=True)
    assert list(offchip.load(path, engine=engine).outputs) == ["y"]


def test_from_the_command_line(cli, path):  # noqa: F811
    np.save("x.npy", X)
    cli("run", path, "-i", "x.npy", "-o", "square=s.npy", "-o", "y.npy", "--precision", "declared")
    np.testing.assert_array_equal(np.load("s.npy"), [1, 0.25, np.inf])
    np.testing.assert_allclose(np.load("y.npy"), np.tanh(X * X), 1e-3)
    assert "Did you mean 'square'?" in cli.error("run", path, "-i", "x.npy", "-o", "sqare=s.npy")
    names = [tensor["name"] for tensor in cli.json("inspect", path, "--tensors")["tensors"]]
    assert names == ["half", "square", "unused", "positive", "y"]


def test_onnx_by_a_tensors_name_or_a_nodes(cli, tmp_path):  # noqa: F811
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[3] x) => (float[3] y) { a = Neg(x) \n b = Relu(a) \n y = Sqrt(b) }""")
    first, second, _ = model.graph.node
    first.output[0] = second.input[0] = "/layer.0/Neg_output_0"
    second.name = "/Relu"
    onnx.save(model, "m.onnx")
    np.save("x.npy", X)
    (tmp_path / "runs").mkdir()
    targets = "/layer.0/Neg_output_0=a.npy", "/Relu=b.npy", "runs/rate=1.npy"
    cli("run", "m.onnx", "-i", "x.npy", *(f"-o{target}" for target in targets))
    for file, expected in ("a.npy", -X), ("b.npy", [1, 0, 0]), ("runs/rate=1.npy", [1, 0, 0]):
        np.testing.assert_array_equal(np.load(file), expected)


def test_a_stream_does_not_take_one_for_its_state(program):  # noqa: F811
    one = "tensor<fp32, [1]>"
    path = program(
        f"{one} x, {one} state",
        f"""{one} state_out = mul(x = state, y = fp32(10));
        {one} new_state = add(x = state_out, y = x);
        {one} y = abs(x = new_state);""",
        outputs="y, new_state",
    )
    stream = offchip.load(path, extra_outputs=["state_out"]).stream()
    assert [stream.step({"x": [x]})["state_out"].item() for x in (1, 2, 3)] == [0, 10, 120]


def test_within_a_stage_of_a_pipeline(tmp_path):
    import converted

    path = converted.saved(converted.detector(boxes=2, classes=1), tmp_path)
    table = np.arange(10, dtype=np.float32).reshape(2, 5)
    outputs = offchip.load(path, extra_outputs=["raw_coordinates"]).predict({"table": table})
    np.testing.assert_array_equal(outputs["raw_coordinates"], table[:, 1:] / 2)


def test_a_legacy_layer_of_several_ops_gives_its_own_result(tmp_path):
    import coremltools as ct

    builder = ct.models.neural_network.NeuralNetworkBuilder(
        [("x", ct.models.datatypes.Array(3))], [("y", None)], disable_rank5_shape_mapping=True
    )
    builder.add_unary("layer", "x", "blob", "abs", shift=-1, scale=2)
    builder.add_activation("last", "TANH", "blob", "y")
    ct.utils.save_spec(builder.spec, path := str(tmp_path / "m.mlmodel"))
    outputs = offchip.load(path, extra_outputs=["layer"]).predict({"x": X})
    np.testing.assert_array_equal(outputs["layer"], abs(2 * X - 1))


def test_a_name_that_two_stages_use(tmp_path):
    import converted
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb

    first = converted.convert(lambda x: mb.abs(x=mb.sin(x=x, name="inner"), name="mid"), (3,))
    second = converted.convert(lambda mid: mb.abs(x=mb.cos(x=mid, name="inner"), name="y"), (3,))
    path = converted.saved(ct.utils.make_pipeline(first, second), tmp_path)
    outputs = offchip.load(path, extra_outputs=["inner", "inner@2"]).predict({"x": X})
    np.testing.assert_allclose(outputs["inner"], np.sin(X), 1e-5)
    np.testing.assert_allclose(outputs["inner@2"], np.cos(abs(np.sin(X))), 1e-5)


@pytest.mark.parametrize("names", ["square", [1], ["x"]])
def test_names_that_are_refused(path, names):
    with pytest.raises(offchip.InputError, match=r"list of names|no output 'x'"):
        offchip.load(path, extra_outputs=names)
