"""The models to compare on. Each is one op, on inputs that tell its possible readings apart.

All but the common ops follow the table of chosen behaviours in docs/ops.md.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
NAN, INF = float("nan"), float("inf")


@dataclass(frozen=True)
class Input:
    """An argument that is given at run time, so that the converter cannot fold the op."""

    array: Array


@dataclass(frozen=True)
class Case:
    op: str
    question: str
    arguments: dict[str, Any]
    ios: int

    @property
    def name(self) -> str:
        return f"{self.op}-{self.question.replace(' ', '-')}"

    @property
    def inputs(self) -> dict[str, Array]:
        return {key: x.array for key, x in self.arguments.items() if isinstance(x, Input)}


def case(op: str, question: str, /, **arguments: Any) -> Case:
    """The argument `ios` is not the op's: it chooses the opset."""
    ios = arguments.pop("ios", 18)
    return Case(op, question, arguments, ios)


def floats(values: ArrayLike) -> Input:
    return Input(np.array(values, np.float32))


def integers(values: ArrayLike) -> Input:
    return Input(np.array(values, np.int32))


def counting(*shape: int) -> Input:
    """1, 2, 3 and so on, so that a result shows where each element came from."""
    return floats(np.arange(1, np.prod(shape) + 1).reshape(shape))


def weight(*shape: int) -> Array:
    """Values that fp16 holds exactly."""
    normal = np.random.default_rng(shape).normal(size=shape) / np.sqrt(shape[-1])
    return np.asarray(normal.astype(np.float16), np.float32)


def noise(*shape: int) -> Input:
    return floats(np.random.default_rng([1, *shape]).normal(size=shape).astype(np.float16))


def _arithmetic() -> Iterator[Case]:
    for op in ("mod", "floor_div", "real_div"):
        for kind in (integers, floats):
            x, y = kind([-7, 7, -7, 7]), kind([2, -2, -2, 2])
            yield case(op, f"signs of {kind.__name__}", x=x, y=y)
    yield case("floor_div", "by zero", x=integers([7, 0]), y=integers([0, 0]))
    yield case("reduce_mean", "of integers", x=integers([[-7, 2], [7, -2]]), axes=[1])
    ties = floats([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5])
    yield case("round", "ties", x=ties)
    yield case(
        "quantize", "ties", input=ties, scale=1.0, zero_point=np.int8(1), output_dtype="int8"
    )
    for op in ("inverse", "log", "rsqrt"):
        yield case(op, "epsilon", x=floats([0, 0.125, 1]), epsilon=0.25)
    yield case("cast", "fractions", x=floats([-1.75, -0.5, 0.5, 1.75]), dtype="int32")
    yield case("cast", "past int8", x=integers([127, 128, 300, -129]), dtype="int8")
    fractions = np.array([[0.5], [0.75]], np.float16)
    yield case("matmul", "integers by floats", x=integers([[1, -3]]), y=fractions)
    yield case("mul", "past fp16", x=floats([300, 255]), y=floats([300, 255]))
    yield case("softplus", "large", x=floats([-20, 10, 11, 50]))
    yield case("reduce_log_sum_exp", "large", x=floats([[8] * 32, [20] * 32]), axes=[1])


def _nan_and_order() -> Iterator[Case]:
    with_nan, with_ties = floats([1, NAN, -3, 2]), floats([1, 5, 5, 1, 3])
    for op in ("maximum", "minimum"):
        yield case(op, "nan", x=with_nan, y=floats([NAN, 0, 0, 0]))
    for op in ("reduce_max", "reduce_min", "relu", "relu6", "sigmoid", "argsort"):
        yield case(op, "nan", x=with_nan)
    yield case("topk", "nan", x=with_nan, k=2)
    for op in ("reduce_argmax", "reduce_argmin", "argsort"):
        yield case(op, "ties", x=with_ties)
    yield case("topk", "ties", x=with_ties, k=4)
    yield case("topk", "unsorted", x=floats([3, 1, 4, 9, 5]), k=3, sort=False)
    yield case(
        "scaled_dot_product_attention",
        "masked row",
        query=noise(1, 2, 4),
        key=noise(1, 3, 4),
        value=counting(1, 3, 4),
        attn_mask=floats([[[0, 0, -INF], [-INF, -INF, -INF]]]),
    )


def _indexing() -> Iterator[Case]:
    data, updates = counting(4), floats([10, 20])
    for ios in (16, 17):
        for question, indices in ("negative", [-1, 0]), ("too large", [4, 0]):
            question, at = f"{question} in ios{ios}", integers(indices)
            yield case("gather", question, ios=ios, x=data, indices=at)
            yield case("gather_along_axis", question, ios=ios, x=data, indices=at)
            for op in ("scatter", "scatter_along_axis"):
                yield case(op, question, ios=ios, data=data, indices=at, updates=updates)
    for mode in ("update", "add"):
        for op, twice in ("scatter", integers([1, 1])), ("scatter_nd", integers([[1], [1]])):
            yield case(op, f"repeated {mode}", data=data, indices=twice, updates=updates, mode=mode)
    yield case("one_hot", "out of range", indices=integers([-1, 1, 3]), one_hot_vector_size=3)
    yield case("reshape", "zero", x=counting(2, 3, 4), shape=[-1, 0])
    yield case("tile", "computed zero", x=counting(2, 2), reps=integers([1, 0]))
    yield case("slice_by_index", "backward", x=counting(6), begin=[9], end=[-9], stride=[-2])
    yield case("slice_by_size", "overhang", x=counting(6), begin=integers([4]), size=[4])
    yield case("slice_update", "backward", x=data, update=updates, begin=[3], end=[0], stride=[-2])


def _pictures() -> Iterator[Case]:
    picture, pooling = counting(1, 1, 5, 5), {"kernel_sizes": [2, 2], "strides": [2, 2]}
    yield case("local_response_norm", "even size", x=counting(1, 4, 1, 2), size=2, alpha=0.5)
    yield case("avg_pool", "ceil mode", x=picture, pad_type="valid", ceil_mode=True, **pooling)
    for op in ("avg_pool", "max_pool"):
        yield case(op, "only padding", x=picture, pad_type="custom", pad=[2, 2, 2, 2], **pooling)
    factors = {"scale_factor_height": 2, "scale_factor_width": 3}
    yield case("upsample_nearest_neighbor", "pixels", x=picture, **factors)
    yield case("upsample_bilinear", "pixels", x=picture, align_corners=False, **factors)
    sizes = {"target_size_height": 3, "target_size_width": 8}
    yield case("resize_nearest_neighbor", "pixels", x=picture, **sizes)
    for mode in ("DEFAULT", "ALIGN_CORNERS", "STRICT_ALIGN_CORNERS", "UNALIGN_CORNERS"):
        yield case("resize_bilinear", mode.lower(), x=picture, sampling_mode=mode, **sizes)
        rule = {"interpolation_mode": "NEAREST_NEIGHBOR", "sampling_mode": mode}
        shape = {"shape": [1, 1, 3, 8], "resized_dims": np.uint32(2)}
        yield case("resize", f"nearest {mode.lower()}", x=picture, **shape, **rule)
    for padding in ("constant", "border", "reflection", "symmetric"):
        yield case(
            "resample",
            f"nearest ties {padding}",
            x=picture,
            coordinates=floats([[[[0.5, 1.5], [2.5, 3.5], [-1.5, 2], [5.5, 4.5]]]]),
            sampling_mode="nearest",
            padding_mode=padding,
            padding_value=-1.0,
            coordinates_mode="unnormalized",
            align_corners=True,
        )
    yield case(
        "crop_resize",
        "outside",
        x=picture,
        boxes=floats([[3, 3, 6, 6], [7, 7, 9, 9]]),
        box_indices=integers([0, 0]),
        target_height=2,
        target_width=2,
        sampling_mode="UNALIGN_CORNERS",
        pad_value=-1.0,
    )
    boxes = floats([[[4, 4, 8, 8], [5, 4, 8, 8], [20, 20, 8, 8]]])
    for question, threshold in ("ties", 0.125), ("all below the threshold", 0.875):
        limits = {"iou_threshold": 0.5, "score_threshold": threshold, "max_boxes": 3}
        scores = floats([[[0.5], [0.5], [0.25]]])
        yield case(
            "non_maximum_suppression", question, ios=16, boxes=boxes, scores=scores, **limits
        )


def _recurrent() -> Iterator[Case]:
    def layer(gates: int) -> dict[str, Any]:
        weights = {"weight_ih": weight(4 * gates, 3), "weight_hh": weight(4 * gates, 4)}
        return {"x": noise(5, 1, 3), "initial_h": noise(1, 4), "output_sequence": True, **weights}

    lstm = layer(gates=4) | {"initial_c": floats([[3, -3, 1, 0]])}
    for op, arguments in ("rnn", layer(gates=1)), ("gru", layer(gates=3)), ("lstm", lstm):
        for direction in ("forward", "reverse"):
            yield case(op, direction, direction=direction, **arguments)
    yield case("lstm", "clip", clip=0.5, **lstm)
    yield case("lstm", "hard sigmoid", recurrent_activation="hard_sigmoid", **lstm)
    yield case("lstm", "scaled tanh", cell_activation="scaled_tanh", **lstm)


def _common() -> Iterator[Case]:
    picture, tokens = noise(1, 8, 8, 8), noise(1, 8, 16)
    for op in ("gelu", "silu", "tanh", "erf", "exp", "sin", "softmax", "cumsum", "reduce_sum"):
        yield case(op, "noise", x=tokens)
    yield case("linear", "noise", x=tokens, weight=weight(8, 16), bias=weight(8))
    yield case("matmul", "noise", x=tokens, y=noise(1, 4, 16), transpose_y=True)
    yield case("scaled_dot_product_attention", "noise", query=tokens, key=tokens, value=tokens)
    for padding in ("valid", "same", "same_lower"):
        kernel = weight(4, 8, 3, 3)
        yield case("conv", padding, x=picture, weight=kernel, strides=[2, 2], pad_type=padding)
    yield case(
        "conv", "depthwise", x=picture, weight=weight(8, 1, 3, 3), groups=8, dilations=[2, 2]
    )
    yield case("conv_transpose", "noise", x=picture, weight=weight(8, 2, 3, 3), strides=[2, 2])
    yield case("layer_norm", "noise", x=tokens, axes=[-1], gamma=weight(16), beta=weight(16))
    yield case("batch_norm", "noise", x=picture, mean=weight(8), variance=weight(8) ** 2 + 1)
    for op in ("instance_norm", "l2_norm"):
        yield case(op, "noise", x=picture)
    for mode in ("reflect", "replicate"):
        yield case("pad", mode, x=counting(1, 1, 3, 3), pad=[2, 1, 0, 2], mode=mode)
    yield case("pixel_shuffle", "order", x=counting(1, 8, 2, 2), upscale_factor=2)
    yield case("depth_to_space", "order", x=counting(1, 8, 2, 2), block_size=2)
    yield case("space_to_depth", "order", x=counting(1, 2, 4, 4), block_size=2)


def _compressed() -> Iterator[Case]:
    codes, scale = np.arange(-16, 16, dtype=np.int8).reshape(4, 8), weight(4, 2) ** 2 + 0.01
    offset = np.arange(8, dtype=np.int8).reshape(4, 2)
    yield case("constexpr_blockwise_shift_scale", "blocks", data=codes, scale=scale, offset=offset)
    by_row = {"zero_point": offset[:, 0], "scale": scale[:, 0], "axis": 0}
    yield case("constexpr_affine_dequantize", "rows", ios=17, quantized_data=codes, **by_row)
    indices = (codes + 16).astype(np.uint8)
    yield case("constexpr_lut_to_dense", "table", indices=indices, lut=weight(1, 1, 256, 1))


_FAMILIES = _arithmetic, _nan_and_order, _indexing, _pictures, _recurrent, _compressed, _common
CASES = [each for family in _FAMILIES for each in family()]
