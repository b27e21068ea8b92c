"""Writing a model as standard ONNX."""

import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir

from offchip.errors import InputError
from offchip.files import StrPath, whole_file
from offchip.graph.builder import Builder
from offchip.graph.rewrites import tidy
from offchip.graph.source import Source
from offchip.graph.weight import reading_weights
from offchip.spec import Interface, Precision, check_precision

INLINE_BYTES = 2**31 - 2**26  # protobuf stops at 2 GB, and the nodes need room too


@reading_weights()
def export_onnx(source: Source, path: StrPath, precision: Precision = "float32") -> None:
    """Write `path`; weights that do not fit in it go to `<path>.data`."""
    check_precision(precision)
    model = source.lower(precision)
    tidy(model)
    name_labels(model, source.interface)
    model.doc_string = " ".join(source.notes)
    weights = [x.const_value for x in model.graph.initializers.values() if x.const_value]
    if sum(weight.nbytes for weight in weights) > INLINE_BYTES:
        _save_with_data(model, Path(path))
    else:
        with whole_file(Path(path)) as file:
            file.write(ir.to_proto(model).SerializeToString())


def name_labels(model: ir.Model, interface: Interface) -> None:
    """Engines give a classifier's label as an index, but a file must carry the labels."""
    g = Builder.of(model)
    for position, spec in enumerate(interface.outputs.values()):
        if spec.kind != "label":
            continue
        index, labels = model.graph.outputs[position], np.array(spec.labels)
        table: ir.TensorProtocol
        if labels.dtype.kind == "U":
            table = ir.StringTensor(
                [str(label).encode() for label in labels], shape=ir.Shape(labels.shape)
            )
        else:
            table = ir.Tensor(labels)
        name, index.name = index.name, f"{index.name}:index"
        listed = ir.val(f"{name}:labels", const_value=table)
        label = ir.val(name, table.dtype, [])
        model.graph.append(ir.node("Gather", [listed, index], outputs=[label]))
        model.graph.outputs[position] = label
    g.finish()


def _save_with_data(model: ir.Model, path: Path) -> None:
    data = f"{path.name}.data"
    try:
        with tempfile.TemporaryDirectory(prefix=".offchip-", dir=path.parent) as scratch:
            ir.save(model, Path(scratch, path.name), "protobuf", external_data=data, max_workers=1)
            for name in (data, path.name):
                Path(scratch, name).replace(path.parent / name)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from error
