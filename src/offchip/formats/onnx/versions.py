"""Brings a node of any opset to the builder's.

Only these ops have changed their form or their meaning. ONNX's own converter has no way down from
the newer opsets, and fails on a whole model without naming the node.
"""

import numpy as np
import onnx

from offchip.formats.onnx.file_node import FileNode, Typed
from offchip.graph.schemas import OPSET

OLDEST = 7  # before it, broadcasting was different
NEWEST = 29  # a later one may change what an op means without changing its form

RENAMED = ("Scatter", "Upsample")
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# The opset at which attributes became inputs, and the position of each.
_NOW_INPUTS: dict[str, tuple[int, dict[str, int]]] = {
    "Clip": (11, {"min": 1, "max": 2}),
    "DFT": (20, {"axis": 2}),
    "Pad": (11, {"pads": 1, "value": 2}),
    "ReduceSum": (13, {"axes": 1}),
    "Slice": (10, {"starts": 1, "ends": 2, "axes": 3}),
    "Split": (13, {"split": 1}),
    "Squeeze": (13, {"axes": 1}),
    "TopK": (10, {"k": 1}),
    "Unsqueeze": (13, {"axes": 1}),
    "Upsample": (9, {"scales": 1}),
    **{f"Reduce{name}": (18, {"axes": 1}) for name in _REDUCTIONS},
}
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def convert(node: FileNode) -> None:
    """Change the node in place."""
    attributes, opset = node.attributes, node.opset
    if node.op_type == "DFT" and opset < 20:
        attributes.setdefault("axis", 1)
    since, positions = _NOW_INPUTS.get(node.op_type, (0, {}))
    for name, position in positions.items():
        if opset < since and name in attributes:
            array = np.asarray(attributes.pop(name))
            _set_input(node, position, array.reshape(1) if name == "k" else array)
    match node.op_type:
        case "BatchNormalization" if not attributes.pop("spatial", 1):
            raise NotImplementedError("statistics for each position")
        case "GridSample" if (mode := attributes.get("mode")) in _GRID_MODES:
            attributes["mode"] = _GRID_MODES[mode]
        case "Resize" | "Upsample" if opset < 11:
            node.op_type, node.inputs = "Resize", [node.operand(0), None, node.operand(1)]
            attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            if (scales := node.operand(2).value.known) is not None and (scales < 1).any():
                if (scales > 1).any() and attributes.get("mode", "nearest") == "nearest":
                    raise NotImplementedError("a Resize of opset 10 that both shrinks and grows")
                attributes["nearest_mode"] = "ceil"
        case "Resize":  # an empty tensor used to stand for an input left out
            node.inputs[1:] = [None if x and x.value.size == 0 else x for x in node.inputs[1:]]
        case "RoiAlign" if opset < 16:
            attributes["coordinate_transformation_mode"] = "output_half_pixel"
        case "Scan" if opset < 9:
            raise NotImplementedError("the batched Scan of opset 8")
        case "Scatter":
            node.op_type = "ScatterElements"
        case "Split" if node.optional(1) is None:
            attributes.setdefault("num_outputs", node.results)
    if form := _form_without_kernel(node):
        raise NotImplementedError(form)
    if opset > OPSET and onnx.defs.has(node.op_type, OPSET):
        _drop_newer_attributes(node)


def _form_without_kernel(node: FileNode) -> str | None:
    """What newer opsets allow and the builder's does not, or ONNX Runtime gets wrong."""
    given, first = node.attributes, node.optional(0)
    kind = first.declared.kind if first else ""
    match node.op_type:
        case "AveragePool" | "LpPool" | "MaxPool" if given.get("auto_pad", "").startswith("SAME"):
            return (
                "automatic padding with dilation" if max(given.get("dilations", [1])) > 1 else None
            )
        case "BitShift" if kind == "i":
            return "a shift of signed integers"
        case "Gemm" if first and first.value.shape is not None and first.value.rank != 2:
            return "a Gemm of anything but matrices"
        case "GRU" | "LSTM" | "RNN" if given.get("layout"):
            return "a recurrent layer with the batch first"
        case "Mod" if kind in "fV" and not given.get("fmod"):
            return "a floored remainder of real numbers"
        case "ScatterElements" | "ScatterND" if given.get("reduction") == "mean":
            return "a scatter that averages"
    return None


def is_redefined(node: FileNode) -> bool:
    """Whether the op of the builder's opset would give other values."""
    return node.op_type == "HammingWindow" and node.opset >= 29


def _set_input(node: FileNode, position: int, array: np.ndarray) -> None:
    dtype = np.dtype(np.float32 if array.dtype.kind == "f" and array.size else np.int64)
    node.inputs += [None] * (position + 1 - len(node.inputs))
    with np.errstate(over="ignore"):
        node.inputs[position] = Typed(node.g.constant(array.astype(dtype)), dtype)


def _drop_newer_attributes(node: FileNode) -> None:
    known = onnx.defs.get_schema(node.op_type, OPSET).attributes
    for name, schema in onnx.defs.get_schema(node.op_type, node.opset).attributes.items():
        if name in node.attributes and name not in known:
            default = onnx.helper.get_attribute_value(schema.default_value)
            default = default.decode() if isinstance(default, bytes) else default
            if node.attributes[name] == default:
                del node.attributes[name]
            elif node.op_type not in ("Cast", "CastLike", "DequantizeLinear", "QuantizeLinear"):
                raise NotImplementedError(f"the attribute {name!r}")
