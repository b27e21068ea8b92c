"""A compressed weight keeps its structure, and its values, as it is rearranged."""

import math

import numpy as np
import pytest
from fused.forms import FORMS, made

from offchip.graph.builder import Builder
from offchip.graph.compression import Compressed


def with_blocks(shape, block):
    return Compressed(shape, block, 4, True, codes=None)


@pytest.mark.parametrize(
    ("shape", "block", "new_shape", "new_block"),
    [
        ((64, 256), (1, 256), (64, 4, 64), (1, 4, 64)),
        ((64, 256), (1, 32), (8, 8, 256, 1), (1, 1, 32, 1)),
        ((64, 256), (1, 32), (64, 8, 32), (1, 1, 32)),
        ((64, 256), (1, 32), (64, 16, 16), (1, 2, 16)),
        ((64, 256), (1, 256), (16384,), (256,)),
        ((64, 256), (64, 256), (128, 128), (128, 128)),
        ((3, 3, 64, 10), (3, 3, 32, 1), (576, 10), (32, 1)),
        ((6, 100), (1, 32), (2, 3, 100), (1, 1, 32)),
        ((6, 100), (1, 32), (600,), (4,)),
        ((6, 10), (6, 1), (60,), (1,)),
    ],
)
def test_blocks_after_a_reshape(shape, block, new_shape, new_block):
    assert with_blocks(shape, block).reshaped(new_shape).block == new_block


@pytest.mark.parametrize(
    ("part", "length"),
    [(slice(64, 200), 32), (slice(8, None), 8), (slice(3, 20), 17), (slice(None, None, -2), 16)],
)
def test_blocks_after_a_slice(part, length):
    assert with_blocks((4, 256), (1, 32)).sliced(1, part).block == (1, length)


def random_shape(rng, size):
    shape = []
    for _ in range(rng.integers(0, 4)):
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return (*shape, size)


@pytest.mark.parametrize("form", [name for name in FORMS if name != "plain"])
def test_random_rearrangements_keep_the_values(form):
    rng = np.random.default_rng(0)
    weight, exact = made(form, (72, 30), np.float32)
    for _ in range(40):
        compressed, values = weight.compressed, exact
        for move in rng.integers(0, 3, 4):
            if move == 0:
                order = rng.permutation(values.ndim).tolist()
                compressed, values = compressed.transposed(order), values.transpose(order)
            elif move == 1:
                shape = random_shape(rng, values.size)
                compressed, values = compressed.reshaped(shape), values.reshape(shape)
            else:
                axis = int(rng.integers(values.ndim))
                part = slice(rng.integers(values.shape[axis]), None, rng.choice([1, 1, 2, -1]))
                compressed = compressed.sliced(axis, part)
                values = values[(slice(None),) * axis + (part,)]
            np.testing.assert_array_equal(compressed.decoded(), values)


def test_folding_keeps_the_structure_and_the_declared_arithmetic():
    g, (weight, exact) = Builder(), made("int4 in blocks", (128, 96), np.float16)
    for x in g.constant(weight), g.widened(g.constant(weight)):
        y = g.Slice(g.Unsqueeze(g.Transpose(x), [0]), [32, 10], [999, 58], [-1, 1])
        y = g.reshape(y, [4, 12, 96]).weight
        assert (y.compressed.block, y.compressed.bits) == ((1, 1, 32), 4)
        assert y.compressed.scale().size == math.prod(y.compressed.grid) == 48 * 3
        np.testing.assert_array_equal(y.compressed.decoded().reshape(48, 96), exact.T[10:58, 32:])
        assert y.half_precision == (x.weight is weight)
    assert (g.constant(weight) * 2.0).weight.compressed is None
