"""What each kind of classic model computes. The expected values are from NumPy and SciPy."""

import math

import numpy as np
import pytest
from classic import specs
from classic.specs import (
    BY_INTEGER,
    BY_STRING,
    DOUBLE,
    INTEGER,
    INTEGERS,
    STRING,
    STRINGS,
    array,
    model,
    optional,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from offchip import InputError, UnsupportedError

NAN = math.nan


def probabilities(result):
    return list(result["p"].values())


@pytest.mark.parametrize("precision", ["fast", "float32", "declared"])
def test_every_precision_keeps_all_of_float64(loaded, precision):
    spec = specs.regressor({"a": DOUBLE, "b": INTEGER}, [1 + 2**-40, 1], 2**-45)
    y = loaded(spec, precision=precision).predict({"a": 1 + 2**-30, "b": 2**40 + 1})["y"]
    assert y == (1 + 2**-40) * (1 + 2**-30) + (2**40 + 1) + 2**-45
    assert type(y) is float


@pytest.mark.parametrize(
    ("link", "function"), [("Logit", special.expit), ("Probit", stats.norm.cdf)]
)
def test_a_link_is_exact_far_into_its_tail(loaded, link, function):
    linked = loaded(specs.regressor({"x": DOUBLE}, [1], postEvaluationTransform=link))
    for x in (-20, -6.5, -1, 0, 0.3, 4, 50):
        assert linked.predict({"x": x})["y"] == pytest.approx(function(x), rel=1e-12, abs=0)


def test_the_encodings_of_a_linear_classifier(loaded):
    weights, offset, x = np.array([[1, -2], [0.5, 3], [-1, 0]]), np.array([0.1, 0.2, 0.3]), [1, 0.5]
    scores, inputs = weights @ x + offset, {"x": array(2)}

    def result(rows, labels, **fields):
        spec = specs.linear_classifier(inputs, weights[:rows], offset[:rows], labels, **fields)
        return loaded(spec).predict({"x": x})

    two = result(1, ["no", "yes"])
    assert two["label"] == "yes"
    assert_allclose(probabilities(two), special.expit([-scores[0], scores[0]]))
    assert_allclose(probabilities(result(2, [4, 5, 6])), special.softmax([0, *scores[:2]]))
    rest = result(3, [30, 10, 20], classEncoding="OneVsRest")
    assert rest["label"] == 10
    assert_allclose(probabilities(rest), special.expit(scores) / special.expit(scores).sum())


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        ("scaler", {"shiftValue": [1, 2, 3], "scaleValue": [2]}, [8, -4, 6]),
        ("scaler", {"scaleValue": [1, 2, 3]}, [3, -8, 0]),
        ("normalizer", {"normType": "L1"}, [3 / 7, -4 / 7, 0]),
        ("normalizer", {"normType": "L2"}, [0.6, -0.8, 0]),
        ("imputer", {"imputedDoubleValue": 9, "replaceDoubleValue": 0}, [3, -4, 9]),
        (
            "imputer",
            {"imputedDoubleArray": {"vector": [7, 8, 9]}, "replaceDoubleValue": -4},
            [3, 8, 0],
        ),
        ("arrayFeatureExtractor", {"extractIndex": [2, 0, 0]}, [0, 3, 3]),
        ("identity", {}, [3, -4, 0]),
    ],
)
def test_vectors_to_vectors(loaded, kind, fields, expected):
    y = loaded(model(kind, {"x": array(3)}, {"y": array(3)}, **fields)).predict({"x": [3, -4, 0]})
    assert_allclose(y["y"], expected, rtol=1e-15)


def test_zeros_are_normalised_to_zeros(loaded):
    normalizer = loaded(model("normalizer", {"x": array(2)}, {"y": array(2)}, normType="LMax"))
    assert_array_equal(normalizer.predict({"x": [0, 0]})["y"], [0, 0])
    assert_array_equal(normalizer.predict({"x": [-1, 4]})["y"], [-0.25, 1])


def test_an_imputer_fills_what_is_absent(loaded):
    def imputer(feature, **fields):
        return loaded(model("imputer", {"x": optional(feature)}, {"y": feature}, **fields)).predict

    number = imputer(DOUBLE, imputedDoubleValue=1.5)
    assert [number(x)["y"] for x in ({}, {"x": NAN}, {"x": 0})] == [1.5, 1.5, 0]
    integer = imputer(INTEGER, imputedInt64Value=7)
    assert [integer(x)["y"] for x in ({}, {"x": 0})] == [7, 0]
    text = imputer(STRING, imputedStringValue="none", replaceStringValue="?")
    assert [text(x)["y"] for x in ({}, {"x": "?"}, {"x": "new"})] == ["none", "none", "new"]
    keyed = imputer(BY_STRING, imputedStringDictionary={"map": {"a": 2, "b": 3}})
    assert keyed({"x": {"a": NAN, "b": 1, "c": 4}})["y"] == {"a": 2, "b": 1, "c": 4}


def test_categories(loaded):
    lenient = loaded(specs.one_hot("x", ["a", "b"]))
    assert [lenient.predict({"x": x})["x_hot"].tolist() for x in "bz"] == [[0, 1], [0, 0]]
    assert loaded(specs.one_hot("x", [9, 4])).predict({"x": 4})["x_hot"].tolist() == [0, 1]
    with pytest.raises(InputError, match=r"'Olso', which the model does not know\. Did you"):
        loaded(specs.houses(strict=True)).predict({"area": 1, "rooms": 1, "city": "Olso"})
    with pytest.raises(InputError, match="holds 5, which the model does not know"):
        loaded(specs.one_hot("x", [9, 4], strict=True)).predict({"x": 5})
    with pytest.raises(InputError, match="must be a string, but it holds 3"):
        lenient.predict({"x": 3})


@pytest.mark.parametrize(
    ("spec", "x", "y"),
    [
        (specs.mapping(STRING, INTEGER, {"a": 5, "b": -2}), "b", -2),
        (specs.mapping(STRING, INTEGER, {"a": 5}, int64Value=0), "z", 0),
        (specs.mapping(INTEGER, STRING, {1: "one", 2: "two"}, strValue="many"), 3, "many"),
        (specs.mapping(STRINGS, INTEGERS, {"a": 5}, int64Value=1), ["a", "z", "a"], [5, 1, 5]),
        (specs.mapping(INTEGERS, STRINGS, {1: "one", 2: "two"}), [2, 1], ["two", "one"]),
        (specs.mapping(INTEGERS, STRINGS, {1: "one"}), [], []),
    ],
)
def test_a_mapping(loaded, spec, x, y):
    assert loaded(spec).predict({"x": x}) == {"y": y}


def test_a_dictionary_loses_the_keys_that_the_model_lacks(loaded):
    result = loaded(specs.reviews()).predict({"words": {"great": 1, "awful": 2, "unseen": 50}})
    assert result["label"] == "bad"
    assert result["p"]["good"] == pytest.approx(special.expit(-3))


def test_a_sparse_vector_is_a_dictionary_of_indices(loaded):
    columns = [
        {"inputColumn": "d", "inputDimensions": 3},
        {"inputColumn": "n", "inputDimensions": 1},
    ]
    inputs = {"n": DOUBLE, "d": BY_INTEGER}
    joiner = loaded(model("featureVectorizer", inputs, {"y": array(4)}, inputList=columns))
    assert joiner.predict({"n": 7, "d": {2: 5}})["y"].tolist() == [0, 0, 5, 7]
    with pytest.raises(InputError, match="holds 3, which the model does not know"):
        joiner.predict({"n": 7, "d": {3: 5}})


def test_a_tree_deeper_than_is_unrolled(loaded):
    tree = {0: 100}
    for level in reversed(range(100)):
        tree = (0, specs.AT_MOST, level, False, {0: level}, tree)
    deep = loaded(specs.forest([tree], [0.5], 1))
    assert [deep.predict({"x": [x]})["y"][0] for x in (-1, 70.5, 999)] == [0.5, 71.5, 100.5]


@pytest.mark.parametrize(
    ("transform", "base", "expected"),
    [
        ("NoTransform", [0.1], [0.6, 0.4]),
        ("Regression_Logistic", [1], special.expit([-1.3, 1.3])),
        ("Classification_SoftMax", [1, 2, 0], special.softmax([1.3, 2, 0])),
        ("Classification_SoftMaxWithZeroClassReference", [1, 2], special.softmax([0, 1.3, 2])),
    ],
)
def test_the_transforms_of_trees(loaded, transform, base, expected):
    labels = list("abc")[: len(expected)]
    spec = specs.forest([{0: 0.3}], base, 1, labels, postEvaluationTransform=transform)
    result = loaded(spec).predict({"x": [0]})
    assert_allclose(probabilities(result), expected)
    assert result["label"] == labels[np.argmax(expected)]


@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        ({"linearKernel": {}}, lambda v, x: v @ x),
        ({"rbfKernel": {"gamma": 0.2}}, lambda v, x: np.exp(-0.2 * np.square(v - x).sum(1))),
        ({"polyKernel": {"gamma": 2, "c": -9, "degree": 3}}, lambda v, x: (2 * v @ x - 9) ** 3),
        ({"sigmoidKernel": {"gamma": 0.1, "c": 1}}, lambda v, x: np.tanh(0.1 * v @ x + 1)),
    ],
)
def test_kernels_on_sparse_support_vectors(loaded, kernel, function):
    vectors, x = np.array([[1, 0, 2], [0, -3, 0]]), np.array([0.5, 1, 2])
    sparse = [
        {"nodes": [{"index": i + 1, "value": v} for i, v in enumerate(row) if v]} for row in vectors
    ]
    fields = {"sparseSupportVectors": {"vectors": sparse}, "coefficients": {"alpha": [2, -1]}}
    spec = model(
        "supportVectorRegressor", {"x": array(3)}, {"y": DOUBLE}, kernel=kernel, rho=0.25, **fields
    )
    expected = function(vectors, x) @ [2, -1] - 0.25
    assert loaded(spec).predict({"x": x})["y"] == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_support_vector_classifier_picks_the_nearest_corner(loaded, calibrated):
    classifier = loaded(specs.support_vectors(calibrated=calibrated))
    points = [0.1, 0.2], [1.9, 0.3], [0.3, 1.7]
    assert [classifier.predict({"x": x})["label"] for x in points] == [5, 7, 9]
    if calibrated:  # equally far from all three
        assert_allclose(probabilities(classifier.predict({"x": [1, 1]})), [1 / 3] * 3)


def test_neighbours_vote(loaded):
    samples, labels = [[0], [1], [3], [3.5]], ["a", "b", "b", "c"]
    uniform = loaded(specs.neighbours(samples, labels, 3)).predict({"x": [0.25]})
    assert uniform == {"label": "b", "p": {"a": 1 / 3, "b": 2 / 3, "c": 0}}
    weighted = loaded(specs.neighbours(samples, labels, 2, weighted=True))
    assert weighted.predict({"x": [0.25]})["p"] == pytest.approx({"a": 0.9, "b": 0.1, "c": 0})
    assert weighted.predict({"x": [3.5]})["p"] == {"a": 0, "b": 0, "c": 1}


def test_neighbours_with_no_samples_give_their_default(loaded):
    spec = specs.neighbours([[0]], ["a"], 3, defaultStringLabel="unknown")
    del spec.kNearestNeighborsClassifier.nearestNeighborsIndex.floatSamples[:]
    del spec.kNearestNeighborsClassifier.stringClassLabels.vector[:]
    assert loaded(spec).predict({"x": [1]}) == {"label": "unknown", "p": {"unknown": 1}}


@pytest.mark.parametrize(
    "spec",
    [
        specs.linear_classifier({"x": array(2)}, [[1, 1]], [0], ["no", "yes"]),
        specs.support_vectors(calibrated=False),
        specs.neighbours([[0, 0], [1, 1]], [1, 2], 1),
    ],
)
def test_nan_never_becomes_a_label(loaded, spec):
    with pytest.raises(InputError, match="an input is missing, NaN or infinite"):
        loaded(spec).predict({"x": [1, NAN]})


def test_classic_models_do_not_compile_to_kernels(loaded):
    with pytest.raises(UnsupportedError, match="float64"):
        loaded(specs.houses(), engine="fused")
