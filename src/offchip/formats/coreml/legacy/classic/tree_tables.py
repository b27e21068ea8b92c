"""The nodes of a tree ensemble as arrays, checked to be trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offchip.formats.coreml.legacy.classic.features import check_width, zeros
from offchip.formats.coreml.proto import Message
from offchip.spec import Array

# The values of TreeNodeBehavior. A branch tests how its feature compares with its threshold.
AT_MOST, BELOW, AT_LEAST, ABOVE, EQUAL, UNEQUAL, LEAF = range(7)


class TreeTables(NamedTuple):
    """A node is its place in these arrays. A leaf's children are itself."""

    roots: Array
    depth: int  # the most branches on any path
    tests: Array
    columns: Array
    thresholds: Array
    children: Array  # [nodes, 3]: for a true test, for a false one, and for a missing feature
    targets: Array  # [nodes, any]: the dimensions of the prediction that a leaf adds to
    values: Array  # what it adds to each, padded with zeros
    base: Array


def tree_tables(ensemble: Message) -> TreeTables:
    """From a `TreeEnsembleParameters` message."""
    dimensions, nodes = ensemble.numPredictionDimensions, list(ensemble.nodes)
    check_width(dimensions)
    base = np.array(ensemble.basePredictionValue or np.zeros(dimensions))
    if len(base) != dimensions:
        raise ValueError(f"it predicts {dimensions:,} numbers, but has {len(base):,} base values")
    tests = np.array([node.nodeBehavior for node in nodes], np.int32)
    if (unknown := tests[(tests < 0) | (tests > LEAF)]).size:
        raise NotImplementedError(f"the nodeBehavior with the code {unknown[0]}")
    is_branch = tests != LEAF
    columns = np.array([node.branchFeatureIndex for node in nodes], np.uint64) * is_branch
    check_width(int(columns.max(initial=0)) + 1)
    thresholds = np.array([node.branchFeatureValue for node in nodes], np.float64)
    children = _children(nodes)
    roots = _roots(nodes, children[is_branch, :2])
    depth = _depth(nodes, roots, children, is_branch)
    targets, values = _leaves(nodes, dimensions)
    return TreeTables(
        roots, depth, tests, columns.astype(np.int64), thresholds, children, targets, values, base
    )


def _children(nodes: Sequence[Message]) -> Array:
    places: dict[tuple[int, int], int] = {}
    for place, node in enumerate(nodes):
        if places.setdefault((node.treeId, node.nodeId), place) != place:
            raise ValueError(f"{_named(node)} is defined twice")

    def of(place: int, node: Message) -> tuple[int, int, int]:
        if node.nodeBehavior == LEAF:
            return place, place, place
        for child in (node.trueChildNodeId, node.falseChildNodeId):
            if (node.treeId, child) not in places:
                raise ValueError(f"{_named(node)} leads to node {child}, which is not there")
        if_true = places[node.treeId, node.trueChildNodeId]
        if_false = places[node.treeId, node.falseChildNodeId]
        return if_true, if_false, if_true if node.missingValueTracksTrueChild else if_false

    return np.array([of(*each) for each in enumerate(nodes)], np.int64).reshape(-1, 3)


def _roots(nodes: Sequence[Message], edges: Array) -> Array:
    """The nodes that are nobody's child, in the order of their trees."""
    parents = np.bincount(edges.ravel(), minlength=len(nodes))
    if parents.max(initial=0) > 1:
        raise ValueError(f"{_named(nodes[int(parents.argmax())])} is reached in more than one way")
    roots: dict[int, int] = {}
    for place in np.flatnonzero(parents == 0).tolist():
        if roots.setdefault(nodes[place].treeId, place) != place:
            raise ValueError(f"{_named(nodes[place])} is a second root: no branch leads to it")
    return np.array([roots[tree] for tree in sorted(roots)], np.int64)


def _depth(nodes: Sequence[Message], roots: Array, children: Array, is_branch: Array) -> int:
    """No node has two parents, so the walk ends. What it does not reach hangs from a cycle."""
    reached = np.zeros(len(nodes), bool)
    depth, level = 0, roots
    while True:
        reached[level] = True
        level = children[level[is_branch[level]], :2].ravel()
        if not level.size:
            break
        depth += 1
    if not reached.all():
        raise ValueError(f"{_named(nodes[int(reached.argmin())])} is in a cycle, or below one")
    return depth


def _leaves(nodes: Sequence[Message], dimensions: int) -> tuple[Array, Array]:
    leaves = {i: node.evaluationInfo for i, node in enumerate(nodes) if node.nodeBehavior == LEAF}
    most = max(map(len, leaves.values()), default=0) or 1
    targets, values = zeros(len(nodes), most, np.int64), zeros(len(nodes), most)
    for place, terms in leaves.items():
        for column, term in enumerate(terms):
            if term.evaluationIndex >= dimensions:
                raise ValueError(
                    f"{_named(nodes[place])} adds to dimension {term.evaluationIndex:,} of a"
                    f" prediction that has {dimensions:,}"
                )
            targets[place, column] = term.evaluationIndex
            values[place, column] = term.evaluationValue
    return targets, values


def _named(node: Message) -> str:
    return f"node {node.nodeId} of tree {node.treeId}"
