import itertools

import numpy as np
import onnx
import pytest
from mil import Const, check, load, one_op, program, run, type_of

from offchip import OffchipError

BOUNDS = [-(2**31), -6, -5, -1, 0, 2, 5, 2**31 - 1]
X = np.arange(120.0).reshape(2, 3, 4, 5)
INDICES = [
    np.s_[1, :, 1:3, :],
    np.s_[:, :, :, ::-2],
    np.s_[-1, -1, -1, 3:],
    np.s_[:, 2:0:-1, -9:9, -1],
    np.s_[:, 1:1, :, :],
    np.s_[:, -9::-1, :, :],
    np.s_[:, :, :, :],
]


def arguments_for(index, given):
    parts = [slice(i, 0) if isinstance(i, int) else i for i in index]
    return {
        "begin": given(np.array([part.start or 0 for part in parts])),
        "end": given(np.array([part.stop or 0 for part in parts])),
        "stride": [part.step or 1 for part in parts],
        "begin_mask": [part.start is None for part in parts],
        "end_mask": [part.stop is None for part in parts],
        "squeeze_mask": [isinstance(i, int) for i in index],
    }


@pytest.mark.parametrize("index", INDICES, ids=str)
@pytest.mark.parametrize("given", [Const, np.asarray])
def test_slices_are_read_and_written_as_in_numpy(index, given):
    check("slice_by_index", X[index], x=X, **arguments_for(index, given))
    expected = X.copy()
    expected[index] = update = -X[index] - 1
    check("slice_update", expected, x=X, update=update, **arguments_for(index, given))


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_bounds_past_either_end(step):
    x, bound = np.arange(5), np.zeros(1, int)
    text, _ = one_op(
        "slice_by_index", "tensor<int32, [?]>", x=x, begin=bound, end=bound, stride=[step]
    )
    model = load(text)
    for start, stop in itertools.product(BOUNDS, repeat=2):
        y = model.predict({"x": x, "begin": [start], "end": [stop]})["out0"]
        assert y.tolist() == x[start:stop:step].tolist(), (start, stop)


def test_one_element_is_updated_from_a_vector():
    x = np.zeros((2, 2), bool)
    arguments = arguments_for(np.s_[1, 0], Const)
    check(
        "slice_update", [[False, False], [True, False]], x=x, update=np.array([True]), **arguments
    )


def cache_writer(precision):
    body = """
        tensor<int32, [1]> stop = add(x = at, y = int32(1));
        tensor<int32, [2]> zeros = const()[val = tensor<int32, [2]>([0, 0])];
        tensor<int32, [1]> zero = const()[val = tensor<int32, [1]>([0])];
        tensor<int32, [4]> begin = concat(values = (zeros, at, zero), axis = int32(0));
        tensor<int32, [4]> end = concat(values = (zeros, stop, zero), axis = int32(0));
        tensor<fp16, [1, 2, 8, 64]> y = slice_update(x = cache, update = row, begin = begin,
            end = end, end_mask = tensor<bool, [4]>([true, true, false, true]));"""
    inputs = "tensor<fp16, [1, 2, 8, 64]> cache, tensor<fp16, [1, 2, 1, 64]> row"
    return load(program(f"{inputs}, tensor<int32, [1]> at", body), precision=precision)


def test_a_cache_update_is_one_scatter_of_whole_rows_with_no_rounding_after(tmp_path):
    cache_writer("declared").export_onnx(tmp_path / "m.onnx", precision="declared")
    graph = onnx.load(tmp_path / "m.onnx").graph
    (scatter,) = [node for node in graph.node if node.op_type == "ScatterND"]
    shapes = {v.name: v.type.tensor_type.shape.dim for v in graph.value_info}
    assert shapes[scatter.input[1]][-1].dim_value == 3
    assert {n.op_type for n in graph.node if scatter.output[0] in n.input} <= {"Identity"}


def test_a_write_past_the_end_of_a_cache_is_refused():
    model, feed = cache_writer("fast"), {"cache": np.zeros((1, 2, 8, 64))}
    feed["row"] = np.ones((1, 2, 1, 64))
    assert model.predict(feed | {"at": [7]})["y"].sum((0, 1, 3)).tolist() == [0] * 7 + [128]
    with pytest.raises(OffchipError, match="slice_update 'y'"):
        model.predict(feed | {"at": [8]})


def test_an_update_of_the_wrong_size_is_refused():
    with pytest.raises(OffchipError, match="on axis 0 the slice has size 2, but the update 3"):
        run(
            "slice_update", "tensor<fp32, [4]>", x=np.ones(4), update=np.ones(3), begin=[1], end=[3]
        )


@pytest.mark.parametrize("given", [Const, np.asarray])
def test_slice_by_size(given):
    begin, size = given(np.array([0, -2, 1, -3])), given(np.array([-1, 2, 2, -1]))
    check("slice_by_size", X[:, 1:, 1:3, 2:], x=X, begin=begin, size=size)
    check("slice_by_size", np.ones(0), x=np.ones(3), begin=[1], size=given(np.array([0])))


def test_a_box_that_overhangs_is_refused():
    with pytest.raises(OffchipError, match="slice_by_size"):
        run("slice_by_size", "tensor<fp32, [2]>", x=np.ones(4), begin=np.array([3]), size=[2])


@pytest.mark.parametrize("axes", [None, [-1, 1]])
def test_reverse(axes):
    check("reverse", np.flip(X, axes), x=X, axes=axes)
    check("reverse", X[:, :0], x=X[:, :0], axes=axes)


@pytest.mark.parametrize(("axis", "size", "stride"), [(-1, 2, 2), (1, 3, 1), (2, 1, 3)])
def test_sliding_windows(axis, size, stride):
    windows = np.lib.stride_tricks.sliding_window_view(X, size, axis)
    spaced = windows.take(range(0, X.shape[axis] - size + 1, stride), axis % 4)
    expected = np.moveaxis(spaced, -1, axis % 4 + 1)
    check("sliding_windows", expected, x=X, axis=axis, size=size, stride=stride)


def test_a_pure_index_out_of_range_is_refused():
    with pytest.raises(OffchipError, match="slice_by_index"):
        run("slice_by_index", type_of(X[0]), x=X, **arguments_for(np.s_[2, :, :, :], np.asarray))
