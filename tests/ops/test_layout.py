import coremltools as ct
import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol, types
from mil import Const, Flexible, check, load, one_op, program, run

import offchip
from offchip import OffchipError
from offchip.formats.table import format_of

X = np.arange(24.0).reshape(2, 3, 4)
IMAGE = np.arange(2.0 * 8 * 4 * 6).reshape(2, 8, 4, 6)


@pytest.mark.parametrize("given", [Const, np.asarray])
@pytest.mark.parametrize(
    ("shape", "result"), [([0, -1, 2], (2, 6, 2)), ([-1, 0], (6, 4)), ([0, 0, -1, 0], (1, 2, 3, 4))]
)
def test_a_zero_in_reshape_copies_the_size_counted_from_the_end(given, shape, result):
    check("reshape", X.reshape(result), x=X, shape=given(np.array(shape)))


def test_an_empty_tensor_reshapes():
    check("reshape", np.ones((4, 0)), x=np.ones((0, 2, 2)), shape=np.array([4, 0]))
    check("reshape", np.ones((0, 4)), x=np.ones((0, 2, 2)), shape=[-1, 4])
    check("flatten2d", np.ones((0, 4)), x=np.ones((0, 2, 2)))


def test_reshape_like():
    check(
        "reshape_like",
        X.reshape(4, 1, 6),
        x=X,
        ref_tensors=(X, np.ones((5, 1, 6), int)),
        begins=(2, 1),
        ends=(3, 0),
        end_masks=(False, True),
    )


def test_squeeze_leaves_an_axis_that_is_not_one():
    x = np.ones((1, 5, 1))
    assert run("squeeze", "tensor<fp32, [5, 1]>", x=x, axes=[0, 1]).shape == (5, 1)
    assert run("squeeze", "tensor<fp32, [5]>", x=x).shape == (5,)
    assert run("squeeze", "tensor<fp32, [?, ?, ?]>", x=Flexible(x), axes=[0]).shape == (1, 5, 1)
    assert run("squeeze", "tensor<fp32, [?, ?]>", x=Flexible(x), axes=[-1]).shape == (1, 5)


def test_squeeze_leaves_a_flexible_axis_that_is_fixed_at_one(tmp_path):
    path = tmp_path / "model.mil"
    path.write_text(
        program("tensor<fp32, [?, 5, 1]> x", "tensor<fp32, [?, 5]> y = squeeze(x = x);")
    )
    (y,) = format_of(path).open().lower("float32", {"x": (1, 5, 1)}).graph.outputs
    assert y.dims == (1, 5)


def test_joining_and_splitting():
    check("concat", [1.0, 2], values=(np.array(1.0), 2.0), axis=0)
    check("concat", X, values=(X[:, :0], X), axis=-2)
    check("concat", X, values=(X[..., ::2], X[..., 1::2]), axis=-1, interleave=True)
    check("stack", np.stack([X, -X], -1) > 3, values=(X > 3, -X > 3), axis=-1)
    check("split", (X[..., :2], X[..., 2:]), x=X, axis=-1, num_splits=2)
    check("split", (X[:, :0], X[:, :1], X[:, 1:]), x=X, axis=1, split_sizes=[0, 1, 2])
    check("tile", np.tile(X, (1, 2, 1)), x=X, reps=np.array([1, 2, 1]))
    check("tile", np.tile(X, (0, 2, 1)), x=X, reps=np.array([0, 2, 1]))


@pytest.mark.parametrize("sizes", [(-1, -1), (2, 3), (0, -1)])
def test_tile_as_converters_spell_expand(sizes):
    body = """tensor<int32, [2]> given = shape(x = x);
        tensor<fp32, [2]> ratio = real_div(x = sizes, y = given);
        tensor<int32, [2]> reps = cast(x = ratio, dtype = string("int32"));
        tensor<fp32, [?, ?]> y = tile(x = x, reps = reps);"""
    model, x = load(program("tensor<fp32, [?, ?]> x, tensor<int32, [2]> sizes", body)), [[1, 2, 3]]
    y = model.predict({"x": x, "sizes": sizes})["y"]
    np.testing.assert_array_equal(y, torch.Tensor(x).expand(sizes).numpy(), strict=True)


def test_an_uneven_split_is_refused():
    with pytest.raises(OffchipError, match="split"):
        run("split", ["tensor<fp32, [?]>"] * 2, x=Flexible(np.ones(3)), axis=0, num_splits=2)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate"])
def test_pad(mode):
    value = -np.inf if mode == "constant" else None
    expected = F.pad(torch.tensor(X), [3, 0, 1, 2], mode, value).numpy()
    check("pad", expected, x=X, pad=[1, 2, 3, 0], mode=mode, constant_val=value)
    check("pad", expected, x=X, pad=np.array([0, 0, 1, 2, 3, 0]), mode=mode, constant_val=value)


def test_zeros_padded_before_a_max_pool_count():
    body = """tensor<fp32, [1, 1, 4, 4]> p = pad(x = x, pad = tensor<int32, [4]>([1, 1, 1, 1]));
        tensor<fp32, [1, 1, 2, 2]> y = max_pool(x = p, kernel_sizes = tensor<int32, [2]>([2, 2]),
            strides = tensor<int32, [2]>([2, 2]), pad_type = string("valid"));"""
    model = load(program("tensor<fp32, [1, 1, 2, 2]> x", body))
    assert model.predict({"x": -np.ones((1, 1, 2, 2))})["y"].ravel().tolist() == [0] * 4


def test_pixel_shuffles_match_pytorch():
    image = torch.tensor(IMAGE)
    check("pixel_shuffle", F.pixel_shuffle(image, 2).numpy(), x=IMAGE, upscale_factor=2)
    check("pixel_unshuffle", F.pixel_unshuffle(image, 2).numpy(), x=IMAGE, downscale_factor=2)


def test_space_goes_to_depth_and_back_block_position_first():
    deep = np.concatenate([IMAGE[..., i::2, j::2] for i in range(2) for j in range(2)], 1)
    check("space_to_depth", deep, x=IMAGE, block_size=2)
    check("depth_to_space", IMAGE, x=deep, block_size=2)


def test_space_goes_to_batch_and_back_block_position_first():
    margins = [[2, 0], [1, 2]]
    padded = np.pad(IMAGE, [(0, 0), (0, 0), *margins])
    batch = np.concatenate([padded[..., i::2, j::3] for i in range(2) for j in range(3)])
    check("space_to_batch", batch, x=IMAGE, block_shape=[2, 3], paddings=margins)
    check("batch_to_space", IMAGE, x=batch, block_shape=[2, 3], crops=margins)


def test_ops_take_a_tensor_of_unknown_rank(tmp_path):
    specs = [mb.TensorSpec((4,)), mb.TensorSpec((get_new_symbol(),), types.int32)]

    @mb.program(input_specs=specs)
    def reshaped(x, shape):
        t = mb.reshape(x=x, shape=shape)
        return mb.reshape(x=mb.relu(x=mb.pow(x=t, y=2.0)), shape=[2, -1], name="y")

    inputs = [ct.TensorType("x", (4,)), ct.TensorType("shape", (ct.RangeDim(1, 4),), np.int32)]
    empty = ct.PassPipeline.EMPTY
    model = ct.convert(reshaped, inputs=inputs, pass_pipeline=empty, skip_model_load=True)
    model.save(str(tmp_path / "m.mlpackage"))
    model = offchip.load(tmp_path / "m.mlpackage", cache=False)
    for shape in [4], [1, 4, 1]:
        assert model.predict({"x": [1, 2, 3, 4], "shape": shape})["y"].tolist() == [[1, 4], [9, 16]]


HALF = IMAGE.astype(np.float16)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("concat", {"values": (HALF, HALF), "axis": 1, "interleave": True}),
        ("pad", {"x": HALF, "pad": [1, 1]}),
        ("pixel_shuffle", {"x": HALF, "upscale_factor": 2}),
        ("space_to_batch", {"x": HALF, "block_shape": [2, 2], "paddings": [[0, 2], [0, 0]]}),
        ("band_part", {"x": HALF, "lower": 0}),
        ("gather_along_axis", {"x": HALF, "indices": HALF.astype(int)}),
        ("scatter_nd", {"data": HALF, "indices": [[1], [0]], "updates": HALF, "mode": "update"}),
        ("select", {"cond": HALF > 1, "a": HALF, "b": Const(np.float16(-np.inf))}),
        ("topk", {"x": HALF, "return_indices": False}),
    ],
)
def test_moving_data_adds_no_rounding(kind, arguments, tmp_path):
    text, feed = one_op(kind, "tensor<fp16, [?, ?, ?, ?]>", **arguments)
    load(text).export_onnx(tmp_path / "m.onnx", precision="declared")
    casts = [node for node in onnx.load(tmp_path / "m.onnx").graph.node if node.op_type == "Cast"]
    rounded = [node.input[0] for node in casts if node.attribute[0].i == onnx.TensorProto.FLOAT16]
    assert set(rounded) <= set(feed)


def test_a_padding_value_that_does_not_fit_is_rounded():
    arguments = {"x": np.ones(1, np.float16), "pad": [0, 1], "constant_val": 1e5}
    assert run("pad", "tensor<fp16, [2]>", precision="declared", **arguments).tolist() == [
        1,
        np.inf,
    ]
