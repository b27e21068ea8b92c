"""Compiled classic models. The files are written here, after a third party's notes on the layout.

Those are docs/clean-room/coremlc-trees in apple-cross-toolchain/rules_applecross.
"""

import itertools
import math
import struct

import numpy as np
import pytest
from classic import specs
from classic.specs import ABOVE, AT_LEAST, AT_MOST, BELOW, EQUAL, UNEQUAL
from coreml.samples import coremldata, refusal, write

import offchip
from offchip.errors import ModelError, UnsupportedError

NEGATED = dict(zip(range(6), (ABOVE, AT_LEAST, BELOW, AT_MOST, UNEQUAL, EQUAL), strict=True))


def sized(data):
    return struct.pack("<Q", len(data)) + data


def width(most):
    return (most - 1).bit_length() + 1 if most else 0


def packed(values, bits=None):
    if not values:
        return struct.pack("<IIQQ", 0, 1, 0, 0)
    bits = bits or max(1, max(values).bit_length())
    words = (len(values) - 1) * bits // 64 + 3
    number = sum(value << index * bits for index, value in enumerate(values))
    return struct.pack("<IIQQQ", 0, bits, len(values), words, words) + number.to_bytes(
        8 * words, "little"
    )


def flattened(tree, records, leaves, size_of):
    """In pre-order. A branch's only leaf is its false child."""
    feature, test, threshold, missing, if_true, if_false = tree
    if isinstance(if_true, dict) and not isinstance(if_false, dict):
        test, missing, if_true, if_false = NEGATED[test], not missing, if_false, if_true
    are_leaves = [isinstance(child, dict) for child in (if_true, if_false)]
    own = len(records)
    records.append([feature, test, threshold, missing, *are_leaves, sum(map(size_of, leaves))])
    leaves += [child for child in (if_true, if_false) if isinstance(child, dict)]
    if not are_leaves[0]:
        flattened(if_true, records, leaves, size_of)
    if not are_leaves[1]:
        records[own][-1] = len(records) - own
        flattened(if_false, records, leaves, size_of)


def trees_file(trees, base, layout, family, dtype, transform=0):
    records, roots, leaves, starts = [], [], [], []
    for tree in trees:
        roots.append(len(records))
        starts.append(sum(map(len, leaves)))
        flattened(tree, records, own := [], len if layout == 5 else lambda leaf: 1)
        leaves += own
    c, d, e = width(max(record[0] for record in records)), 6 if family == 4 else 4, width(40)
    tag_bytes, body = math.ceil((c + d + e) / 8), b""
    for feature, test, threshold, missing, true_is_leaf, false_is_leaf, child in records:
        code = test if family == 4 else test in (ABOVE, AT_LEAST)
        flags = true_is_leaf | false_is_leaf << 1 | missing << 2 | code << 3
        tag = feature | flags << c | child << 8 * tag_bytes - e
        body += tag.to_bytes(tag_bytes, "little") + dtype(threshold).tobytes()
    record_bytes, dimensions = tag_bytes + dtype().itemsize, len(base)
    terms = [(i, x, i == max(leaf)) for leaf in leaves for i, x in sorted(leaf.items())]
    h = width(dimensions - 1) + (layout == 5)
    marks = {4: [i for i, _, _ in terms], 5: [i | last << max(h - 1, 0) for i, _, last in terms]}
    values = [x for _, x, _ in terms]
    if layout == 6:
        values = [leaf.get(i, 0) for leaf in leaves for i in range(dimensions)]

    data = struct.pack("<QQQ", 0, layout | 8 * (dtype is np.float64), dimensions)
    data += np.float64(base).tobytes() + struct.pack("<IHBBBB", 0, record_bytes, c, d, e, 0)
    data += struct.pack("<BBBBHQQ", width(len(records)), h, 0, family, 0, 0, dimensions)
    data += sized(body + bytes(record_bytes))
    data += bytes(-len(data) % 8) + packed(roots)
    data += packed(marks.get(layout), h if layout == 5 else None)
    data += struct.pack("<Q", len(values)) + dtype(values).tobytes()
    data += bytes(-len(data) % 8) + packed(starts if layout == 5 else [])
    return data + struct.pack("<I", transform)


def forest(tests, leaves):
    """Each arrangement of leaves and branches below a branch."""
    test, leaf = itertools.cycle(tests), itertools.cycle(leaves)

    def branch(feature, if_true=None, if_false=None):
        return feature, next(test), 0.5, feature == 1, if_true or next(leaf), if_false or next(leaf)

    return [branch(0), branch(2, branch(1, None, branch(0)), branch(0, branch(1)))]


def bundle(folder, trees, base, layout=3, family=0, dtype=np.float32, labels=None, transform=0):
    rest = struct.pack("<Q", 0) + sized(b"_B0000.DAT") + struct.pack("<Q", len(base))
    if labels:
        rest += struct.pack("<Q", len(labels)) + b"".join(sized(x.encode()) for x in labels)
        rest += struct.pack("<Q", 0)
    description = specs.forest(trees, base, 3, labels).description
    files = {
        "coremldata.bin": coremldata(description, rest, 402 if labels else 302),
        "_B0000.DAT": trees_file(trees, base, layout, family, dtype, transform),
    }
    return write(folder, files)


@pytest.mark.parametrize(
    ("layout", "family", "tests", "dtype", "leaves"),
    [
        (3, 0, [AT_MOST, ABOVE], np.float32, [{0: 2.0**n} for n in range(8)]),
        (4, 2, [BELOW, AT_LEAST], np.float64, [{n % 3: 0.1 * n} for n in range(8)]),
        (5, 4, range(6), np.float32, [{0: 1, 2: 2}, {1: 4}, {0: 8, 1: 16, 2: 32}]),
        (6, 4, range(5, -1, -1), np.float64, [{0: n, 1: 0.1 * n, 2: -n} for n in range(8)]),
    ],
)
def test_each_layout_of_packed_trees(tmp_path, layout, family, tests, dtype, leaves):
    trees, base = forest(tests, leaves), [0.25] if layout == 3 else [1, 2, 3]
    model = offchip.load(bundle(tmp_path, trees, base, layout, family, dtype))
    for x in itertools.product([0, 0.5, 1, math.nan], repeat=3):
        np.testing.assert_allclose(model.predict({"x": x})["y"], specs.walked(trees, base, x))


def test_a_compiled_classifier_has_its_labels_and_its_transform(tmp_path):
    trees = [(0, AT_MOST, 0, False, {0: -1}, {0: 2})]
    model = offchip.load(bundle(tmp_path, trees, [0], labels=["no", "sí"], transform=2))
    result = model.predict({"x": [1, 0, 0]})
    assert (result["label"], result["p"]["sí"]) == ("sí", pytest.approx(1 / (1 + math.exp(-2))))


def test_damaged_trees_and_unknown_fields_are_refused(tmp_path):
    file = bundle(tmp_path, forest([AT_MOST], [{0: 1}]), [0]) / "_B0000.DAT"
    data = file.read_bytes()
    for end in range(1, len(data), 7):
        file.write_bytes(data[:end])
        assert "_B0000.DAT is truncated or damaged" in refusal(offchip.load, tmp_path)
    file.write_bytes(data + bytes(4))
    assert "4 bytes more than its known" in refusal(offchip.load, tmp_path, kind=UnsupportedError)
    file.unlink()
    assert "_B0000.DAT is missing" in refusal(offchip.load, tmp_path, kind=ModelError)
