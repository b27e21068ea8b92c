"""Models that contradict themselves, are too large, or need Apple's system."""

import pytest
from classic import specs
from classic.specs import AT_MOST, DOUBLE, STRING, array, model
from coreml.samples import refusal

from offchip.errors import ModelError, UnsupportedError


def trees(edit):
    spec = specs.forest([(0, AT_MOST, 0, False, {0: 1}, {0: 2})], [0], 2)
    edit(spec.treeEnsembleRegressor.treeEnsemble.nodes)
    return spec


def cycle(nodes):
    for own, other, leaf in (7, 8, 9), (8, 7, 10):
        nodes.add(treeId=1, nodeId=own, trueChildNodeId=other, falseChildNodeId=leaf)
        nodes.add(treeId=1, nodeId=leaf, nodeBehavior=specs.LEAF)


def joining(width):
    columns = [{"inputColumn": "d", "inputDimensions": width}]
    return model("featureVectorizer", {"d": specs.BY_INTEGER}, {"y": array(1)}, inputList=columns)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (trees(lambda nodes: nodes.pop()), "node 0 of tree 0 leads to node 2, which is not there"),
        (trees(lambda nodes: nodes.add(nodeId=1)), "node 1 of tree 0 is defined twice"),
        (trees(lambda nodes: nodes.add(nodeId=5, nodeBehavior=6)), "is a second root"),
        (trees(cycle), "is in a cycle"),
        (specs.forest([(5, AT_MOST, 0, False, {}, {})], [0], 2), "reads 6 numbers, but its inputs"),
        (specs.forest([{3: 1}], [0], 2), "adds to dimension 3 of a prediction that has 1"),
        (specs.forest([{0: 1}], [0, 0], 2, list("abc")), "scores 2 classes, but lists 3"),
        (specs.regressor({"x": array(3)}, [1, 2]), "reads 2 numbers, but its inputs hold 3"),
        (specs.regressor({"x": STRING}, [1]), "'x' is a string, but must be numeric"),
        (specs.neighbours([[0], [1]], [1], 1), "2 samples, but 1 labels"),
        (specs.support_vectors(labels=[1, 2]), "among 2 classes"),
        (specs.regressor({"x": array(2**40)}, [1]), "not of 1 to 4,194,304"),
        (joining(2**60), "not of 1 to 4,194,304"),
        (
            specs.pipeline({"x": DOUBLE}, {"y": DOUBLE}, specs.regressor({"z": DOUBLE}, [1])),
            "(stage 0) needs 'z', which is neither an input",
        ),
    ],
)
def test_a_contradiction_is_named(loaded, spec, cause):
    assert cause in refusal(loaded, spec, kind=ModelError)


def test_an_unknown_code_is_named(loaded):
    spec = specs.regressor({"x": DOUBLE}, [1], postEvaluationTransform=9)
    assert "postEvaluationTransform with the code 9" in refusal(loaded, spec, kind=UnsupportedError)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("textClassifier", "private form"),
        ("wordTagger", "private form"),
        ("audioFeaturePrint", "part of Apple's operating systems"),
        ("customModel", "part of the app"),
        ("linkedModel", "is not at"),
        ("itemSimilarityRecommender", "does not guess"),
    ],
)
def test_what_cannot_run_is_inspected_and_refused_by_stage(stored, cli, kind, reason):
    first = specs.mapping(specs.INTEGER, STRING, {1: "a"})
    last = model(kind, {"y": STRING}, {"label": STRING, "tags": specs.STRINGS})
    path = stored(specs.pipeline({"x": specs.INTEGER}, {"label": STRING}, first, last))
    facts = cli.json("inspect", path)
    assert (facts["stages"], facts["unsupported_ops"]) == (["categoricalMapping", kind], {kind: 1})
    message = cli.error("run", path, "-i", "x=1")
    assert f"(stage 1) is a model of the kind {kind}." in message
    assert reason in message
