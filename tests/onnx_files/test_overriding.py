"""A weight that is also listed as an input is a constant, until a caller gives it."""

import pickle

import numpy as np
import pytest
from cli.conftest import cli  # noqa: F401

import offchip
from offchip.errors import InputError, ModelError
from offchip.formats.table import format_of

GRAPH = """(float[2] x, float[2] scale = {2, 2}, float[1] shift = {1}, int64[2] shape = {2, 1})
    => (float[?,?] y) { a = Mul(x, scale) b = Add(a, shift) y = Reshape(b, shape) }"""
X = {"x": np.float32([1, 2])}


@pytest.fixture
def path(written):
    return written(GRAPH)


@pytest.mark.parametrize("engine", ["onnxruntime", "fused"])
def test_each_may_be_given_or_left_out(path, engine):
    for _ in "prepared", "from the cache":
        model = offchip.load(path, engine=engine)
        assert list(model.inputs) == ["x"]
        for given, expected in [
            ({}, [[3], [5]]),
            ({"scale": [3, 4]}, [[4], [9]]),
            ({"shift": [0], "scale": [1, 1], "shape": [1, 2]}, [[1, 2]]),
            ({"scale": None, "shift": [-1]}, [[1], [3]]),
            ({}, [[3], [5]]),
        ]:
            assert model.predict(X | given)["y"].tolist() == expected


def test_until_then_they_are_constants(path):
    graph = format_of(path).open().lower("fast").graph
    assert [x.name for x in graph.inputs] == ["x"]
    assert graph.outputs[0].static_shape == (2, 1)


def test_they_are_checked_as_inputs_are(path):
    with pytest.raises(InputError, match=r"'scale' has shape \[3\]"):
        offchip.load(path).predict(X | {"scale": [1, 2, 3]})


def test_a_stream_a_pickle_and_the_command_take_them(path, cli, tmp_path):  # noqa: F811
    model = pickle.loads(pickle.dumps(offchip.load(path)))
    assert model.stream({}).step(X | {"shift": [0]})["y"].tolist() == [[2], [4]]
    cli.json("run", path, "-i", "x=1", "-i", "shift=5", "-o", tmp_path / "y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [[7], [7]]


def test_the_file_must_still_be_there(path):
    model = offchip.load(path)
    path.unlink()
    with pytest.raises(ModelError, match="changed or gone"):
        model.predict(X | {"shift": [0]})


def test_an_old_file_had_to_list_its_weights(written):
    path = written("(float[2] x, float[1] k = {2}) => (float[2] y) { y = Mul(x, k) }", 8, 3)
    with pytest.raises(InputError, match="no input 'k'"):
        offchip.load(path).predict(X | {"k": [1]})
