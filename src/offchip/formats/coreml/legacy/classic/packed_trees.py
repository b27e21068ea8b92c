"""_B0000.DAT, the file in which a compiled tree ensemble has its trees.

After a header come the branches, as records in pre-order with the true child first. Then come the
record of each root, the dimensions that the leaves add to, and their values. A field whose
meaning is not established must be zero, or NotImplementedError names it.
"""

from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from offchip.formats.coreml.containers.cursor import Cursor
from offchip.formats.coreml.legacy.classic import tree_tables as tables
from offchip.formats.coreml.proto import Message
from offchip.spec import Array

_IN_FLOAT64 = 8  # a flag beside the layout
_ANY_TEST = 4  # the family in which a record names its test. In the others, a bit negates one
_TESTS_BY_FAMILY = [(tables.AT_MOST, tables.ABOVE)] * 2 + [(tables.BELOW, tables.AT_LEAST)] * 2

_Terms = list[tuple[int, float]]  # what a leaf adds to which dimensions


class _Layout(IntEnum):
    """How the leaves are kept."""

    SCALAR = 3  # one value each, for a prediction of one dimension
    SINGLE = 4  # one value each, with its dimension
    SPARSE = 5  # several values each, with their dimensions and a mark on the last
    DENSE = 6  # a value for every dimension


class _Header(NamedTuple):
    """Widths are in bits."""

    record_bytes: int
    feature_width: int
    flags_width: int
    child_width: int
    dimension_width: int
    family: int


class _Branch(NamedTuple):
    feature: int
    test: int
    threshold: float
    missing_is_true: bool
    true_is_leaf: bool
    false_is_leaf: bool
    child: int  # where its first leaf is in its tree, or else how far ahead its false child is


def unpack_trees(cursor: Cursor, model: Message) -> None:
    """Fill a `TreeEnsembleRegressor` or a `TreeEnsembleClassifier`."""
    first, flags, dimensions = cursor.numbers("<QQQ")
    if first or flags & ~_IN_FLOAT64 not in set(_Layout):
        raise NotImplementedError(f"trees that start with the numbers {first} and {flags}")
    layout, dtype = _Layout(flags & ~_IN_FLOAT64), np.dtype("<f8" if flags & _IN_FLOAT64 else "<f4")
    ensemble = model.treeEnsemble
    ensemble.numPredictionDimensions = dimensions
    ensemble.basePredictionValue.extend(cursor.array("<f8", dimensions).tolist())
    header = _header(cursor, dimensions, dtype)
    branches = _branches(cursor, header, dtype)
    roots, marks = _packed(cursor), _packed(cursor)
    values = cursor.array(dtype, cursor.number("<Q"))
    cursor.align(8)
    _packed(cursor)  # where each tree's values start, which follows from their order
    model.postEvaluationTransform = cursor.number("<I") % 2**31
    if cursor.left:
        raise NotImplementedError(f"{cursor.left:,} bytes more than its known fields")

    bounds = [*roots.tolist(), len(branches)]
    try:
        if bounds[0] or any(start >= end for start, end in pairwise(bounds)):
            raise ValueError("the roots are out of order")
        leaves = _leaves(layout, dimensions, header.dimension_width, marks, values)
        for tree, (start, end) in enumerate(pairwise(bounds)):
            _add_tree(ensemble, tree, branches[start:end], leaves, layout)
        if next(leaves, None) is not None:
            raise ValueError("some values belong to no leaf")
    except (ValueError, StopIteration):
        raise cursor.damaged() from None


def _header(cursor: Cursor, dimensions: int, dtype: np.dtype[np.generic]) -> _Header:
    before, record_bytes, feature, flags, child, between = cursor.numbers("<IHBBBB")
    dimension, family, *after, repeated = cursor.numbers("<xBxBHQQ")
    if before or between or any(after):
        raise NotImplementedError("a reserved field of its trees' header that is not 0")
    if family > _ANY_TEST or flags != (6 if family == _ANY_TEST else 4):
        raise NotImplementedError(f"tests of the family {family}, in {flags} bits")
    tag_bytes = (feature + flags + child + 7) // 8
    if repeated != dimensions or record_bytes != tag_bytes + dtype.itemsize:
        raise cursor.damaged()
    return _Header(record_bytes, feature, flags, child, dimension, family)


def _branches(cursor: Cursor, header: _Header, dtype: np.dtype[np.generic]) -> list[_Branch]:
    tag_bytes = header.record_bytes - dtype.itemsize
    count, spare = divmod(cursor.number("<Q"), header.record_bytes)
    if spare or not count:
        raise cursor.damaged()
    records = cursor.array([("tag", f"V{tag_bytes}"), ("threshold", dtype)], count)
    cursor.align(8)

    def branch(tag: int, threshold: float) -> _Branch:
        flags, feature = divmod(tag, 2**header.feature_width)
        code = flags % 2**header.flags_width >> 3
        test = code if header.family == _ANY_TEST else _TESTS_BY_FAMILY[header.family][code]
        if test >= tables.LEAF:
            raise cursor.damaged()
        true_is_leaf, false_is_leaf, missing_is_true = (bool(flags & bit) for bit in (1, 2, 4))
        child = tag >> (8 * tag_bytes - header.child_width)
        return _Branch(
            feature, test, threshold, missing_is_true, true_is_leaf, false_is_leaf, child
        )

    # The last record is all zeros.
    return [branch(int.from_bytes(tag, "little"), x) for tag, x in records[:-1].tolist()]


def _packed(cursor: Cursor) -> Array:
    """Integers of any width, from the least significant bit on."""
    reserved, width, count, words = cursor.numbers("<IIQQ")
    if reserved:
        raise NotImplementedError("a reserved field of a packed array that is not 0")
    if not count:
        return np.zeros(0, np.int64)
    if cursor.number("<Q") != words or not 0 < width < 63 or count * width > words * 64:
        raise cursor.damaged()
    bits = np.unpackbits(cursor.array("u1", 8 * words), count=count * width, bitorder="little")
    return np.asarray(bits.reshape(count, width) @ 2 ** np.arange(width))


def _leaves(
    layout: _Layout, dimensions: int, mark_width: int, marks: Array, values: Array
) -> Iterator[_Terms]:
    """Those of all the trees, in the order of the branches that they hang from."""
    if layout in (_Layout.SCALAR, _Layout.DENSE):
        yield from (list(enumerate(row)) for row in values.reshape(-1, dimensions).tolist())
        return
    terms = []
    for mark, value in zip(marks.tolist(), values.tolist(), strict=True):
        is_last, dimension = divmod(mark, 2 ** max(mark_width - 1, 0))
        terms.append((mark if layout == _Layout.SINGLE else dimension, value))
        if is_last or layout == _Layout.SINGLE:
            yield terms
            terms = []


def _add_tree(
    ensemble: Message, tree: int, branches: list[_Branch], leaves: Iterator[_Terms], layout: _Layout
) -> None:
    """A branch is numbered by its record, and the leaves are numbered after all of those."""
    next_id, position = len(branches), 0
    for number, branch in enumerate(branches):
        if branch.false_is_leaf and branch.child != position:
            raise ValueError("a leaf is out of order")
        if branch.true_is_leaf and not branch.false_is_leaf:
            raise NotImplementedError("a branch whose only leaf is its true child")
        children = [number + 1, number + branch.child]
        for side, is_leaf in enumerate((branch.true_is_leaf, branch.false_is_leaf)):
            if is_leaf:
                terms = next(leaves)
                _add_leaf(ensemble, tree, next_id, terms)
                children[side], next_id = next_id, next_id + 1
                position += len(terms) if layout == _Layout.SPARSE else 1
            elif children[side] >= len(branches):
                raise ValueError("a child is past the end of its tree")
        ensemble.nodes.add(
            treeId=tree,
            nodeId=number,
            nodeBehavior=branch.test,
            branchFeatureIndex=branch.feature,
            branchFeatureValue=branch.threshold,
            trueChildNodeId=children[0],
            falseChildNodeId=children[1],
            missingValueTracksTrueChild=branch.missing_is_true,
        )


def _add_leaf(ensemble: Message, tree: int, number: int, terms: _Terms) -> None:
    leaf = ensemble.nodes.add(treeId=tree, nodeId=number, nodeBehavior=tables.LEAF)
    for dimension, value in terms:
        leaf.evaluationInfo.add(evaluationIndex=dimension, evaluationValue=value)
