import json
import re

import numpy as np
import pytest
import torch
from ryzen.tools import in_blocks

from offchip.formats.ryzen import bfp, constants
from offchip.formats.ryzen.packing import Conv, Gemm, MatMul, Plain, UnbiasedGemm

RNG = np.random.default_rng(0)


def vectors(samples):
    for path in sorted((samples / "generated_with_amd_reference").glob("*.npz")):
        data, tile = np.load(path), tuple(map(int, re.findall(r"_t\w(\d+)", path.stem)))
        weight = data["weight_KN" if "gemm" in path.name else "weight_OHWI"]
        part = (Gemm if weight.ndim == 2 else Conv)(weight.shape, tile)
        yield part, weight, data["bias"], data["packed"]


def test_blocks_are_amds(samples):
    path = samples / "generated_with_amd_reference" / "bfp16_blocks.json"
    cases = [case for case in json.loads(path.read_text()).values() if "input" in case]
    assert len(cases) >= 4
    for case in cases:
        values = np.array(case["input"], np.float32)
        assert bfp.encode(values).tobytes().hex() == case["dd_bytes"]
        assert bfp.decode(bfp.encode(values)).tolist() == case["dd_decoded"]
        assert bfp.decode(bfp.encode(values, "nearest")).tolist() == case["quark_half_even"]


def test_zeros_are_nine_zero_bytes_and_non_finite_values_are_refused():
    assert bfp.encode(np.zeros(8)).tobytes() == bytes(9)
    for value in np.nan, np.inf:
        with pytest.raises(ValueError, match="NaN or infinity"):
            bfp.encode(np.full(8, value))


def test_packing_is_byte_identical_to_amds(samples):
    cases = list(vectors(samples))
    assert len(cases) == 7
    for part, weight, bias, packed in cases:
        assert part.size == packed.size
        assert part.pack(weight, bias, "toward-zero").tobytes() == packed.tobytes()


def test_packing_gives_amds_golden_file(samples):
    folder = samples / "sdconv_golden"
    weight, bias = (np.load(next(folder.glob(f"*_{name}32.npy"))) for name in ("wts", "bias"))
    words = [int(word, 16) for word in next(folder.glob("*.txt")).read_text().split()]
    packed = Conv(weight.shape, (64, 16)).pack(weight, bias, "toward-zero")
    assert packed.tobytes() == np.array(words, "<u4").tobytes()


def test_amds_bytes_give_back_their_tiles_and_values(samples):
    for part, weight, bias, packed in vectors(samples):
        assert constants.tiled([type(part)(part.shape)], packed) == [part]
        expected = in_blocks(torch.tensor(weight), 0 if weight.ndim == 2 else 3)
        np.testing.assert_array_equal(part.weight(packed), expected)
        kept = bias if weight.ndim == 4 else (bias.view(np.uint32) & 0xFFFF0000).view(np.float32)
        np.testing.assert_array_equal(part.bias(packed), kept)


def test_each_of_amds_tilings_is_recovered_even_without_biases(samples):
    lines = (samples / "derived_tables" / "tiles.tsv").read_text().splitlines()[1:]
    tilings = {(op, int(i), int(o)) for op, _, i, o in map(str.split, lines) if op != "matmul"}
    for op, i, o in sorted(tilings):
        part = Gemm((2 * i, 2 * o), (i, o)) if op == "gemm" else Conv((2 * o, 1, 1, 2 * i), (i, o))
        packed = part.pack(RNG.normal(0, 0.05, part.shape), None, "nearest")
        assert constants.tiled([type(part)(part.shape)], packed) == [part]


def test_parts_of_a_fused_constant_may_be_tiled_differently():
    parts = [Gemm((64, 32), (16, 32)), Plain((8,)), Gemm((64, 32), (64, 8))]
    data = np.concatenate([p.pack(RNG.normal(size=p.shape), None, "nearest") for p in parts])
    assert constants.tiled([type(p)(p.shape) for p in parts], data) == parts


@pytest.mark.parametrize("kind", [UnbiasedGemm, MatMul])
def test_tiles_that_the_bytes_do_not_show_are_not_guessed(kind):
    packed = kind((32, 32), (16, 16)).pack(RNG.normal(size=(32, 32)), None, "nearest")
    with pytest.raises(ValueError, match="ambiguous"):
        constants.tiled([kind((32, 32))], packed)


def test_bytes_of_another_layout_are_refused():
    size = Gemm((64, 64), (32, 32)).size
    with pytest.raises(ValueError, match="bytes fit no known layout"):
        constants.tiled([Gemm((64, 64))], RNG.integers(0, 256, size, np.uint8))
    with pytest.raises(ValueError, match="size fits no known layout"):
        constants.tiled([Gemm((64, 64))], np.zeros(size + 1, np.uint8))


def test_a_matmul_lies_column_tile_first():
    weight = np.arange(16, dtype=np.float32).reshape(4, 4)
    part = MatMul((4, 4), (2, 2))
    packed = part.pack(weight, None, "nearest")
    assert bfp.from_bfloat16(packed)[:9].tolist() == [0, 1, 4, 5, 8, 9, 12, 13, 2]
    np.testing.assert_array_equal(part.weight(packed), weight)
