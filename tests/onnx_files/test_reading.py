"""Plain ONNX files. ONNX Runtime on the file itself, or arithmetic, gives the expected values."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from cli.conftest import cli  # noqa: F401
from onnx import numpy_helper

import offchip
from offchip.errors import ModelError, UnsupportedError
from offchip.formats.table import format_of
from offchip.graph.builder import origin_of

X = np.random.default_rng(0).normal(size=(2, 4, 6)).astype(np.float32)
WEIGHT = np.arange(6 * 300, dtype=np.float32).reshape(6, 300)


@pytest.fixture
def saved(tmp_path):
    def save(graph, opset=18, functions="", **options):
        header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
        model = onnx.parser.parse_model(f"{header} main {graph} {functions}")
        if "MatMul(x, w)" in graph:
            model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
        onnx.save(model, path := tmp_path / "model.onnx", **options)
        return path

    return save


@pytest.fixture
def external(saved):
    graph = "(float[2,4,6] x) => (float[2,4,300] y) { y = MatMul(x, w) }"
    return saved(graph, save_as_external_data=True, location="weights.bin")


def agrees_with_onnxruntime(path, **inputs):
    expected = onnxruntime.InferenceSession(path).run(None, inputs)
    for actual, wanted in zip(offchip.load(path).predict(inputs).values(), expected, strict=True):
        assert actual.shape == wanted.shape
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Clip<min = -0.5>(x)"),
        (7, "y = Pad<pads = [0, 1, 0, 0, 0, 2], value = 3.0>(x)"),
        (7, "a = Unsqueeze<axes = [0]>(x) y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(a)"),
        (9, "y = Slice<starts = [1], ends = [5], axes = [2]>(x)"),
        (9, "y, i = TopK<k = 2>(x)"),
        (10, "s = Constant<value = float[3] {1, 0.5, 0.7}>() y = Resize(x, s)"),
        (10, 's = Constant<value = float[3] {1, 2, 1.5}>() y = Resize<mode = "linear">(x, s)'),
        (11, "y = Softmax<axis = 1>(x)"),
        (11, "y = LogSoftmax(x)"),
        (11, "a, y = Split<axis = 2, split = [1, 5]>(x)"),
        (11, "a = ReduceSum<axes = [1]>(x) y = Squeeze<axes = [1]>(a)"),
        (13, "a, y = Split<axis = 1>(x)"),
        (13, "y = ReduceMean<axes = [0, 2], keepdims = 0>(x)"),
        (13, "y, mask = Dropout(x)"),
        (14, "a = Cast<to = 2>(x) b = Add(a, a) c = Mul(b, b) y = Cast<to = 1>(c)"),
        (
            18,
            "p = Constant<value_ints = [1, 2]>() a = Constant<value_ints = [-2]>()"
            " t = Transpose(x) y = Pad(t, p, , a)",
        ),
        (
            21,
            "s = Constant<value = float[4] {1,2,3,4}>()"
            " y = GroupNormalization<num_groups = 2>(x, s, s)",
        ),
        (23, "s = Constant<value = float[6] {1,2,3,4,5,6}>() y = RMSNormalization(x, s)"),
    ],
)
def test_older_and_newer_opsets_keep_their_meaning(saved, opset, body):
    path = saved(f"(float[2,4,6] x) => (float[] y) {{ {body} }}", opset)
    agrees_with_onnxruntime(path, x=np.abs(X) * 9 if "Cast" in body else X)


def test_branches_loops_and_scans(saved):
    path = saved("""(float[N,6] x, int64 turns, bool flag) => (float[] a, float[] grown, float[] each, float[] sums) {
        a = If(flag) <
            then_branch = yes () => (float[] t) { t = Neg(x) },
            else_branch = no () => (float[] e) { e = Concat<axis = 0>(x, x) }>
        grown, each = Loop(turns, , a) <body = turn (int64 i, bool go, float[M,6] v) => (bool on, float[] w, float[] top) {
            on = Identity(go)
            w = Concat<axis = 0>(v, x)
            top = ReduceSum<keepdims = 0>(w)
        }>
        zero = Constant<value = float[6] {0,0,0,0,0,0}>()
        last, sums = Scan<num_scan_inputs = 1, body = step (float[6] total, float[6] row) => (float[6] next, float[6] seen) {
            next = Add(total, row)
            seen = Identity(next)
        }>(zero, grown)
    }""")  # noqa: E501
    for flag in True, False:
        agrees_with_onnxruntime(path, x=X[0], turns=np.array(3), flag=np.array(flag))


def test_functions_take_attributes_and_may_not_recurse(saved):
    function = '<domain: "local", opset_import: ["": 18, "local": 1]> F<slope>(a) => (b) {{ {} }}'
    graph = "(float[2,4,6] x) => (float[] y) { y = local.F<slope = 0.25>(x) }"
    body = "b = LeakyRelu<alpha: float = @slope>(a)"
    agrees_with_onnxruntime(saved(graph, functions=function.format(body)), x=X)
    with pytest.raises(ModelError, match="nest without end"):
        offchip.load(saved(graph, functions=function.format("b = local.F(a)")))


@pytest.mark.parametrize(
    ("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_narrow_floats_follow_the_three_precisions(saved, name, dtype):
    path = saved(f"({name}[3] x) => ({name}[3] y) {{ a = Mul(x, x) y = Div(a, x) }}")
    x = np.array([300, 1.001, 0.3], np.float32)
    with np.errstate(over="ignore"):
        declared = (x.astype(dtype) * x.astype(dtype) / x.astype(dtype)).astype(np.float32)
    for precision, expected in ("declared", declared), ("float32", x * x / x), ("fast", x * x / x):
        model = offchip.load(path, precision=precision)
        assert model.inputs["x"].dtype == dtype
        np.testing.assert_array_equal(model.predict({"x": x})["y"], expected)


def test_dequantised_weights_do_not_quantise_the_activations(saved):
    codes = np.arange(-48, 48).reshape(6, 16)
    path = saved(f"""(float[2,4,6] x) => (float[] y) {{
        q = Constant<value = int8[6,16] {{{",".join(map(str, codes.ravel()))}}}>()
        s = Constant<value = float {{0.5}}>()
        d = DequantizeLinear(q, s)
        y = MatMul(x, d)
    }}""")
    np.testing.assert_allclose(offchip.load(path).predict({"x": X})["y"], X @ codes / 2, atol=1e-4)


def test_a_graph_has_shapes_and_origins_and_has_read_no_weights(external):
    graph = format_of(external).open().lower("fast").graph
    (external.parent / "weights.bin").write_bytes((WEIGHT + 1).tobytes())
    assert (origin_of(graph[0]), graph[0].outputs[0].dims) == (("MatMul", "y", None), (2, 4, 300))
    np.testing.assert_array_equal(graph[0].inputs[1].weight.numpy(), WEIGHT + 1)


def test_the_cache_follows_external_data(external):
    for weight in WEIGHT, WEIGHT * 2:
        (external.parent / "weights.bin").write_bytes(weight.tobytes())
        actual = offchip.load(external).predict({"x": X})["y"]
        np.testing.assert_allclose(actual, X @ weight, atol=1e-2)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../weights.bin", "not a file in the model's folder"),
        ("location", "{folder}/weights.bin", "not a file in the model's folder"),
        ("location", "..\\weights.bin", "not a file in the model's folder"),
        ("location", "other.bin", "other.bin is missing"),
        ("offset", "8", "ends at byte 7,208"),
        ("offset", "-8", "not a number of bytes"),
    ],
)
def test_external_data_is_untrusted(external, key, value, message):
    model = onnx.load(external, load_external_data=False)
    (entry,) = (e for e in model.graph.initializer[0].external_data if e.key == key)
    entry.value = value.format(folder=external.parent)
    external.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=message):
        offchip.load(external)


def test_missing_external_data_is_inspected_and_may_be_stood_in_for(external, cli):  # noqa: F811
    (external.parent / "weights.bin").unlink()
    facts = cli.json("inspect", external)
    assert (facts["format"], facts["missing_files"]) == ("ONNX", ["weights.bin"])
    assert facts["flops"]["total"] == 2 * 8 * 6 * 300
    assert "random" in offchip.load(external, random_weights=True)._loaded.notes[0]


@pytest.mark.parametrize(
    ("graph", "opset", "error", "message"),
    [
        (
            "(float[2] x) => (float[2] y) { y = local.Odd(x) }",
            18,
            UnsupportedError,
            r"local.Odd \(1\)",
        ),
        ("(float[2] x) => (float[2] y) { y = Neg(x) }", 6, UnsupportedError, "opset 6"),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", 18, UnsupportedError, "strings"),
        ("(float[2] x) => (float[2] y) { y = Neg(z) }", 18, ModelError, "Neg 'y': nothing .* 'z'"),
        ("(float[2] x) => (float[2] y) { z = Neg(x) }", 18, ModelError, "no node gives the output"),
        ("(float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }", 18, ModelError, "Add 'y'"),
        ("(float[2] x) => (float[2] y) { y = Neg<odd = 1>(x) }", 18, ModelError, "attribute 'odd'"),
    ],
)
def test_faults_are_named(saved, graph, opset, error, message):
    with pytest.raises(error, match=rf"model\.onnx.*{message}"):
        offchip.load(saved(graph, opset))


def test_damaged_files_never_end_in_a_traceback(saved):
    path = saved("(float[2,4,6] x) => (float[] y) { a, b = Split<axis = 1>(x) y = Mul(a, b) }", 13)
    data, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for position in range(len(data)):
        path.write_bytes(data[:position] + rng.bytes(1) + data[position + 1 :])
        try:
            format_of(path).open().lower("declared")
        except offchip.OffchipError:
            refused += 1
    assert refused > len(data) / 2


def test_an_exported_classifier_loads_with_its_labels(tmp_path):
    import converted

    original = offchip.load(converted.saved(converted.colour_classifier(), tmp_path))
    original.export_onnx(path := tmp_path / "exported.onnx")
    green = np.zeros((1, 3, 2, 4), np.float32) + np.array([0, 255, 0])[:, None, None]
    assert offchip.load(path).predict({"image": green})["colour"] == converted.LABELS[1]
    assert (
        offchip.load(tmp_path)._loaded.files.path.suffix == ".mlpackage"
    )  # an export is not a second model
