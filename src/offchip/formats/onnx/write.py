"""Writing a model as standard ONNX."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import onnxruntime

from offchip.base.files import StrPath, require_room, whole_file, writable_path
from offchip.base.interrupts import uninterrupted
from offchip.errors import InputError
from offchip.formats.onnx.labels import name_labels
from offchip.formats.onnx.pixels import note_pixels
from offchip.graph.rewrites import dodge_faults, tidy
from offchip.graph.source import Source
from offchip.graph.weight import reading_weights, weight_bytes
from offchip.spec import Precision, check_precision

INLINE_BYTES = 2**31 - 2**26  # protobuf stops at 2 GB, and the nodes need room too


@reading_weights()
def export_onnx(
    source: Source,
    path: StrPath,
    precision: Precision = "float32",
    shapes: Mapping[str, Any] | None = None,
) -> list[Path]:
    """Write `path`, and `<path>.data` if the weights do not fit in it. Return what was written."""
    check_precision(precision)
    path = writable_path(path)
    model = source.lower(precision, shapes)
    tidy(model)
    dodge_faults(model)
    name_labels(model, source.interface)
    note_pixels(model, source.interface)
    model.doc_string = " ".join(source.notes)
    if weight_bytes(model) > INLINE_BYTES:
        return [path, _save_with_data(model, path)]
    with whole_file(path) as file:
        file.write(ir.to_proto(model).SerializeToString())
    return [path]


def onnx_faults(path: Path) -> list[str]:
    """Why ONNX's own checker, or ONNX Runtime with no help from offchip, refuses a file."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # the exception says the same
    options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        onnx.checker.check_model(path)
    except onnx.checker.ValidationError as error:
        return [f"ONNX's checker refuses the file: {error}"]
    try:
        onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # its exceptions share no base class
        return [f"ONNX Runtime cannot load the file: {error}"]
    return []


def _save_with_data(model: ir.Model, path: Path) -> Path:
    data = f"{path.name}.data"
    try:
        require_room(path.parent, weight_bytes(model))
        with tempfile.TemporaryDirectory(prefix=".offchip-", dir=path.parent) as scratch:
            ir.save(model, Path(scratch, path.name), "protobuf", external_data=data, max_workers=1)
            with uninterrupted():  # or new weights might lie beside an old graph
                for name in (data, path.name):
                    Path(scratch, name).replace(path.parent / name)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from error
    return path.parent / data
