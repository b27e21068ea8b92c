import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mil import Const, check, run

import offchip

rng = np.random.default_rng(0)
MODES = ["DEFAULT", "STRICT_ALIGN_CORNERS", "ALIGN_CORNERS", "OFFSET_CORNERS", "UNALIGN_CORNERS"]


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def grid(old, new, mode):
    """The formulas in the definition of resize_bilinear."""
    i = np.arange(new)
    aligned = i * (old - 1) / max(new - 1, 1)
    points = {
        "DEFAULT": i * old / new,
        "STRICT_ALIGN_CORNERS": aligned,
        "ALIGN_CORNERS": aligned if new > 1 else [(old - 1) / 2],
        "OFFSET_CORNERS": (i + 0.5) * max(1, old - 1) / new,
        "UNALIGN_CORNERS": (i + 0.5) * old / new - 0.5,
    }
    return np.clip(points[mode], 0, old - 1)


def interpolated(x, *points):
    for axis, at in enumerate(points, -len(points)):
        x = np.apply_along_axis(lambda v, at=at: np.interp(at, range(len(v)), v), axis, x)
    return x


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 2, 3, 4), (1, 2, 1, 4), (2, 1, 2, 3, 4)])
@pytest.mark.parametrize("target", [(7, 3), (1, 4), (3, 4)])
def test_resize_bilinear(mode, shape, target):
    x = normal(*shape)
    y = interpolated(x, *(grid(*sizes, mode) for sizes in zip(shape[-2:], target, strict=True)))
    sizes = {"target_size_height": target[0], "target_size_width": target[1]}
    check("resize_bilinear", y, atol=1e-5, x=x, sampling_mode=mode, **sizes)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("factors", [(2, 3), (0.7, 1.55)])
def test_upsample_bilinear_is_pytorchs(factors, align_corners):
    x = normal(1, 2, 10, 7)
    y = F.interpolate(torch.tensor(x), None, factors, "bilinear", align_corners, True).numpy()
    scales = {"scale_factor_height": factors[0], "scale_factor_width": factors[1]}
    check("upsample_bilinear", y, atol=1e-5, x=x, align_corners=align_corners, **scales)


@pytest.mark.parametrize("shape", [(2, 10, 7), (1, 16, 10, 7), (1, 1, 2, 10, 7)])
@pytest.mark.parametrize("factors", [(2, 2), (7, 41), (0.7, 1.55), (1, 3.0001 / 7)])
def test_upsample_nearest_neighbor(shape, factors):
    x = normal(*shape)
    rows, columns = (
        np.arange(new := int(old * factor)) * old // new
        for old, factor in zip((10, 7), factors, strict=True)
    )
    scales = {"scale_factor_height": factors[0], "scale_factor_width": factors[1]}
    check("upsample_nearest_neighbor", x[..., rows, :][..., columns], x=x, **scales)


def test_nearest_neighbor_resizing_takes_the_pixel_under_each_centre():
    x = normal(1, 2, 4, 7)
    y = F.interpolate(torch.tensor(x), (12, 5), mode="nearest-exact").numpy()
    check("resize_nearest_neighbor", y, x=x, target_size_height=12, target_size_width=5)
    arguments = {"shape": np.array([12, 5]), "resized_dims": Const(np.uint32(2))}
    check("resize", y, x=x, interpolation_mode="NEAREST_NEIGHBOR", **arguments)


def test_resize_rounds_an_aligned_grid_and_keeps_integers_exact():
    x = np.array([2**30 + 1, 5, 7], np.int32)
    modes = {"interpolation_mode": "NEAREST_NEIGHBOR", "sampling_mode": "ALIGN_CORNERS"}
    check("resize", x[[0, 0, 1, 1, 2, 2]], x=x, shape=[6], resized_dims=1, **modes)


@pytest.mark.parametrize("wrap", [np.array, Const])
def test_resize_over_three_axes_keeps_a_size_given_as_zero(wrap):
    x = normal(1, 2, 3, 4, 5)
    y = F.interpolate(torch.tensor(x), (5, 4, 2), mode="trilinear").numpy()
    arguments = {"shape": wrap([9, 5, 0, 2]), "resized_dims": 3, "sampling_mode": "UNALIGN_CORNERS"}
    check("resize", y, x=x, **arguments)


def test_crop():
    x = normal(2, 5, 6)
    check("crop", x[:, 1:, :-2], x=x, crop_height=[1, 0], crop_width=[0, 2])


def test_an_unknown_sampling_mode_is_refused():
    with pytest.raises(offchip.OffchipError, match="no sampling_mode 'CUBIC'"):
        run("resize_bilinear", "tensor<fp32, [1, 1, 1]>", x=normal(1, 2, 2), sampling_mode="CUBIC")


def sampler(sampling, padding, align_corners, coordinates="normalized_minus_one_to_one", value=0.0):
    return {
        "sampling_mode": sampling,
        "padding_mode": padding,
        "padding_value": value,
        "coordinates_mode": coordinates,
        "align_corners": align_corners,
    }


@pytest.mark.parametrize("sampling", ["bilinear", "nearest"])
@pytest.mark.parametrize("height", [1, 4])
@pytest.mark.parametrize(
    ("padding", "torch_padding", "align_corners"),
    [
        ("constant", "zeros", False),
        ("constant", "zeros", True),
        ("border", "border", False),
        ("reflection", "reflection", True),
        ("symmetric", "reflection", False),
    ],
)
def test_resample_is_pytorchs(sampling, height, padding, torch_padding, align_corners):
    x, points = normal(2, 3, height, 5), 2 * normal(2, 6, 7, 2)
    points[1] = points[1].round()  # ties, for "nearest"
    shifted = torch.tensor(x - 3), torch.tensor(points)
    y = F.grid_sample(*shifted, sampling, torch_padding, align_corners).numpy() + 3
    modes = sampler(sampling, padding, align_corners, value=3.0)
    check("resample", y, atol=2e-5, x=x, coordinates=points, **modes)


@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        ("constant", [0, 0, 0, 1, 2, 3, 0, 0, 0]),
        ("border", [1, 1, 1, 1, 2, 3, 3, 3, 3]),
        ("reflection", [2, 3, 2, 1, 2, 3, 2, 1, 2]),
        ("symmetric", [3, 2, 1, 1, 2, 3, 3, 2, 1]),
    ],
)
def test_resample_gives_the_examples_of_its_definition(padding, expected):
    x, points = np.float32([[[[1, 2, 3]]]]), np.int32([[[[i, 0] for i in range(-3, 6)]]])
    modes = sampler("bilinear", padding, False, "unnormalized")
    from_the_compiler = {"coordinates_format": "a", "coordinates_type": "b"}
    y = np.float32([[[expected]]])
    check("resample", y, atol=0, x=x, coordinates=points, **modes, **from_the_compiler)


@pytest.mark.parametrize("sampling", ["bilinear", "nearest"])
def test_resample_at_points_that_are_not_finite(sampling):
    x, points = np.float32([[[[1, 2, 3]]]]), np.float32([[[[np.inf, 0], [-1e30, 0], [np.nan, 0]]]])
    modes = sampler(sampling, "constant", False, "unnormalized", 7.0)
    check("resample", np.float32([[[[7, 7, np.nan]]]]), x=x, coordinates=points, **modes)


@pytest.mark.filterwarnings("ignore:Since version")
@pytest.mark.parametrize(("matrices", "height"), [(1, 3), (2, 3), (2, 1)])
def test_affine_is_pytorchs(matrices, height):
    x, theta = normal(2, 3, 4, 5), normal(matrices, 2, 3) / 2
    points = F.affine_grid(torch.tensor(theta).expand(2, 2, 3), [2, 3, height, 6], True)
    y = F.grid_sample(torch.tensor(x), points, align_corners=True).numpy()
    arguments = {
        "transform_matrix": theta.reshape(-1, 6),
        "output_height": height,
        "output_width": 6,
    }
    check("affine", y, atol=1e-5, x=x, **arguments, **sampler("bilinear", "constant", True))


@pytest.mark.parametrize("mode", MODES)
def test_crop_resize_is_a_crop_and_then_a_resize(mode):
    x, boxes = normal(2, 3, 8, 9), np.float32([[1, 2, 5, 8], [0, 0, 7, 3], [4, 4, 4, 6]])
    y = [
        interpolated(
            x[i, :, t : b + 1, a : z + 1], grid(b - t + 1, 3, mode), grid(z - a + 1, 5, mode)
        )
        for i, (t, a, b, z) in zip([1, 0, 1], boxes.astype(int), strict=True)
    ]
    arguments = {"target_height": 3, "target_width": 5, "sampling_mode": mode}
    indices = np.int32([1, 0, 1])
    check("crop_resize", np.stack(y), atol=1e-5, x=x, boxes=boxes, box_indices=indices, **arguments)


@pytest.mark.parametrize(
    ("box", "arguments"),
    [
        ([2, 1, 6, 3], {"box_coordinate_mode": "CORNERS_WIDTH_FIRST"}),
        ([2, 4, 2, 4], {"box_coordinate_mode": "CENTER_SIZE_HEIGHT_FIRST"}),
        ([4, 2, 4, 2], {"box_coordinate_mode": "CENTER_SIZE_WIDTH_FIRST"}),
        ([4, 8, 12, 24], {"spatial_scale": 0.25}),
        ([0.25, 0.25, 0.75, 0.75], {"normalized_coordinates": True}),
    ],
)
def test_each_way_to_give_a_box(box, arguments):
    x, sizes = normal(1, 2, 5, 9), {"target_height": 3, "target_width": 5}
    check("crop_resize", x[..., 1:4, 2:7], x=x, boxes=np.float32([box]), **sizes, **arguments)


def test_a_box_that_ends_on_the_edge_stays_inside():
    x, starts = np.ones((1, 1, 38, 54), np.float32), rng.random((200, 2))
    boxes = np.hstack([starts, np.ones_like(starts)])
    arguments = {"normalized_coordinates": True, "sampling_mode": "ALIGN_CORNERS"}
    arguments |= {"target_height": 7, "target_width": 7, "box_indices": np.zeros(200, int)}
    check("crop_resize", np.ones((200, 1, 7, 7)), x=x, boxes=boxes, **arguments)


def test_before_ios17_a_box_is_cut_from_every_image():
    x, roi = normal(3, 2, 4, 4), np.float32([[0, 0, 1, 1], [2, 1, 3, 2]]).reshape(2, 1, 4, 1, 1)
    sizes = {"target_height": 2, "target_width": 2}
    y = run("crop_resize", "tensor<fp32, [2, 3, 2, 2, 2]>", opset=16, x=x, roi=roi, **sizes)
    np.testing.assert_array_equal(y, [x[..., :2, :2], x[..., 2:, 1:3]])


def test_no_boxes():
    arguments = {"boxes": normal(0, 4), "box_indices": np.zeros(0, int), "target_height": 2}
    check("crop_resize", normal(0, 3, 2, 1), x=normal(1, 3, 4, 4), **arguments)
