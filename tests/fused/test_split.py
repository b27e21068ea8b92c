"""Graphs that run in parts, against ONNX Runtime."""

import numpy as np
import onnx_ir as ir
import pytest
from fused.test_random_graphs import Maker

import offchip
from offchip.base.origin import Origin
from offchip.engines.base import BrokenAssumption
from offchip.engines.split import prepare as split
from offchip.engines.split.engine import SplitEngine
from offchip.errors import InputError


def has_product(nodes):
    return any(node.op_type == "MatMul" for node in nodes)


def in_parts(graphs, body, *feeds, dims=None, repays=has_product):
    """The engine of each part. The results must be ONNX Runtime's."""
    folder = graphs.folders.mktemp("split")
    if not split.prepare(graphs.model(body, feeds[0], dims), folder, graphs.target, False, repays):
        return None
    engine, reference = SplitEngine(folder, 2), graphs.reference(body, feeds[0], dims)
    for inputs in feeds:
        for actual, expected in zip(engine.run(inputs), reference(inputs), strict=True):
            np.testing.assert_allclose(
                actual, expected, atol=1e-4 * np.abs(expected).max(initial=1)
            )
    return [part.name for part, _ in engine._parts]


def test_sizes_that_depend_on_data_pass_between_parts(graphs, normal):
    weight = normal(9, 9)

    def body(g, x):
        y = g.MatMul(x, weight)
        chosen = g.Squeeze(g.NonZero(g.Greater(g.ReduceSum(y, [1], keepdims=0), 0.0)), [0])
        z = g.MatMul(g.Gather(y, chosen), weight)
        return [g.Reshape(z, g.vector(g.size(chosen, 0), 3, 3)), g.Sinh(z * 0.1), y, x]

    parts = in_parts(graphs, body, [normal(20, 9)], [normal(7, 9)], dims=[["n", 9]])
    assert parts == ["fused", "onnxruntime", "fused", "onnxruntime"]


def test_an_op_that_it_has_only_in_other_forms_is_set_aside(graphs, normal):
    def body(g, x):
        y = g.MatMul(x, x)
        g.origin = Origin("mod", "of floats")
        y = g.Mod(y, 1000.0, fmod=1)
        g.origin = Origin("matmul", "last")
        return g.MatMul(y, x)

    assert in_parts(graphs, body, [normal(8, 8)]) == ["fused", "onnxruntime", "fused"]


def test_a_branch_reads_the_results_of_a_fused_part(graphs, normal):
    def body(g, x, flag):
        y, branches = g.MatMul(x, x), {}
        for name, factor in (("then_branch", 2.0), ("else_branch", 3.0)):
            with g.subgraph() as branches[name]:
                g.output(None, y * factor)
        return g.node("If", [flag], branches, [g.value(np.float32, [8, 8])])

    feeds = ([normal(8, 8), np.array(flag)] for flag in (True, False))
    assert in_parts(graphs, body, *feeds) == ["fused", "onnxruntime"]


def test_nothing_is_split_where_no_part_repays_it(graphs, normal):
    assert in_parts(graphs, lambda g, x: g.Sinh(x) + x, [normal(8)]) is None


class LackingMaker(Maker):
    def op_lacking(self, x):
        return self.g.Sinh(self.g.Tanh(x))

    op_lacking_again = op_lacking_once_more = op_lacking


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 100))]
)
def test_random_graph_in_parts(graphs, normal, seed):
    def body(g, x):
        return LackingMaker(g, seed).grow([g.Sinh(x)], 12)

    assert in_parts(graphs, body, [normal(3, 5, 8)], repays=lambda nodes: len(nodes) > 1)


@pytest.fixture
def saved(graphs, normal, tmp_path):
    """Positive rows of `x` times a large weight, and then the rows of that which `picks` names."""
    weight = normal(1024, 1024) / 32

    def body(g, x, picks):
        chosen = g.Squeeze(g.NonZero(g.Greater(g.ReduceSum(x, [1], keepdims=0), 0.0)), [0])
        return g.Gather(g.MatMul(g.Gather(x, chosen), weight), picks)

    model = graphs.model(body, [normal(1, 1024), np.array([0])], [["n", 1024], ["p"]])
    ir.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx", weight


def test_a_model_in_parts_is_cached_and_profiled_and_reports_faults(saved, normal):
    (path, weight), x = saved, np.abs(normal(3, 1024)) * np.float32([[1], [-1], [1]])
    for from_cache in (False, True):
        model, inputs = offchip.load(path), {"x0": x, "x1": [1, 0]}
        assert model._loaded.from_cache == from_cache and "in parts" in model._loaded.engine_reason
        np.testing.assert_allclose(model.predict(inputs)["y0"], x[[2, 0]] @ weight, atol=1e-4)
    assert {"MatMul", "NonZero"} <= {cost.origin[0] for cost in model._loaded.profile(inputs, 1)}
    with pytest.raises(InputError, match="out of range"):
        model.predict({"x0": x, "x1": [2]})


def test_an_empty_tensor_between_parts_goes_to_onnx_runtime(saved):
    model = offchip.load(saved[0])
    x, picks = -np.ones((2, 1024), np.float32), np.zeros(0, np.int64)
    assert model.predict({"x0": x, "x1": picks})["y0"].shape == (0, 1024)
    with pytest.raises(BrokenAssumption):
        model._loaded.engine._engine.run([x, picks])
