import numpy as np
import pytest
from mil import Const, check, load, program, run

from offchip import OffchipError

X = np.arange(120).reshape(2, 3, 4, 5) + 2**24


@pytest.mark.parametrize("indices", [2, [[0, -1], [-3, 1]], np.zeros(0, int)], ids=str)
@pytest.mark.parametrize("given", [Const, np.asarray])
def test_gather_is_take(indices, given):
    check("gather", X.take(indices, -3), x=X, indices=given(indices), axis=-3, opset=16)


@pytest.mark.parametrize("axis", [1, 3])
def test_gather_in_batches(axis):
    indices = np.array([[[0, 2]], [[1, -1]]], np.int16)
    expected = np.stack([x.take(i, axis - 1) for x, i in zip(X, indices, strict=True)])
    check("gather", expected, x=X, indices=indices, axis=axis, batch_dims=1, opset=16)


def test_gather_along_axis_and_nd():
    indices = np.random.default_rng(0).integers(-4, 4, (2, 3, 7, 5))
    check("gather_along_axis", np.take_along_axis(X, indices, 2), x=X, indices=indices, axis=-2)
    pairs = np.array([[1, 2], [0, -1]])
    check("gather_nd", X[[1, 0], [2, -1]], x=X, indices=pairs)
    check("gather_nd", X[[0, 1], [1, 0], [2, -1]], x=X, indices=pairs, batch_dims=1)


@pytest.mark.parametrize("kind", ["gather", "gather_along_axis", "gather_nd"])
@pytest.mark.parametrize(("index", "validate"), [(3, False), (-4, False), (-1, True)])
@pytest.mark.parametrize("given", [Const, np.asarray])
def test_an_index_out_of_range_is_refused(kind, index, validate, given):
    indices = given([[index]] if kind == "gather_nd" else [index])
    with pytest.raises(OffchipError, match=f"{kind} 'out0'"):
        run(kind, "tensor<fp32, [1]>", x=np.ones(3), indices=indices, validate_indices=validate)


def test_a_computed_range_of_indices_is_not_a_slice():
    body = """tensor<int32, [?]> indices = range_1d(start = start, end = end, step = step);
        tensor<fp32, [?]> y = gather(x = x, indices = indices);"""
    model = load(program("tensor<fp32, [3]> x, int32 start, int32 end, int32 step", body))

    def gathered(start, end, step):
        return model.predict({"x": [5, 6, 7], "start": start, "end": end, "step": step})["y"]

    assert gathered(2, -1, -1).tolist() == [7, 6, 5]
    assert gathered(-1, 2, 1).tolist() == [7, 5, 6]
    with pytest.raises(OffchipError, match="gather 'y'"):
        gathered(0, 4, 1)


def test_reverse_sequence_on_any_two_axes():
    lengths, expected = [0, 5, 3], X.copy()
    for batch, length in enumerate(lengths):
        expected[:, batch, :, :length] = X[:, batch, :, :length][..., ::-1]
    check("reverse_sequence", expected, x=X, lengths=np.array(lengths), seq_axis=-1, batch_axis=1)
