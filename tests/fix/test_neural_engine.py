"""`fix --for neural-engine`. The right values are NumPy's and PyTorch's."""

from functools import partial

import coremltools as ct
import numpy as np
import pytest
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from packages import ops_of, predict, types_of
from repairs import accuracy, codes, normal
from torch.nn import functional

TABLE = normal(16, 8)


@pytest.fixture
def unblock(fix):
    return partial(fix, processor="neural-engine")


def kinds(path):
    return [op.op_type for op in ops_of(path) if op.op_type != "cast"]


@pytest.fixture
def positional(package):
    """Adds to each row a table's row for its position, and halves the width."""

    def network(x):
        length = mb.gather(x=mb.shape(x=x), indices=1)
        positions = mb.minimum(x=mb.range_1d(start=0, end=length, step=1), y=15)
        y = mb.add(x=x, y=mb.gather(x=TABLE, indices=positions))
        return mb.reshape(x=y, shape=mb.concat(values=[1, length, 2, 4], axis=0))

    inputs = [ct.TensorType("x", (1, ct.RangeDim(1, 64, 4), 8))]
    return package(network, (1, None, 8), inputs=inputs)


def with_positions(x):
    return (x + TABLE[np.minimum(np.arange(x.shape[1]), 15)]).reshape(1, -1, 2, 4)


def test_a_fixed_shape_folds_the_arithmetic_away(unblock, positional):
    done = unblock(positional, shapes={"x": (1, 20, 8)}, x=normal(1, 5, 8))
    assert kinds(done.path) == ["add", "reshape"]
    assert done.before.neural_engine["M1"].ops["eligible"] == 0
    assert done.after.neural_engine["M1"].ops == {"eligible": 2, "uncertain": 0, "blocked": 2}
    assert any("made-up inputs verify" in note for note in done.notes)
    x = normal(1, 20, 8)
    assert accuracy(done.path, with_positions(x), x=x) > 60


def test_enumerated_shapes(unblock, positional):
    done = unblock(positional, shapes={"x": [(1, 4, 8), (1, 20, 8), (1, 9, 8)]})
    assert kinds(done.path) == ["shape", "concat", "gather", "slice_by_size", "add", "reshape"]
    for length in (4, 9, 20):
        x = normal(1, length, 8)
        assert accuracy(done.path, with_positions(x), x=x) > 60


def test_a_range_is_pointed_out(unblock, positional):
    done = unblock(positional)
    assert done.changes == []
    assert "--shape" in done.notes[0]


def test_float32_becomes_fp16_where_the_samples_allow(unblock, package):
    def network(x):
        y = mb.tanh(x=mb.linear(x=x, weight=TABLE))
        return mb.sub(x=mb.add(x=y, y=3000.3), y=3000.1)

    source = package(network, (4, 8), fp16=False)
    assert "Give samples" in unblock(source).notes[0]
    done = unblock(source, x=normal(4, 8))
    assert types_of(done.path, "linear") + types_of(done.path, "tanh") == ["fp16", "fp16"]
    assert types_of(done.path, "add") + types_of(done.path, "sub") == ["fp32", "fp32"]
    x = normal(4, 8, seed=1)
    assert accuracy(done.path, np.tanh(x @ TABLE.T) + 0.2, x=x) > 50


def test_a_norm_is_not_trusted_to_be_wider_inside(fix, unblock, package):
    source, x = package(lambda x: mb.layer_norm(x=x, axes=[1]), (4, 8)), normal(4, 8, scale=1024)
    assert fix(source, x=x).changes == []
    done = unblock(source, x=x)
    assert codes(done) == ["norm"]
    assert accuracy(done.path, functional.layer_norm(torch.tensor(x), [8]), x=x) > 60


def test_five_axes_become_four(unblock, package):
    weight, factor = normal(6, 4), normal(3, 1, 6)

    def network(x):
        x = mb.linear(x=mb.reshape(x=x, shape=[2, 5, 3, 2, 4]), weight=weight)
        x = mb.softmax(x=mb.transpose(x=mb.mul(x=x, y=factor), perm=[2, 0, 1, 4, 3]), axis=3)
        first, second = mb.split(x=x, num_splits=2, axis=4)
        x = mb.matmul(x=first, y=second, transpose_y=True)
        x = mb.tile(x=mb.reduce_sum(x=x, axes=[1], keep_dims=True), reps=[1, 2, 1, 1, 1])
        squeeze = [False] * 4 + [True]
        parts = [
            mb.slice_by_index(x=x, begin=[1, 0, 0, 0, i], end=[3, 2, 5, 6, 6], squeeze_mask=squeeze)
            for i in (0, 3)
        ]
        return mb.reshape(x=mb.stack(values=parts, axis=2), shape=[4, -1])

    def expected(x):
        x = torch.tensor(x.reshape(2, 5, 3, 2, 4) @ weight.T * factor)
        first, second = x.permute(2, 0, 1, 4, 3).softmax(3).chunk(2, 4)
        x = (first @ second.mT).sum(1, keepdim=True).repeat(1, 2, 1, 1, 1)
        return torch.stack([x[1:, ..., 0], x[1:, ..., 3]], 2).reshape(4, -1)

    done, x = unblock(package(network, (10, 24))), normal(10, 24)
    assert max(y.rank for op in ops_of(done.path) for y in op.outputs) == 4
    assert accuracy(done.path, expected(x), x=x) > 50


KERNELS = {
    "strided": (
        (1, 4, 99),
        (6, 2, 31),
        partial(mb.conv, strides=[3], groups=2, pad_type="custom", pad=[5, 5]),
        partial(functional.conv1d, stride=3, groups=2, padding=5),
    ),
    "tall": (
        (1, 2, 40, 20),
        (6, 2, 32, 14),
        partial(mb.conv, pad_type="same"),
        lambda x, *weights: functional.conv2d(functional.pad(x, [6, 7, 15, 16]), *weights),
    ),
    "transposed": (
        (1, 4, 9),
        (4, 6, 32),
        partial(mb.conv_transpose, strides=[16], pad_type="custom", pad=[8, 8]),
        partial(functional.conv_transpose1d, stride=16, padding=8),
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_wide_kernel_is_split(unblock, package, name):
    shape, kernel, op, right = KERNELS[name]
    x, weight, bias = normal(*shape), normal(*kernel, seed=1), normal(6)
    done = unblock(package(lambda x: op(x=x, weight=weight, bias=bias), shape))
    assert "kernel" in codes(done)
    assert done.after.neural_engine["M1"].ops["uncertain"] == 0
    assert accuracy(done.path, right(*map(torch.tensor, (x, weight, bias))), x=x) > 55


def rows_written(data, indices, updates):
    data[:, indices] = updates


def elements_written(data, indices, updates):
    np.put_along_axis(data, indices, updates, 1)


def points_added(data, indices, updates):
    np.add.at(data, tuple(indices.T), updates)


SCATTERS = {
    "scatter": (partial(mb.scatter, axis=1, mode="update"), [4, 1], (2, 2, 3), rows_written),
    "scatter_along_axis": (
        partial(mb.scatter_along_axis, axis=1, mode="update"),
        [[[0, 4, 2]], [[1, 1, 3]]],
        (2, 1, 3),
        elements_written,
    ),
    "scatter_nd": (
        partial(mb.scatter_nd, mode="add"),
        [[1, 4], [0, 2], [1, 4]],
        (3, 3),
        points_added,
    ),
}


@pytest.mark.parametrize("name", SCATTERS)
def test_a_scatter_becomes_a_mask(unblock, package, name):
    op, indices, shape, write = SCATTERS[name]
    inputs = {"data": normal(2, 5, 3), "indices": np.int32(indices), "updates": normal(*shape)}
    specs = (2, 5, 3), mb.TensorSpec(np.shape(indices), types.int32), shape
    source = package(
        lambda data, indices, updates: op(data=data, indices=indices, updates=updates), *specs
    )
    done = unblock(source, **inputs)
    assert name not in kinds(done.path)
    inputs["data"][0, 1] = np.nan  # as a cache may start
    (y,) = predict(done.path, inputs).values()
    write(**inputs)
    np.testing.assert_allclose(y, inputs["data"], atol=2e-3)


def test_a_cache_of_five_axes_is_written_through_a_mask(unblock, package):
    def step(cache, new, places):
        keys, values = (mb.squeeze(x=x, axes=[0]) for x in mb.split(x=cache, num_splits=2, axis=0))
        indices = mb.tile(x=mb.reshape(x=places, shape=[1, 2, 1, 1]), reps=[1, 1, 3, 4])
        keys = mb.scatter_along_axis(data=keys, indices=indices, updates=new, axis=1, mode="update")
        both = mb.stack(values=[keys, values], axis=0)
        return mb.stack(values=[mb.reduce_sum(x=both, axes=[0])] * 2, axis=4)

    inputs = {"cache": normal(2, 1, 8, 3, 4), "new": normal(1, 2, 3, 4), "places": np.int32([7, 0])}
    specs = (2, 1, 8, 3, 4), (1, 2, 3, 4), mb.TensorSpec((2,), types.int32)
    done = unblock(package(step, *specs), **inputs)
    assert codes(done) == ["axes", "scatter"]
    cache = inputs["cache"].copy()
    cache[0][:, [7, 0]] = inputs["new"]
    assert accuracy(done.path, np.stack([cache.sum(0)] * 2, 4), **inputs) > 60
