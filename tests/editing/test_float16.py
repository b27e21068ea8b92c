"""Narrowing to fp16, and widening to float32. The expected values are NumPy's."""

import converted
import coremltools.optimize.coreml as cto
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from mil import program
from packages import ops_of, predict, spec_of, types_of, weight_bytes

ROW = "tensor<fp32, [1, 4]>"
X = np.array([[0.5, -1, 2, 0.25]], np.float32)


@pytest.fixture
def narrow(convert):
    def narrowed(inputs, *lines):
        return convert(program(inputs, "\n".join(lines)), precision="float16")

    return narrowed


def test_weights_halve_and_the_interface_stays(convert, tmp_path):
    weight = np.random.default_rng(0).normal(size=(128, 128)).astype(np.float32)
    model = converted.convert(lambda x: mb.linear(x=x, weight=weight, name="y"), (1, 128))
    source = converted.saved(model, tmp_path)
    done = convert(source, precision="float16")
    assert [op.op_type for op in ops_of(done.path)] == ["cast", "linear", "cast"]
    np.testing.assert_array_equal(ops_of(done.path)[1].weight.val, weight.astype(np.float16))
    assert weight_bytes(done.path) < 0.51 * weight_bytes(source)
    assert spec_of(done.path).description == spec_of(source).description


def test_a_mask_stays_finite(narrow):
    done = narrow(
        f"{ROW} x, {ROW} mask",
        f"{ROW} hidden = sub(x = fp32(1), y = mask);",
        f"{ROW} bias = mul(x = hidden, y = fp32(-3.4e38));",
        f"{ROW} scores = add(x = x, y = bias);",
        f"{ROW} y = softmax(x = scores);",
    )
    assert types_of(done.path, "mul") == ["fp16"]
    assert done.notes == ["1 huge constant of a mask became ±10,000."]
    mask = np.array([[1, 1, 0, 1]], np.float32)
    expected = np.exp(X) * mask / (np.exp(X) * mask).sum()
    np.testing.assert_allclose(predict(done.path, {"x": X, "mask": mask})["y"], expected, 2e-3)


def test_an_epsilon_does_not_become_zero(narrow):
    done = narrow(
        f"{ROW} x",
        f"{ROW} size = abs(x = x);",
        f"{ROW} safe = add(x = size, y = fp32(1e-12));",
        f"{ROW} y = real_div(x = x, y = safe);",
    )
    assert types_of(done.path, "real_div") == ["fp16"]
    assert predict(done.path, {"x": [[0, 2, -2, 0]]})["y"].tolist() == [[0, 1, -1, 0]]


@pytest.mark.parametrize("factor", [1e6, 1e-9])
def test_a_factor_that_fp16_cannot_hold_stays_float32(factor, narrow):
    done = narrow(
        f"{ROW} x",
        f"{ROW} bent = tanh(x = x);",
        f"{ROW} y = mul(x = bent, y = fp32({factor}));",
    )
    assert types_of(done.path, "tanh") + types_of(done.path, "mul") == ["fp16", "fp32"]
    np.testing.assert_allclose(predict(done.path, {"x": X})["y"], np.tanh(X) * factor, 1e-3)


def test_a_bound_that_is_no_limit_does_not_keep_float32(narrow):
    done = narrow(f"{ROW} x", f"{ROW} y = clip(x = x, alpha = fp32(0), beta = fp32(3e38));")
    (clip,) = ops_of(done.path, "clip")
    assert clip.beta.val == np.float16(65504)


def test_positions_keep_every_digit(narrow):
    done = narrow(
        f"{ROW} x, tensor<int32, [1, 4]> positions",
        f'{ROW} places = cast(x = positions, dtype = string("fp32"));',
        f"{ROW} angles = mul(x = places, y = fp32(0.5));",
        f"{ROW} waves = sin(x = angles);",
        f"{ROW} y = mul(x = x, y = waves);",
    )
    assert types_of(done.path, "mul") == ["fp32", "fp16"]
    positions = np.array([[2049, 4099, 30001, 99999]], np.int32)
    found = predict(done.path, {"x": X, "positions": positions})["y"]
    np.testing.assert_allclose(found, X * np.sin(positions * 0.5), atol=3e-3)


def test_branches_and_loops_narrow_inside(convert, tmp_path):
    def halve_twice_then_choose(x):
        _, y = mb.while_loop(
            _cond=lambda n, _: mb.less(x=n, y=2),
            _body=lambda n, y: (mb.add(x=n, y=1), mb.mul(x=y, y=0.5)),
            loop_vars=(0, x),
        )
        is_high = mb.greater(x=mb.reduce_sum(x=y), y=0.0)
        chosen = mb.cond(pred=is_high, _true_fn=lambda: mb.exp(x=y), _false_fn=lambda: mb.abs(x=y))
        return mb.identity(x=chosen, name="y")

    source = converted.saved(converted.convert(halve_twice_then_choose, (1, 4)), tmp_path)
    done = convert(source, precision="float16")
    (cond,) = ops_of(done.path, "cond")
    (exp,) = (op for op in cond.blocks[0].operations if op.op_type == "exp")
    assert exp.outputs[0].dtype == types.fp16
    np.testing.assert_allclose(predict(done.path, {"x": X})["y"], np.exp(X / 4), 2e-3)


def test_an_overflow_on_the_samples_is_not_written_as_it_is(convert):
    text = program(f"{ROW} x", f"{ROW} y = square(x = x);")
    done = convert(text, precision="float16", samples={"x": X * 1000})
    np.testing.assert_allclose(predict(done.path, {"x": X * 1000})["y"], (X * 1000) ** 2, 2e-3)


def test_widening_leaves_no_fp16(convert, tmp_path):
    source = converted.saved(converted.linear(fp16=True), tmp_path)
    done = convert(source, precision="float32")
    assert types_of(done.path, "linear") == ["fp32"]
    x = np.full((1, 16), 1e5, np.float32)
    expected = x @ converted.WEIGHT.astype(np.float16).T.astype(np.float32)
    np.testing.assert_allclose(predict(done.path, {"x": x})["y"], expected, 1e-4)


@pytest.mark.parametrize(("fp16", "precision"), [(False, "float16"), (True, "float32")])
def test_codes_are_kept_in_either_direction(fp16, precision, convert, tmp_path):
    config = cto.OptimizationConfig(cto.OpLinearQuantizerConfig(weight_threshold=1))
    source = converted.saved(
        cto.linear_quantize_weights(converted.linear(fp16=fp16), config), tmp_path
    )
    path = convert(source, precision=precision).path
    old, new = (ops_of(p, "linear")[0].weight.op for p in (source, path))
    np.testing.assert_array_equal(new.data.val, old.data.val)
    assert new.scale.val.dtype == precision
