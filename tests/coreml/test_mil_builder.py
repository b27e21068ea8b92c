import mil
import numpy as np
import pytest

from offchip.formats.coreml.mil.printer import program_text
from offchip.formats.coreml.mil.program import Program, TensorType
from offchip.formats.coreml.mil_builder import MilBuilder
from offchip.graph.weight import Weight


def loaded(mb, **outputs):
    return mil.load(program_text(Program({"main": mb.function(outputs)})))


def test_types_follow_from_the_lowerings():
    mb = MilBuilder(17)
    x = mb.input("x", "fp16", (None, 3))
    weight = np.arange(12.0).reshape(4, 3)
    hidden = mb.relu(x=mb.linear(x=x, weight=weight)) * 0.5
    values, indices = mb.op("topk", {"x": hidden, "k": 2, "axis": -1}, 2)
    joined = mb.concat(values=[values, hidden], axis=1, interleave=False)
    assert joined.type == TensorType("fp16", (None, 6))
    assert indices.type == TensorType("int32", (None, 2))
    assert mb.greater(x=x, y=0.0).type == TensorType("bool", (None, 3))
    assert mb.cast(x=indices, dtype="fp32").dtype == "fp32"
    assert mb.shape(x=mb.const(weight)).known.tolist() == [4, 3]

    found = loaded(mb, y=joined).predict({"x": [[1, 0, 0]]})
    assert found["y"].tolist() == [[4.5, 3, 0, 1.5, 3, 4.5]]


def test_a_loop_counts_down():
    mb = MilBuilder(17)
    n, total = mb.input("n", "int32", (1,)), mb.const([0])
    kinds = [n.type, total.type]
    with mb.block(kinds) as test:
        test.outputs = [mb.greater(x=test.inputs[0], y=0)]
    with mb.block(kinds) as body:
        left, so_far = body.inputs
        body.outputs = [left - 1, so_far + left]
    _, total = mb.op("while_loop", {"loop_vars": [n, total]}, kinds, blocks=[test, body])
    assert loaded(mb, y=total).predict({"n": [10]})["y"] == 55


def test_a_weight_is_not_read_and_what_is_unused_is_left_out():
    mb = MilBuilder(17)
    x = mb.input("x", "fp32", (1, 2000))
    y = mb.linear(x=x, weight=Weight(pytest.fail, (5, 2000), np.float32))
    mb.exp(x=y + 1.0)
    kinds = [op.kind for op in mb.function({"y": y}).body.operations]
    assert (y.shape, kinds) == ((1, 5), ["const", "const", "linear", "identity"])


def test_defaults_are_written_out_in_the_type_of_their_group():
    mb = MilBuilder(17)
    x = mb.input("x", "fp16", (1, 2, 5))
    y = mb.linear(x=mb.conv(x=x, weight=np.ones((3, 2, 1))), weight=np.ones((4, 5)))
    ops = {op.outputs[0].name: op for op in mb.function({"y": y}).body.operations}
    wanted = {"x", "weight", "strides", "pad_type", "pad", "dilations", "groups"}
    assert set(ops["conv"].arguments) == wanted
    (bias,) = ops["linear"].arguments["bias"]
    assert ops[bias].outputs[0].type == TensorType("fp16", (4,))


def test_a_refined_size_is_declared_and_passed_on():
    mb = MilBuilder(17)
    x, shape = mb.input("x", "fp32", (None,)), mb.input("sizes", "int32", (2,))
    mb.stem = "state"
    rows = mb.refined(mb.reshape(x=x, shape=shape), (None, 3))
    assert mb.relu(x=rows).shape == (None, 3)
    reshape, _ = mb.function({"y": rows}).body.operations
    assert (rows.name, reshape.outputs[0].type.shape) == ("state_1", (None, 3))
