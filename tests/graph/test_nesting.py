"""Branches and loops within one another run, or are refused for that reason."""

import mil
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import offchip
from offchip.errors import UnsupportedError
from offchip.formats.coreml.proto import schema

VECTOR, FLAG = "tensor<fp32, [1]>", "tensor<bool, [1]>"


def core_ml(folder, depth, kind="cond"):
    body = f"{VECTOR} y0 = square(x = x);"
    for i in range(1, depth + 1):
        inner = f"{{ {body} }} -> (y{i - 1})"
        if kind == "while_loop":
            test = f"({VECTOR} a{i}) {{ {FLAG} c{i} = less(x = a{i}, y = fp32(9)); }} -> (c{i})"
            body = f"{VECTOR} y{i} = while_loop(loop_vars = (x)) {test} ({VECTOR} b{i}) {inner};"
        else:
            flag = "bool(true)" if kind == "constant" else "p"
            body = f"{VECTOR} y{i} = cond(pred = {flag}) {inner} {{ }} -> (x);"
    body = f"{FLAG} p = greater(x = x, y = fp32(0)); {body}"
    (folder / "model.mil").write_text(mil.program(f"{VECTOR} x", body, f"y{depth}"))
    return folder


def plain_onnx(folder, depth):
    """Built from the outside in, since protobuf copies a message by parsing it."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> main (float[1] x) => (float[1] y)'
        " <float zero = {0}> { p = Greater(x, zero) }"
    )
    graph, name = model.graph, "y"
    for i in range(depth):
        node = graph.node.add(op_type="If", input=["p"], output=[name])
        no, graph = (
            node.attribute.add(name=f"{side}_branch", type=onnx.AttributeProto.GRAPH).g
            for side in ("else", "then")
        )
        no.node.append(helper.make_node("Identity", ["x"], [f"no{i}"]))
        no.output.add(name=f"no{i}")
        graph.output.add(name=(name := f"yes{i}"))
    graph.node.append(helper.make_node("Mul", ["x", "x"], [name]))
    (path := folder / "nested.onnx").write_bytes(model.SerializeToString())
    return path


def loops(folder, depth):
    return core_ml(folder, depth, "while_loop")


def constant_branches(folder, depth):
    return core_ml(folder, depth, "constant")


@pytest.mark.parametrize(
    ("build", "depth"), [(core_ml, 30), (loops, 30), (plain_onnx, 30), (constant_branches, 60)]
)
def test_the_deepest_nesting_runs_and_exports(tmp_path, build, depth):
    model, inputs = offchip.load(build(tmp_path, depth)), {"x": np.float32([3])}
    assert [y.tolist() for y in model.predict(inputs).values()] == [[9]]
    model.export_onnx(exported := tmp_path / "exported.onnx")
    assert onnxruntime.InferenceSession(exported).run(None, inputs)[0].tolist() == [9]


@pytest.mark.parametrize("depth", [31, 40, 60])
@pytest.mark.parametrize("build", [core_ml, loops, plain_onnx])
def test_deeper_nesting_is_refused_as_such(tmp_path, build, depth):
    with pytest.raises(UnsupportedError, match=r"nested .*30"):
        offchip.load(build(tmp_path, depth))


def test_loops_nested_in_conditions_do_not_double_without_end():
    def program(depth):
        body = f"{VECTOR} y0 = square(x = x);"
        for i in range(1, depth + 1):
            check = f"{FLAG} c{i} = less(x = y{i - 1}, y = a{i});"
            test = f"({VECTOR} a{i}) {{ {body} {check} }} -> (c{i})"
            blocks = f"{test} ({VECTOR} b{i}) {{ }} -> (b{i})"
            body = f"{VECTOR} y{i} = while_loop(loop_vars = (x)) {blocks};"
        return mil.program(f"{VECTOR} x", body, f"y{depth}")

    assert mil.load(program(3)).predict({"x": [3]})["y3"].tolist() == [3]
    with pytest.raises(UnsupportedError, match="nested in its condition"):
        mil.load(program(28))


def test_a_core_ml_protobuf_that_is_too_deep_is_not_called_damaged(tmp_path):
    model = schema("Model").Model(specificationVersion=9)
    block = model.mlProgram.functions["main"].block_specializations["CoreML8"]
    for _ in range(60):
        block = block.operations.add(type="cond").blocks.add()
    (path := tmp_path / "deep.mlmodel").write_bytes(model.SerializeToString())
    with pytest.raises(UnsupportedError, match="nested too deeply"):
        offchip.load(path)
