"""Ops that trade an image's height and width for channels or batch, or the other way round."""

from offchip.formats.coreml.ops.registry import Ints, lowering
from offchip.graph.builder import Builder
from offchip.graph.value import Value


@lowering("depth_to_space")
def depth_to_space(g: Builder, x: Value, block_size: int) -> Value:
    return g.DepthToSpace(x, blocksize=block_size, mode="DCR")


@lowering("space_to_depth")
def space_to_depth(g: Builder, x: Value, block_size: int) -> Value:
    return g.SpaceToDepth(x, blocksize=block_size)


@lowering("pixel_shuffle")
def pixel_shuffle(g: Builder, x: Value, upscale_factor: int) -> Value:
    return g.DepthToSpace(x, blocksize=upscale_factor, mode="CRD")


@lowering("pixel_unshuffle")
def pixel_unshuffle(g: Builder, x: Value, downscale_factor: int) -> Value:
    side, _ = _block([downscale_factor] * 2)
    n, c, h, w = _sizes(g, x)
    blocks = g.reshape(x, [n, c, h / side, side, w / side, side])
    moved = g.Transpose(blocks, perm=[0, 1, 3, 5, 2, 4])
    return g.reshape(moved, [n, c * side * side, h / side, w / side])


@lowering("space_to_batch")
def space_to_batch(g: Builder, x: Value, block_shape: Ints, paddings: Ints) -> Value:
    (rows, columns), (top, bottom, left, right) = _block(block_shape), _margins(paddings)
    padded = g.Pad(x, [0, 0, top, left, 0, 0, bottom, right])
    n, c, h, w = _sizes(g, padded)
    blocks = g.reshape(padded, [n, c, h / rows, rows, w / columns, columns])
    moved = g.Transpose(blocks, perm=[3, 5, 0, 1, 2, 4])
    return g.reshape(moved, [n * rows * columns, c, h / rows, w / columns])


@lowering("batch_to_space")
def batch_to_space(g: Builder, x: Value, block_shape: Ints, crops: Ints) -> Value:
    (rows, columns), (top, bottom, left, right) = _block(block_shape), _margins(crops)
    stacked, c, h, w = _sizes(g, x)
    n, height, width = stacked / (rows * columns), h * rows, w * columns
    moved = g.Transpose(g.reshape(x, [rows, columns, n, c, h, w]), perm=[2, 3, 4, 0, 5, 1])
    whole = g.reshape(moved, [n, c, height, width])
    return g.Slice(whole, [top, left], g.vector(height - bottom, width - right), [2, 3])


def _sizes(g: Builder, x: Value) -> list[Value]:
    if x.rank != 4:
        raise ValueError(f"'x' must have 4 axes, not {x.rank}")
    return [g.size(x, axis) for axis in range(4)]


def _block(sizes: Ints) -> Ints:
    if len(sizes) != 2 or min(sizes) < 1:
        raise ValueError(f"a block needs two positive sizes, not {list(sizes)}")
    return sizes


def _margins(sizes: Ints) -> Ints:
    if len(sizes) != 4 or min(sizes) < 0:
        raise ValueError(f"there must be four margins, none negative, not {list(sizes)}")
    return sizes
