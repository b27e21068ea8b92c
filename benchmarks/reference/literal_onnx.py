"""Translates a reference bundle to float32 ONNX, one op at a time, with no rewriting.

That is the baseline for speed, and a second opinion for results. It shares nothing with offchip's
lowerings, and knows only the forms of arguments that the three graphs use.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from reference import mil_text
from reference.mil_text import Op, Shape

# Ops that differ from ONNX's only in name, and their operands in ONNX's order.
_RENAMED = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "real_div": "Div", "equal": "Equal", "less": "Less",
    "less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual", "logical_and": "And",
    "logical_not": "Not", "sin": "Sin", "cos": "Cos", "exp": "Exp", "abs": "Abs", "relu": "Relu",
    "tanh": "Tanh", "sigmoid": "Sigmoid", "softplus": "Softplus", "identity": "Identity",
    "shape": "Shape", "reshape": "Reshape", "expand_dims": "Unsqueeze", "squeeze": "Squeeze",
    "tile": "Tile", "select": "Where",
}  # fmt: skip
_OPERANDS = "x", "y", "shape", "axes", "reps", "cond", "a", "b"
_TO_THE_END = 2**31


def translate(bundle: Path) -> onnx.ModelProto:
    """The output NAME becomes out_NAME."""
    inputs, ops, outputs = mil_text.parse((bundle / "model.mil").read_text())
    variables = [*inputs, *(y for op in ops for y in op.outputs)]
    shapes = {variable.name: variable.shape for variable in variables}
    graph = _Graph(np.memmap(bundle / "weights" / "weight.bin", np.uint8, "r"), shapes)
    for op in ops:
        graph.add(op)
    for name in outputs:
        graph.nodes.append(helper.make_node("Identity", [graph.name_of(name)], [f"out_{name}"]))

    def declared(name: str, shape: Shape) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    proto = helper.make_graph(
        graph.nodes,
        "literal",
        [declared(x.name, x.shape) for x in inputs],
        [declared(f"out_{name}", shapes[name]) for name in outputs],
        list(graph.initializers.values()),
    )
    return helper.make_model(proto, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


class _Graph:
    def __init__(self, weights: Any, shapes: dict[str, Shape]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, TensorProto] = {}
        self.constants: dict[str, Any] = {}
        self.shapes, self._weights = shapes, weights
        self._results: dict[str, str] = {}  # from MIL's name to ONNX's

    def add(self, op: Op) -> None:
        names, given = [y.name for y in op.outputs], op.arguments
        if op.kind == "const":
            self.constants[names[0]] = self._array(given["val"])
        elif op.kind == "constexpr_blockwise_shift_scale":
            product = self._array(given["data"]).astype(np.float32) * self._array(given["scale"])
            self.constants[names[0]] = product.astype(np.float16)
        elif op.kind == "split":
            axis, operands = int(self.constants[given["axis"]]), (given["x"], given["split_sizes"])
            parts = self._node("Split", operands, len(names), {"axis": axis})
            self._results.update(zip(names, parts, strict=True))
        else:
            self._results[names[0]] = _translated(self, op)

    def node(self, kind: str, *operands: Any, **attributes: Any) -> str:
        return self._node(kind, operands, 1, attributes)[0]

    def name_of(self, value: Any) -> str:
        """`value` is a name or an array. A constant becomes an initializer at its first use."""
        if isinstance(value, str) and value not in self.constants:
            return self._results.get(value, value)
        name = value if isinstance(value, str) else f"k{len(self.initializers)}"
        if name not in self.initializers:
            array = np.asarray(self.constants.get(name, value))
            wide = {"f": "float32", "i": "int64", "u": "int64"}.get(array.dtype.kind, "bool")
            self.initializers[name] = numpy_helper.from_array(array.astype(wide), name)
        return name

    def _node(self, kind: str, operands: Any, count: int, attributes: dict[str, Any]) -> list[str]:
        results = [f"n{len(self.nodes)}_{index}" for index in range(count)]
        inputs = [self.name_of(operand) for operand in operands]
        self.nodes.append(helper.make_node(kind, inputs, results, **attributes))
        return results

    def _array(self, value: Any) -> Any:
        if not isinstance(value, mil_text.Blob):
            return value
        dtype, count = mil_text.DTYPES[value.dtype], int(np.prod(value.shape))
        start = value.offset + mil_text.RECORD_BYTES
        return np.frombuffer(self._weights, dtype, count, start).reshape(value.shape)


def _translated(graph: _Graph, op: Op) -> str:
    node, given, result = graph.node, op.arguments, op.outputs[0]
    x, rank = given.get("x", ""), len(result.shape)

    def constant(key: str, default: Any = None) -> Any:
        return graph.constants[given[key]].tolist() if key in given else default

    def operands(*keys: str) -> list[str]:
        return [given[key] for key in keys if key in given]

    def factor(key: str) -> str:
        name: str = given[key]
        if not constant(f"transpose_{key}"):
            return name
        *batch, rows, columns = range(len(graph.shapes[name]))
        return node("Transpose", name, perm=[*batch, columns, rows])

    match op.kind:
        case kind if kind in _RENAMED:
            return node(_RENAMED[kind], *operands(*_OPERANDS))
        case "cast":
            is_float = result.dtype.startswith("fp")
            return node("Cast", x, to=TensorProto.FLOAT if is_float else TensorProto.INT64)
        case "not_equal":
            return node("Not", node("Equal", x, given["y"]))
        case "floor_div":
            return node("Div", node("Sub", x, node("Mod", x, given["y"])), given["y"])
        case "log":
            return node("Log", node("Add", x, given["epsilon"]))
        case "rsqrt":
            return node("Reciprocal", node("Sqrt", node("Add", x, given["epsilon"])))
        case "inverse":
            return node("Reciprocal", node("Add", x, given["epsilon"]))
        case "elu":
            return node("Elu", x, alpha=constant("alpha"))
        case "gelu":
            return node("Gelu", x, approximate="none" if constant("mode") == "EXACT" else "tanh")
        case "softmax":
            return node("Softmax", x, axis=constant("axis"))
        case "transpose":
            return node("Transpose", x, perm=[axis % rank for axis in constant("perm")])
        case "gather":
            return node("Gather", x, given["indices"], axis=constant("axis"))
        case "concat":
            parts = [v if graph.shapes[v] else node("Unsqueeze", v, [0]) for v in given["values"]]
            return node("Concat", *parts, axis=constant("axis"))
        case "stack":
            parts = [node("Unsqueeze", v, [constant("axis")]) for v in given["values"]]
            return node("Concat", *parts, axis=constant("axis"))
        case "scatter_along_axis":
            tensors = operands("data", "indices", "updates")
            return node("ScatterElements", *tensors, axis=constant("axis"))
        case "reduce_sum":
            return node("ReduceSum", x, given["axes"], keepdims=constant("keep_dims"))
        case "reduce_mean":
            return node("ReduceMean", x, given["axes"], keepdims=constant("keep_dims"))
        case "layer_norm":
            tensors, axis = operands("x", "gamma", "beta"), constant("axes")[0]
            return node("LayerNormalization", *tensors, axis=axis, epsilon=constant("epsilon"))
        case "linear":
            product = node("MatMul", x, graph.constants[given["weight"]].T)
            return node("Add", product, given["bias"])
        case "matmul":
            return node("MatMul", factor("x"), factor("y"))
        case "conv" | "conv_transpose":
            assert constant("pad_type") in ("valid", "custom")
            return node(
                "Conv" if op.kind == "conv" else "ConvTranspose",
                *operands("x", "weight", "bias"),
                strides=constant("strides"),
                dilations=constant("dilations"),
                group=constant("groups"),
                pads=_starts_then_ends(constant("pad")),
            )
        case "pad":
            pad = [0] * (2 * rank - len(constant("pad"))) + constant("pad")
            mode = constant("mode").replace("replicate", "edge")
            return node("Pad", x, _starts_then_ends(pad), given["constant_val"], mode=mode)
        case "upsample_nearest_neighbor":
            scales = [1.0, 1.0, constant("scale_factor_height"), constant("scale_factor_width")]
            rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return node("Resize", x, "", scales, **rule)
        case "slice_by_index":
            axes = list(range(len(graph.shapes[x])))
            dropped = constant("squeeze_mask", [False] * len(axes))
            to_the_end = constant("end_mask", [False] * len(axes))
            end: Any
            if given["end"] in graph.constants:
                end = np.where(to_the_end, _TO_THE_END, constant("end"))
                end = np.where(dropped, np.add(constant("begin"), 1), end)
            else:
                end = node("Where", to_the_end, [_TO_THE_END] * len(axes), given["end"])
            strides = constant("stride", [1] * len(axes))
            sliced = node("Slice", x, given["begin"], end, axes, strides)
            return node("Squeeze", sliced, np.flatnonzero(dropped)) if any(dropped) else sliced
    raise NotImplementedError(op.kind)


def _starts_then_ends(pairs: list[int]) -> list[int]:
    return pairs[::2] + pairs[1::2]
