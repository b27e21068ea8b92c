"""Short ways to write ONNX graphs. `forms.txt` shows the notation."""

import json
import re

import numpy as np
import onnx

_SHAPE = re.compile(r"(\w+)\[([\w,]*)\]")
_OPERANDS = re.compile(r"\([^()]*\)$", re.MULTILINE)
_LITERAL = re.compile(r"\[[-\d., ]+\]|(?<!\w)-?[\d.]+")


def model_of(signature, nodes, weights=None):
    """`weights` has arrays by name."""
    weights = dict(weights or {})

    def named(literal):
        dtype = np.float32 if "." in literal[0] else np.int64
        weights[name := f"constant{len(weights)}"] = np.array(json.loads(literal[0]), dtype)
        return name

    nodes = _OPERANDS.sub(lambda operands: _LITERAL.sub(named, operands[0]), nodes)
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} main {signature} {{ {nodes} }}")
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def form(shapes, nodes):
    """From shapes such as "x[N,8] w[8,3]". All but `x` are weights."""
    sizes = dict(_SHAPE.findall(shapes))
    weights = {name: floats(each) / 2 for name, each in sizes.items() if name != "x"}
    return model_of(f"(float[{sizes['x']}] x) => (float[] y)", nodes, weights)


def floats(shape, flexible_sizes=()):
    """From a shape such as "N,8", whose letters take the sizes in turn."""
    given = iter(flexible_sizes)
    sizes = [int(size) if size.isdigit() else next(given) for size in shape.split(",")]
    return np.random.default_rng(sizes).standard_normal(sizes, np.float32)
