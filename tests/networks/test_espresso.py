"""Bundles of one layer. The real ones are in test_corpus.py.

These hold each layer to the meaning that docs/legacy.md gives it. They cannot show that Core ML
agrees with a meaning that is inferred.
"""

import warnings

import numpy as np
import pytest
from networks.building import array, espresso, image, random

import offchip
from offchip.errors import ModelError, ModelWarning, UnsupportedError

torch = pytest.importorskip("torch")
F = torch.nn.functional

X = random(1, 2, 5, 6)
KERNEL, BIAS, NORM = random(2, 2, 3, 3), random(2), np.abs(random(2, 4)) + 0.5
CODES = np.random.default_rng(0).integers(0, 256, KERNEL.shape).astype(np.uint8)
RANGES = np.float32([[-1, -2], [3, 0.5]])
BLOBS = [KERNEL, np.tile(BIAS, 4), KERNEL.astype("f2"), CODES, RANGES, NORM, RANGES[0], RANGES[1]]
x, kernel, bias, norm, codes = map(torch.from_numpy, (X, KERNEL, BIAS, NORM.T, CODES))
low, high = torch.from_numpy(RANGES).reshape(2, 2, 1, 1, 1)

WINDOW = {"type": "convolution", "K": 2, "C": 2, "Nx": 3, "Ny": 3}
CONVOLUTION = WINDOW | {"blob_weights": 0}
POOL = {"type": "pool", "size_x": 2, "size_y": 2, "stride_x": 2, "stride_y": 2}
ESTABLISHED = [
    (
        CONVOLUTION | {"has_biases": 1, "blob_biases": 1, "fused_relu": 1, "pad_l": 1, "pad_b": 2},
        F.conv2d(F.pad(x, (1, 0, 0, 2)), kernel, bias).relu(),
    ),
    (
        WINDOW | {"blob_weights_f16": 2, "pad_mode": 1},
        F.conv2d(x, kernel.half().float(), padding=1),
    ),
    (POOL | {"avg_or_max": 1, "hint_fallback_from_ane": 1}, F.max_pool2d(x, 2)),
    ({"type": "activation", "mode": 7, "alpha": 0.2, "beta": 0.5}, (x * 0.2 + 0.5).clip(0, 1)),
    ({"type": "elementwise", "operation": 10, "eps": 0.25}, 1 / (x + 0.25)),
    ({"type": "elementwise", "operation": 25, "alpha": -0.5}, x.clip(min=-0.5)),
    ({"type": "elementwise", "operation": 27}, x.exp()),
    ({"type": "transpose", "axis_k": 1, "axis_h": 0, "axis_w": 2}, x.permute(0, 2, 3, 1)),
    ({"type": "reshape", "dst_w": 4, "dst_h": -1, "dst_nd_rank": 2}, x.reshape(15, 4)),
    ({"type": "flatten", "mode": 1}, x.permute(0, 2, 3, 1).reshape(1, -1, 1, 1)),
    ({"type": "slice", "axis": 2, "start": 1, "end": 2}, x[:, 1:]),
    ({"type": "reduce", "mode": 0, "axis_mode": 4}, x.sum(1, keepdim=True)),
    ({"type": "concat", "bottom": "x,x"}, torch.cat([x, x], 1)),
    ({"type": "sequence_concat", "bottom": "x,x"}, torch.stack([x, x])),
    ({"type": "softmax_nd", "nd_axis": 2}, x.softmax(2)),
    ({"type": "general_padding", "pad_t": 1, "pad_r": 2}, F.pad(x, (0, 2, 1, 0))),
]
INFERRED = [
    (CONVOLUTION | {"dilation_x": 2}, F.conv2d(x, kernel, dilation=(1, 2))),
    (
        CONVOLUTION | {"pad_mode": 4, "stride_x": 2},
        F.conv2d(F.pad(x, (1, 0, 1, 1)), kernel, None, (1, 2)),
    ),
    (
        CONVOLUTION | {"type": "deconvolution", "stride_x": 2, "stride_y": 2},
        F.conv_transpose2d(x, kernel, stride=2),
    ),
    (
        WINDOW | {"quantization_lut_weights_blob": 3, "quantization_ranges_blob": 4},
        F.conv2d(x, low + codes / 255 * (high - low)),
    ),
    (
        WINDOW | {"weights": {"W_U8": 3, "per_ch_qscale": 6, "per_ch_qbias": 7}},
        F.conv2d(x.double(), (codes * low + high).double()),
    ),
    (POOL | {"avg_or_max": 1, "top_shape_style": 2}, F.max_pool2d(x, 2, ceil_mode=True)),
    (POOL | {"avg_or_max": 0, "is_global": 1}, x.mean((2, 3), keepdim=True)),
    (
        {"type": "batchnorm", "C": 2, "blob_batchnorm_params": 5},
        F.batch_norm(x, norm[2], norm[3] ** 2, norm[0], norm[1], eps=1e-30),
    ),
    (
        {"type": "batchnorm", "C": 2, "blob_batchnorm_params": 5, "training_instancenorm": 1},
        F.instance_norm(x, weight=norm[0], bias=norm[1]),
    ),
    ({"type": "upsample", "scaling_factor_x": 2}, x.repeat_interleave(2, 3)),
    (
        {"type": "upsample", "mode": 1, "is_legacy_mode": 0, "scaling_factor_y": 3},
        F.interpolate(x, scale_factor=(3, 1), mode="bilinear"),
    ),
    ({"type": "activation", "mode": 2, "alpha": 0.1}, F.leaky_relu(x, 0.1)),
    ({"type": "elementwise", "operation": 13, "alpha": 2}, x**2),
    ({"type": "elementwise", "operation": 119, "alpha": 0, "beta": 1}, x.clip(0, 1)),
    ({"type": "flatten", "mode": 2, "nd_axis": 2}, x.reshape(2, 30)),
    ({"type": "get_shape"}, torch.tensor(x.shape)),
]


def bundle(folder, only, shape=X.shape):
    return espresso(folder, {"x": array(*X.shape)}, [only], {"x": X.shape, "y": shape}, BLOBS)


@pytest.mark.parametrize(
    ("only", "expected", "is_inferred"),
    [*((*case, False) for case in ESTABLISHED), *((*case, True) for case in INFERRED)],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_a_layer_and_whether_it_warns(tmp_path, only, expected, is_inferred):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ModelWarning)
        model = offchip.load(bundle(tmp_path, only, tuple(expected.shape)))
    assert any("inferred" in str(warning.message) for warning in caught) == is_inferred
    y = model.predict({"x": X})["y"]
    assert y.shape == expected.shape
    np.testing.assert_allclose(y, expected, 1e-5, 1e-6 * float(expected.abs().max()))


def test_split_and_gather(tmp_path):
    layers = [
        {"type": "split_nd", "nd_axis": 0, "top": "values,places", "begin_0": 0},
        {"type": "gather_nd", "bottom": "values,places", "axis": 0},
    ]
    shapes = {"x": (5,), "values": (3,), "places": (2,), "y": (2,)}
    model = offchip.load(espresso(tmp_path, {"x": array(5)}, layers, shapes))
    assert model.predict({"x": [7, 8, 9, -1, 0]})["y"].tolist() == [9, 7]


def test_a_detector_keeps_its_boxes_along_the_sequence(tmp_path):
    layers = [
        {"type": "transpose", "top": "a", "axis_k": 1, "axis_h": 0, "axis_w": 2},
        {"type": "reshape", "bottom": "a", "top": "b", "dst_seq": -1, "dst_n": 0, "dst_k": 2},
        {"type": "sequence_concat", "bottom": "b,b", "top": "c", "simple_concat": 1},
        {"type": "softmax", "bottom": "c", "top": "d", "C": 2},
        {"type": "slice", "bottom": "d", "top": "e", "axis": 2, "start": 1, "end": 60},
        {"type": "reshape", "bottom": "e", "dst_n": 0, "dst_h": -1},
    ]
    shapes = {"x": (1, *X.shape), "c": (60, 1, 2, 1, 1), "y": (1, 1, 1, 60, 1)}
    y = offchip.load(espresso(tmp_path, {"x": array(2, 5, 6)}, layers, shapes)).predict({"x": X[0]})
    np.testing.assert_allclose(y["y"].ravel(), x.softmax(1)[0, 1].ravel().repeat(2), 0, 1e-6)


def test_an_image_is_scaled(tmp_path):
    scaling = {"x": {"scale": 0.5, "bias_r": 1, "bias_g": 2, "bias_b": 3}}
    shapes, relu = dict.fromkeys("xy", (1, 1, 3, 1, 1)), [{"type": "activation"}]
    path = espresso(tmp_path, {"x": image("RGB", 1, 1)}, relu, shapes, transform_params=scaling)
    y = offchip.load(path).predict({"x": np.uint8([[[10, 20, 30]]])})["y"]
    assert y.ravel().tolist() == [6, 12, 18]


@pytest.mark.parametrize(
    ("only", "cause"),
    [
        ({"type": "rnn_arch"}, "rnn_arch 'only': offchip cannot run a layer of this type"),
        ({"type": "activation", "mode": 99}, "the mode 99"),
        ({"type": "activation", "slope": 0}, "the field 'slope'"),
        ({"type": "activation", "mode": 2, "weights": {"alpha": 1}}, "the field 'alpha'"),
        ({"type": "elementwise", "bottom": "x,x", "alpha": 2}, "the alpha 2"),
        (CONVOLUTION | {"pad_fill_mode": 1}, "the pad_fill_mode 1"),
        (CONVOLUTION, "'y' the shape [1, 1, 2, 5, 6], but by offchip's rules it has [1, 2, 3, 4]"),
    ],
)
def test_what_is_unknown_is_refused_by_name(tmp_path, only, cause):
    with pytest.raises(UnsupportedError) as caught:
        offchip.load(bundle(tmp_path, only))
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("only", "cause"),
    [
        (CONVOLUTION | {"blob_weights": 99}, "the weights have no blob 99"),
        (CONVOLUTION | {"blob_weights": 1}, "needs 144 bytes, but blob 1 has 32"),
        (CONVOLUTION | {"Nx": "3"}, "its field 'Nx' must be an integer"),
        (CONVOLUTION | {"n_groups": 0}, "its field 'n_groups' cannot be 0"),
    ],
)
def test_a_malformed_layer_is_named(tmp_path, only, cause):
    with pytest.raises(ModelError, match=f"convolution 'only': .*{cause}"):
        offchip.load(bundle(tmp_path, only))


def test_a_stage_of_a_compiled_pipeline_warns_and_converts(tmp_path):
    (whole := tmp_path / "whole.mlmodelc").mkdir()
    stage = bundle(tmp_path, {"type": "activation", "mode": 1}).rename(whole / "model0")
    described = (stage / "coremldata.bin").read_bytes()
    (whole / "coremldata.bin").write_bytes((202).to_bytes(4, "little") + described[4:])
    conversion = offchip.convert(whole, tmp_path / "new.mlpackage")
    assert any("activation mode 1" in note for note in conversion.notes)
    y = offchip.load(conversion.path).predict({"x": X})["y"]
    np.testing.assert_allclose(y, np.tanh(X), 0, 1e-6)
