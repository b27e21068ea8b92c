"""Forms that the standard leaves open, or that only ONNX Runtime allows. NumPy is the oracle."""

import itertools

import numpy as np
import onnxruntime
import pytest

import offchip

SIGNAL = np.random.default_rng(0).normal(size=(2, 24)).astype(np.float32)


@pytest.mark.parametrize("declared", ["2,24", "B,N", "", "2,24,1"])
@pytest.mark.parametrize(("attribute", "bins"), [("", 5), ("<onesided = 0>", 8)])
def test_a_real_signal_may_lack_its_last_axis(written, declared, attribute, bins):
    path = written(f"""(float[{declared}] x) => (float[] y, int64[4] shape)
        <int64 step = {{4}}, int64 size = {{8}}>
        {{ y = STFT{attribute}(x, step, "", size) shape = Shape(y) }}""")
    frames = np.lib.stride_tricks.sliding_window_view(SIGNAL, 8, 1)[:, ::4]
    expected = np.fft.fft(frames)[..., :bins]
    x = SIGNAL[..., None] if declared.endswith(",1") else SIGNAL
    y, shape = offchip.load(path).predict({"x": x}).values()
    assert shape.tolist() == [2, 5, bins, 2]
    np.testing.assert_allclose(y, np.stack([expected.real, expected.imag], -1), atol=1e-5)


@pytest.mark.parametrize(
    ("opset", "body", "expected"),
    [
        (13, 'y, "" = Split<axis = 1>(x)', SIGNAL[:, :12]),
        (13, '"", y, "" = Split<axis = 1>(x)', SIGNAL[:, 8:16]),
        (11, 'y, "" = Split<axis = 1, split = [3, 21]>(x)', SIGNAL[:, :3]),
        (18, 'y, "", "" = Split<axis = 1, num_outputs = 3>(x)', SIGNAL[:, :8]),
        (9, 'y, "" = TopK<k = 2>(x)', -np.sort(-SIGNAL)[:, :2]),
        (13, 'y, "" = Dropout(x)', SIGNAL),
        (13, 'y, "", "", "" = Unique(x)', np.unique(SIGNAL)),
        (13, '"" = Neg(x) y = Abs(x)', np.abs(SIGNAL)),
        (
            13,
            """yes = Constant<value = bool {1}>() y, "" = If(yes) <
                then_branch = a () => (float[] p, float[] q) { p = Neg(x) q = Abs(x) },
                else_branch = b () => (float[] r, float[] s) { r = Abs(x) s = Neg(x) }>""",
            -SIGNAL,
        ),
    ],
)
def test_a_result_may_have_no_name(written, opset, body, expected):
    path = written(f"(float[2,24] x) => (float[] y) {{ {body} }}", opset)
    np.testing.assert_array_equal(offchip.load(path).predict({"x": SIGNAL})["y"], expected)


def on_each_engine(path, inputs):
    for engine in "onnxruntime", "fused":
        model = offchip.load(path, engine=engine, cache=False)
        yield list(model.predict(inputs).values())
    model.export_onnx(exported := path.with_name("exported.onnx"))
    yield onnxruntime.InferenceSession(exported).run(None, inputs)


@pytest.mark.parametrize("source", ["fixed", "flexible", "constant"])
def test_a_backward_slice_is_as_the_standard_says(written, source):
    ends = 2**31 - 1, 2**63 - 1, 1, -(2**63)
    cases = list(itertools.product((-1, 3, 2**63 - 1), ends, (-1, -2, 2)))
    outputs = ", ".join(f"float[?] y{i}, int64[1] n{i}" for i in range(len(cases)))
    nodes = "\n".join(
        f"s{i} = Constant<value_ints = [{start}]>() e{i} = Constant<value_ints = [{end}]>()"
        f" t{i} = Constant<value_ints = [{step}]>()"
        f" y{i} = Slice({source}, s{i}, e{i}, axes, t{i}) n{i} = Shape(y{i})"
        for i, (start, end, step) in enumerate(cases)
    )
    path = written(f"""(float[5] fixed, float[N] flexible) => ({outputs})
        <float[5] constant = {{0, 1, 2, 3, 4}}, int64[1] axes = {{0}}> {{ {nodes} }}""")
    x = np.arange(5, dtype=np.float32)
    pieces = [x[start:end:step] for start, end, step in cases]
    expected = [values for y in pieces for values in (y.tolist(), [y.size])]
    for results in on_each_engine(path, {"fixed": x, "flexible": x}):
        assert [y.tolist() for y in results] == expected


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_the_bounds_of_a_backward_slice_may_be_inputs(written, kind):
    path = written(f"""(float[] x, {kind}[2] starts, {kind}[2] ends, {kind}[2] steps)
        => (float[] y) {{ y = Slice(x, starts, ends, , steps) }}""")
    model, far = offchip.load(path), np.iinfo(kind).max
    for steps in [1, -1], [-1, 1], [2, 1]:
        y = model.predict({"x": SIGNAL, "starts": [1, 5], "ends": [far, far], "steps": steps})["y"]
        np.testing.assert_array_equal(
            y, SIGNAL[1 : far : steps[0], 5 : far : steps[1]], strict=True
        )
