"""Models written after public bug reports, and the right result of each."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import offchip

PRECISIONS = ["fast", "float32", "declared"]


@pytest.fixture
def case(cases):
    def load(name, precision="fast"):
        model = offchip.load(cases / f"{name}.mlpackage", precision=precision)
        return model, dict(np.load(cases / f"{name}.npz"))

    return load


def only(outputs):
    (value,) = outputs.values()
    return value


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_mask_that_became_infinite_gives_nan(case, precision):
    model, inputs = case("mask-overflow", precision)
    assert np.isnan(only(model.predict(inputs))).all()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_square_overflows_only_as_declared(case, precision):
    model, inputs = case("square-overflow", precision)
    x = only(inputs).astype(float)
    expected = 0 * x if precision == "declared" else x / np.sqrt((x * x).mean(-1, keepdims=True))
    assert_allclose(only(model.predict(inputs)), expected, rtol=1e-3)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_inverse_adds_its_epsilon(case, precision):
    model, inputs = case("inverse-epsilon", precision)
    assert_allclose(only(model.predict(inputs)).ravel()[:2], [5000, 909.0909], rtol=1e-6)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_softplus_of_large_values_is_about_them(case, precision):
    model, inputs = case("softplus-large", precision)
    assert_allclose(only(model.predict(inputs)), only(inputs), rtol=1e-3)


def test_enumerated_shapes_go_in_pairs(case):
    model, _ = case("enumerated-pairs")
    a, b = model.inputs.values()

    def predict(first, second):
        return model.predict(
            {"a": np.ones(a.enumerated[first]), "b": np.ones(b.enumerated[second])}
        )

    assert predict(0, 0).keys() == predict(1, 1).keys() == model.outputs.keys()
    with pytest.raises(
        offchip.InputError, match=r"32\] with .*256\].*16\] with .*256\].*32\] .*512\]"
    ):
        predict(1, 0)


@pytest.mark.parametrize("length", [4, 5, 64])
def test_a_tensor_may_be_empty_at_the_shortest_length(case, length):
    model, _ = case("empty-at-minimum")
    x = np.arange(length, dtype=np.float32)[None]
    assert_array_equal(only(model.predict({"x": x})), x[:, 4:] * 2, strict=True)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_division_of_negative_integers(case, precision):
    model, inputs = case("negative-division", precision)
    remainder, quotient = model.predict(inputs).values()
    assert (remainder.tolist(), quotient.tolist()) == ([-1, 1], [-4, -4])
