"""Each repair, on a model that is wrong without it. The right values are NumPy's."""

import converted
import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from packages import ops_of, predict, spec_of, types_of
from repairs import accuracy, codes, normal

import offchip

ROW = "tensor<fp16, [2, 4]>"
UP, DOWN = normal(32, 16, seed=1), normal(16, 32, seed=2)


def mean(x, **options):
    return mb.reduce_mean(x=x, axes=[-1], **{"keep_dims": True} | options)


def rms_norm(x):
    return mb.mul(x=x, y=mb.rsqrt(x=mb.add(x=mean(mb.pow(x=x, y=2.0)), y=1e-6)))


def spelled_layer_norm(x):
    deviation = mb.sub(x=x, y=mean(x))
    return mb.real_div(x=deviation, y=mb.sqrt(x=mb.add(x=mean(mb.square(x=deviation)), y=1e-5)))


def total(x):
    return mb.reduce_sum(x=x, axes=[-1], keep_dims=True)


def np_rms_norm(x):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6)


def np_layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def np_log_sum_exp(x):
    return np.logaddexp.reduce(x, -1, keepdims=True)


EXPRESSIONS = {
    "rms": ("norm", 1024, rms_norm, np_rms_norm),
    "layer": ("norm", 1024, spelled_layer_norm, np_layer_norm),
    "length": (
        "norm",
        512,
        lambda x: mb.sqrt(x=mb.reduce_sum(x=mb.mul(x=x, y=x), axes=[0])),
        lambda x: np.linalg.norm(x, axis=0),
    ),
    "tiny": (
        "norm",
        2**-13,
        lambda x: mb.real_div(x=x, y=mb.sqrt(x=mean(mb.square(x=x)))),
        lambda x: x / np.sqrt(np.mean(x * x, -1, keepdims=True)),
    ),
    "softplus": (
        "softplus",
        16,
        lambda x: mb.log(x=mb.add(x=1.0, y=mb.exp(x=x))),
        lambda x: np.logaddexp(0, x),
    ),
    "log-sigmoid": (
        "softplus",
        16,
        lambda x: mb.log(x=mb.sigmoid(x=x)),
        lambda x: -np.logaddexp(0, -x),
    ),
    "log-sum-exp": ("log-sum-exp", 16, lambda x: mb.log(x=total(mb.exp(x=x))), np_log_sum_exp),
    "log-softmax": (
        "log-softmax",
        64,
        lambda x: mb.log(x=mb.softmax(x=x)),
        lambda x: x - np_log_sum_exp(x),
    ),
    "softmax": (
        "softmax",
        8,
        lambda x: mb.real_div(x=(powers := mb.exp(x=x)), y=total(powers)),
        lambda x: np.exp(x - np_log_sum_exp(x)),
    ),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_exact_rewrite(package, fix, name):
    code, scale, function, right = EXPRESSIONS[name]
    source = package(function, (8, 16))
    x, other = normal(8, 16, scale=scale), normal(8, 16, scale=2 * scale, seed=1)
    assert accuracy(source, right(x.astype(float)), x=x) < 30
    done = fix(source, x=x)
    assert codes(done) == [code]
    assert accuracy(done.path, right(other.astype(float)), x=other) > 55
    assert fix(done.path).changes == []


def test_a_norm_keeps_its_epsilon_and_takes_zeros(package, fix):
    done = fix(package(rms_norm, (3, 16)))
    x = normal(3, 16) * np.float32([[0], [2**-10], [2**12]])
    np.testing.assert_allclose(predict(done.path, {"x": x}).popitem()[1], np_rms_norm(x), 0.01)


def test_the_op_for_log_sum_exp(text, fix):
    op = "reduce_log_sum_exp(x = x, axes = tensor<int32, [1]>([1]), keep_dims = bool(false))"
    source, x = text(f"{ROW} x", f"tensor<fp16, [2]> y = {op}"), normal(2, 4, scale=32)
    done = fix(source, x=x)
    assert codes(done) == ["log-sum-exp"]
    assert accuracy(done.path, np_log_sum_exp(x)[:, 0], x=x) > 60
    assert fix(source, x=x / 32).changes == []


@pytest.mark.parametrize(
    ("norm", "right"),
    [
        (rms_norm, np_rms_norm),
        (spelled_layer_norm, np_layer_norm),
        (lambda x: mb.layer_norm(x=x, axes=[-1]), np_layer_norm),
    ],
    ids=["rms", "spelled", "op"],
)
def test_a_residual_stream_is_rescaled(package, fix, norm, right):
    bias = normal(16, scale=2**12)

    def network(x):
        for _ in range(2):
            hidden = mb.relu(x=mb.linear(x=norm(x), weight=UP * 64))
            x = mb.add(x=x, y=mb.linear(x=hidden, weight=DOWN * 128, bias=bias))
        return norm(x)

    def expected(x):
        for _ in range(2):
            x = x + np.maximum(right(x) @ UP.T * 64, 0) @ DOWN.T * 128 + bias
        return right(x)

    done = fix(package(network, (8, 16)), x=normal(8, 16))
    assert done.before.outputs[0].non_finite
    assert codes(done) == ["norm", "rescaling"]
    other = normal(8, 16, seed=5)
    assert accuracy(done.path, expected(other.astype(float)), x=other) > 50


def test_rescaling_reaches_float32_edges(package, fix):
    x = normal(8, 16, scale=2**17)
    done = fix(package(lambda x: mb.linear(x=mb.relu(x=x), weight=UP), (8, 16)), x=x)
    assert codes(done) == ["rescaling"]
    assert accuracy(done.path, np.maximum(x, 0) @ UP.T, x=x) > 60


def test_an_output_without_headroom_is_widened(text, fix):
    x = np.float32([[300, -200, 10, 1]] * 2)
    done = fix(text(f"{ROW} x", f"{ROW} y = mul(x = x, y = x)"), x=x / 2)
    assert codes(done) == ["output-type", "rescaling"]
    assert offchip.load(done.path, cache=False).outputs["y"].dtype == np.float32
    assert accuracy(done.path, x * x, x=x) > 60


def test_float32_is_the_last_resort(package, fix):
    def network(x):
        phase = mb.mul(x=mb.add(x=mb.linear(x=x, weight=np.eye(16, dtype="f")), y=3000.0), y=2.0)
        return mb.tanh(x=mb.sin(x=phase))

    done = fix(package(network, (8, 16)), x=normal(8, 16))
    assert codes(done) == ["float32"]
    assert [types_of(done.path, kind) for kind in ("linear", "sin", "tanh")] == [
        ["fp16"],
        ["fp32"],
        ["fp16"],
    ]
    assert (
        done.after.neural_engine["M4"].hand_overs == done.before.neural_engine["M4"].hand_overs + 2
    )
    other = normal(8, 16, seed=1)
    assert accuracy(done.path, np.tanh(np.sin((other + 3000.0) * 2)), x=other) > 40


def test_a_mask_that_only_a_wholly_masked_row_spoils(text, fix):
    source = text(
        f"{ROW} x",
        "tensor<bool, [2, 4]> hidden = less(x = x, y = fp16(0))",
        f"{ROW} scores = select(cond = hidden, a = fp16(-inf), b = x)",
        f"{ROW} y = softmax(x = scores, axis = int32(-1))",
    )
    x = np.float32([[1, 1, -1, -1], [-1, -1, -1, -1]])
    assert fix(source).changes == fix(source, x=x[[0, 0]]).changes == []
    done = fix(source, x=x)
    assert predict(done.path, {"x": x})["y"].tolist() == [[0.5, 0.5, 0, 0], [0.25] * 4]


@pytest.mark.parametrize("mask", [-3e4, -np.inf])
def test_a_mask_needs_no_headroom(text, fix, mask):
    source = text(
        f"{ROW} x, {ROW} mask",
        f"{ROW} scores = add(x = x, y = mask)",
        f"{ROW} y = softmax(x = scores, axis = int32(-1))",
    )
    done = fix(source, x=normal(2, 4), mask=np.float32([[0, 0, 0, mask]] * 2))
    assert (done.changes, done.notes) == ([], [])


def test_an_epsilon_of_zero_and_a_missing_argument(text, fix):
    done = fix(
        text(
            f"{ROW} x",
            f"{ROW} normed = layer_norm(x = x, axes = tensor<int32, [1]>([1]), epsilon = fp16(0))",
            f"{ROW} y = softmax(x = normed)",
        )
    )
    assert codes(done) == ["argument", "epsilon"]
    assert (predict(done.path, {"x": np.ones((2, 4))})["y"] == 0.25).all()


def test_a_count_times_a_rounded_constant(package, fix):
    def third(n):
        return mb.cast(x=mb.mul(x=mb.cast(x=n, dtype="fp32"), y=1 / 3), dtype="int32")

    n = np.arange(-30, 30, dtype=np.int32)
    source = package(third, mb.TensorSpec((60,), types.int32))
    assert (predict(source, {"n": n}, "float32").popitem()[1] != np.trunc(n / 3)).any()
    done = fix(source)
    for precision in ("float32", "declared"):
        assert (predict(done.path, {"n": n}, precision).popitem()[1] == np.trunc(n / 3)).all()
    assert fix(done.path).changes == []


def test_indices_from_a_long_axis(package, fix):
    x = np.zeros((1, 151936), np.float32)
    x[0, [140001, 7, 5]] = 9, 8, 7
    source = package(lambda x: mb.topk(x=x, k=3)[1], x.shape)
    assert predict(source, {"x": x}).popitem()[1].tolist() == [[8929, 7, 5]]
    done = fix(source)
    assert codes(done) == ["index-type"]
    assert predict(done.path, {"x": x}).popitem()[1].tolist() == [[140001, 7, 5]]


def test_indices_into_a_long_table(text, fix):
    source = text(
        "tensor<int32, [2]> ids, tensor<fp16, [50257]> table",
        'tensor<int16, [2]> short = cast(x = ids, dtype = string("int16"))',
        "tensor<fp16, [2]> y = gather(x = table, indices = short)",
    )
    table = normal(50257)
    y = predict(fix(source).path, {"ids": [3, 50256], "table": table})["y"]
    assert y.tolist() == table[[3, 50256]].tolist()


def test_a_model_with_a_state(package, fix):
    def step(x, memory):
        more = mb.add(x=mb.read_state(input=memory), y=x)
        now = mb.coreml_update_state(state=memory, value=more)
        return mb.real_div(x=now, y=mb.sqrt(x=mean(mb.square(x=now))))

    specs = mb.TensorSpec((1, 4), types.fp16), mb.StateTensorSpec((1, 4), types.fp16)
    x = np.float32([[100, 50, -100, 25]])  # only the second step comes near the limit
    model = offchip.load(fix(package(step, *specs), x=x).path, precision="declared", cache=False)
    state = model.make_state()
    for _ in range(5):
        (y,) = model.predict({"x": x}, state).values()
    np.testing.assert_allclose(y, np_rms_norm(x), 0.01)


def test_within_a_branch_and_in_every_function(package, fix, tmp_path):
    def branching(x, flag):
        chosen = mb.cast(x=mb.squeeze(x=flag), dtype="bool")
        return mb.cond(pred=chosen, _true_fn=lambda: rms_norm(x), _false_fn=lambda: mb.abs(x=x))

    descriptor = ct.utils.MultiFunctionDescriptor()
    descriptor.add_function(str(package(branching, (2, 16), (1,))), "main", "branching")
    descriptor.add_function(str(package(rms_norm, (4, 16))), "main", "plain")
    descriptor.default_function_name = "branching"
    ct.utils.save_multifunction(descriptor, str(source := tmp_path / "both.mlpackage"))
    x = normal(4, 16, scale=1024)
    done = fix(source, x=x)
    for name, inputs in {"plain": {"x": x}, "branching": {"x": x[:2], "flag": [1]}}.items():
        (y,) = predict(done.path, inputs, function=name).values()
        np.testing.assert_allclose(y, np_rms_norm(inputs["x"]), 0.01, 1e-3)


@pytest.mark.parametrize("suffix", [".mlpackage", ".onnx"])
def test_samples_drive_the_same_repairs_in_convert(tmp_path, suffix):
    def network(x):
        return rms_norm(mb.linear(x=x, weight=UP * 2**14))

    source = converted.saved(converted.convert(network, (8, 16)), tmp_path)
    source = offchip.convert(source, tmp_path / f"source{suffix}").path
    x, other = normal(8, 16), normal(8, 16, seed=1)
    done = offchip.convert(
        source, tmp_path / "new.mlpackage", precision="float16", samples={"x": x}
    )
    assert {op.outputs[0].dtype for op in ops_of(done.path)[:-1]} == {types.fp16}
    assert accuracy(done.path, np_rms_norm(other.astype(float) @ UP.T * 2**14), x=other) > 55


def test_an_infinity_that_is_meant_as_a_result_stays(text, fix):
    source = text(
        f"{ROW} x",
        "tensor<bool, [2, 4]> hidden = less(x = x, y = fp16(0))",
        f"{ROW} y = select(cond = hidden, a = fp16(-inf), b = x)",
    )
    done = fix(source, x=normal(2, 4))
    assert (done.changes, done.verified) == ([], True)


def test_the_log_of_a_masked_softmax(package, fix):
    def network(x):
        masked = mb.select(cond=mb.less(x=x, y=0.0), a=-np.inf, b=x)
        return mb.log(x=mb.softmax(x=masked))

    x = np.float32([[1, -1, 30, 2]])
    (y,) = predict(fix(package(network, x.shape), x=x).path, {"x": x}).values()
    np.testing.assert_allclose(y, [[-29, -1e4, 0, -28]], 0.01, 1e-3)


def test_each_network_of_a_pipeline(package, fix, tmp_path):
    stages = [
        package(lambda x: mb.mul(x=x, y=1000.0, name="large"), (4, 16)),
        package(lambda large: rms_norm(mb.mul(x=large, y=2.0)), (4, 16)),
    ]
    models = [ct.models.MLModel(str(path), skip_model_load=True) for path in stages]
    source, x = (
        converted.saved(ct.utils.make_pipeline(*models), tmp_path, "pipeline"),
        normal(4, 16),
    )
    assert fix(source, x=x / 1000).changes == []
    done = fix(source, x=x)
    assert codes(done) == ["norm"]
    assert len(spec_of(done.path).pipeline.models) == 2
    assert accuracy(done.path, np_rms_norm(x), x=x) > 55
