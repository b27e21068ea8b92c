"""Writes the files that the recorded command lines name: each kind of model, sound and faulty.

Old records name these files, so add to them, but do not change them. A faulty model is named after
the code of the finding that it is for.
"""

import json
import shutil
from pathlib import Path

import converted
import coremltools as ct
import mil
import numpy as np
import onnx
from coremltools.converters.mil import Builder as mb

TESTS = Path(__file__).parents[1]
EXAMPLES = TESTS.parent / "examples"
PARTITION = TESTS / "ryzen" / "format_1"
META = "cache/convConv_meta.json"
HALF = "tensor<fp16, [4]>"


def write_all(folder):
    for write in (_core_ml, _onnx, _inputs, _faulty_core_ml, _faulty_programs, _faulty_partitions):
        write(folder)


def _core_ml(folder):
    shutil.copytree(EXAMPLES / "digits.mlpackage", folder / "classifier.mlpackage")
    linear = converted.saved(converted.linear(fp16=True), folder, "linear")
    shutil.make_archive(folder / "zipped", "zip", folder, linear.name)
    converted.saved(converted.accumulator(), folder, "stateful")
    converted.saved(converted.doubler((1, ct.RangeDim(1, 64))), folder, "flexible")
    converted.saved(converted.negative(ct.colorlayout.RGB), folder, "image")
    converted.saved(converted.detector(boxes=3, classes=2), folder, "pipeline")
    converted.two_functions(folder).rename(folder / "functions.mlpackage")
    _program(folder / "text", f"{HALF} x", f"{HALF} y = relu(x = x)")
    _program(folder / "compiled.mlmodelc", f"{HALF} x", f"{HALF} y = relu(x = x)")


def _onnx(folder):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
        main (float[n, 16] x) => (float[n, 16] y) { product = MatMul(x, w)  y = Relu(product) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(converted.WEIGHT, "w"))
    onnx.save(model, folder / "plain.onnx")
    shutil.copytree(PARTITION, folder / "ryzen")


def _inputs(folder):
    shutil.copy(EXAMPLES / "seven.png", folder)
    np.save(folder / "steps.npy", np.ones((3, 2), np.float32))
    np.save(folder / "tenths.npy", np.full((3000, 4), 0.1, np.float32))
    np.savez(folder / "zeros.npz", y=np.zeros((1, 16), np.float32))
    for name in ("good", "mixed"):
        (folder / name).mkdir()
        np.save(folder / name / "ones.npy", np.ones((1, 16), np.float32))
    np.save(folder / "mixed" / "too-short.npy", np.ones(3, np.float32))


def _faulty_core_ml(folder):
    for code, case in {
        "infinite-constant": "mask-overflow",
        "overflow": "square-overflow",
        "neural-engine-numerics": "softplus-large",
        "empty-tensor": "empty-at-minimum",
    }.items():
        shutil.copytree(TESTS / "cases" / f"{case}.mlpackage", folder / f"{code}.mlpackage")
        shutil.copy(TESTS / "cases" / f"{case}.npz", folder / f"{code}.npz")

    damaged = shutil.copytree(EXAMPLES / "digits.mlpackage", folder / "damaged-file.mlpackage")
    next(damaged.rglob("weight.bin")).write_text("<!DOCTYPE html><html>404</html>")

    model = converted.linear()
    spec = model.get_spec()
    spec.description.output[0].type.multiArrayType.shape[1] = 7
    edited = ct.models.MLModel(spec, weights_dir=model.weights_dir, skip_model_load=True)
    converted.saved(edited, folder, "description-mismatch")

    def flexible(name, function, length):
        inputs = [ct.TensorType("x", (1, length))]
        converted.saved(converted.convert(function, (1, None), inputs=inputs), folder, name)

    def outer_product(x):
        return mb.mul(x=mb.transpose(x=x, perm=[1, 0]), y=x)

    flexible("shape-failure", lambda x: mb.reshape(x=x, shape=[-1, 4]), ct.RangeDim(4, 63))
    flexible("not-checked", outer_product, ct.RangeDim(1, 10**5))


def _faulty_programs(folder):
    x, integers = f"{HALF} x", "tensor<int32, [4]> x"
    table = mil.literal(np.arange(10.0))
    programs = {
        "invalid-program": (x, "tensor<fp16, [5]> y = relu(x = x)"),
        "unsupported-op": (x, f"{HALF} y = novel(x = x)"),
        "not-a-number": (x, f"{HALF} y = sqrt(x = x)"),
        "neural-engine-blocked": (x, f"{HALF} y = tan(x = x)"),
        "neural-engine-uncertain": (x, f"{HALF} y = cumsum(x = x)"),
        "integer-cast": (integers, 'tensor<int16, [4]> y = cast(x = x, dtype = string("int16"))'),
        "index-out-of-range": (integers, f"tensor<fp32, [4]> y = gather(x = {table}, indices = x)"),
        "run-failure": (integers, "tensor<int32, [4]> y = floor_div(x = x, y = x)"),
        "precision-loss": (
            x,
            f"{HALF} large = add(x = x, y = fp16(0x1p+11))",
            f"{HALF} y = sub(x = large, y = fp16(0x1p+11))",
        ),
    }
    for code, (inputs, *ops) in programs.items():
        _program(folder / code, inputs, *ops)
    running_sum = f"{HALF} sum = add(x = total, y = x)", f"{HALF} y = identity(x = sum)"
    _program(folder / "drift", f"{x}, {HALF} total", *running_sum, outputs="y, sum")


def _faulty_partitions(folder):
    def copied(code):
        return shutil.copytree(PARTITION, folder / code)

    edits = {
        "buffer-layout": lambda meta: meta["tensor_map"]["/conv/Conv.out"].update(offset=10**6),
        "data-flow": lambda meta: meta["op_list"].reverse(),
        "shape-rows": lambda meta: meta["dynamic_shape_list"][1].pop("h"),
        "constant-size": lambda meta: meta["tensor_map"]["/conv/Conv.weights"].update(file_size=1),
        "invalid-op": lambda meta: meta["op_list"][0]["attrs"].pop("weight_shape"),
        "assumption": lambda meta: meta["aux_info"].clear(),
    }
    for code, edit in edits.items():
        path = copied(code) / META
        meta = json.loads(path.read_text())
        edit(meta)
        path.write_text(json.dumps(meta))

    (copied("missing-file") / META).unlink()
    compiled = copied("compiled-only")
    for constant in compiled.glob("cache/*.const"):
        constant.unlink()
    (compiled / "dd_metastate_x.fconst").write_bytes(b"opaque")


def _program(folder, inputs, *ops, outputs="y"):
    folder.mkdir()
    body = "\n".join(f"{op};" for op in ops)
    (folder / "model.mil").write_text(mil.program(inputs, body, outputs))
