import numpy as np
import onnx_ir as ir
import onnxruntime

from offchip.graph.builder import Builder
from offchip.graph.clone import clone
from offchip.graph.rewrites import tidy


def test_a_clone_computes_the_same_and_is_rewritten_alone():
    g = Builder()
    x = g.input("x", np.float32, [2, 3])
    same = g.Transpose(g.Transpose(x))
    with g.subgraph() as doubled:
        g.output(None, same * 2)
    with g.subgraph() as negated:
        g.output(None, -same)
    branches = {"then_branch": doubled, "else_branch": negated}
    positive = g.Greater(g.ReduceSum(x, keepdims=0), 0)
    g.output("y", g.node("If", [positive], branches, [g.value(np.float32, [2, 3])])[0])
    model = g.finish()
    before = ir.to_proto(model).SerializeToString()

    tidy(copy := clone(model))

    assert ir.to_proto(model).SerializeToString() == before
    assert "Transpose" not in {node.op_type for node in copy.graph}
    session = onnxruntime.InferenceSession(ir.to_proto(copy).SerializeToString())
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(session.run(None, {"x": values})[0], 2 * values)
    np.testing.assert_array_equal(session.run(None, {"x": -values})[0], values)
