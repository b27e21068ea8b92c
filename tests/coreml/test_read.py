"""Real files from the corpus, and what is not a model at all."""

import json
import subprocess
import sys

import numpy as np
import pytest
from coreml.samples import (
    HTML_PAGE,
    LFS_POINTER,
    comparable,
    coremldata,
    opened,
    program,
    refusal,
    write,
)

import offchip
from offchip.errors import UnsupportedError
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.program import DTYPES
from offchip.formats.coreml.mil.walk import blobs, operations
from offchip.formats.coreml.proto import schema
from offchip.formats.coreml.read import from_spec

ROOT_MODEL = "Data/com.apple.CoreML/model.mlmodel"


def test_every_text_reads_with_one_operation_for_each_statement(shared):
    texts = sorted(shared.glob("**/model.mil"))
    assert len(texts) >= 30
    for text in texts:
        functions = opened(text.parent).program.functions.values()
        count = sum(len(list(operations(function.body))) for function in functions)
        assert count == text.read_text("utf-8").count(";") - len(functions), text


def test_every_package_reads_and_its_blobs_agree_with_their_types(corpus):
    checked = 0
    for package in corpus.glob("*/*.mlpackage"):
        model = opened(package)
        assert model.format == "mlpackage"
        for blob, type, _ in blobs(model.program):
            if model.weights.present(blob):
                array = model.weights.array(blob, type, "")
                assert (array.dtype, array.shape) == (DTYPES[type.dtype], type.shape)
                checked += 1
    assert checked > 100


def test_a_package_and_its_compiled_bundle_are_the_same_model(corpus):
    def contents(path):
        model = opened(path)
        function = model.program.functions["main"]
        body = function.body
        program = function.opset, set(body.inputs), comparable(body.operations), body.outputs
        return program, model.interfaces["main"].to_json(), model.metadata

    pairs = [(path, path.with_suffix(".mlmodelc")) for path in corpus.glob("*/*.mlpackage")]
    pairs = [pair for pair in pairs if pair[1].exists()]
    assert len(pairs) >= 6
    for package, bundle in pairs:
        assert contents(package) == contents(bundle), package


def test_loops_and_lists_in_a_package(corpus):
    (package,) = corpus.glob("dtln-aec-128/*.mlpackage")
    body = opened(package).program.functions["main"].body
    loops = [op for op in body.operations if op.kind == "while_loop"]
    assert [[len(block.outputs) for block in loop.blocks] for loop in loops] == [[1, 4]] * 2


def test_a_single_file_is_known_by_its_content(corpus, tmp_path):
    spec = (corpus / "basic-pitch/nmp.mlpackage" / ROOT_MODEL).read_bytes()
    write(tmp_path, {"a.mil": spec, "b.mlmodel": program(), "c.zip": program()})
    formats = [opened(tmp_path / name).format for name in ("a.mil", "b.mlmodel", "c.zip")]
    assert formats == ["mlmodel", "mil", "mil"]


@pytest.mark.parametrize(
    ("numbers", "kind"),
    [
        ({"": 2000}, "is a model of the kind textClassifier"),
        ({"": 200, "model0/": 2002}, "model0 is a model of the kind visionFeaturePrint"),
    ],
)
def test_other_compiled_kinds_are_named(numbers, kind, tmp_path):
    features = {"input": [{"name": "x"}], "output": [{"name": "y"}]}
    described = schema("Model").ModelDescription(**features)
    files = {f"{base}coremldata.bin": coremldata(described, kind=n) for base, n in numbers.items()}
    assert kind in refusal(offchip.load, write(tmp_path, files), kind=UnsupportedError)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(LFS_POINTER, "is a Git LFS pointer"), (HTML_PAGE, "is an HTML page"), (b"", "is empty")],
    ids=["lfs", "html", "empty"],
)
@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("model.mil", {}),
        ("coremldata.bin", {"model.mil": program()}),
        ("metadata.json", {"model.mil": program()}),
        ("Manifest.json", {ROOT_MODEL: b""}),
        (ROOT_MODEL, {}),
        ("net.mlmodel", {}),
        ("net.mlmodelc.zip", {}),
    ],
)
def test_a_failed_download_in_place_of_a_file(name, others, content, cause, tmp_path):
    assert f"{name} {cause}" in refusal(opened, write(tmp_path, others | {name: content}))


def test_files_that_are_not_models(corpus, tmp_path):
    spec = (corpus / "basic-pitch/nmp.mlpackage" / ROOT_MODEL).read_bytes()
    write(tmp_path, {"notes": "private words", "half": spec[:5000], "coremldata.bin": b"\1"})
    assert "notes is not a Core ML model" in refusal(opened, tmp_path / "notes")
    assert "truncated" in refusal(opened, tmp_path / "half")
    assert "another sort of file" in refusal(opened, corpus / "basic-pitch/nmp.onnx")
    assert "model.mil is missing" in refusal(opened, tmp_path)


def manifest(path):
    return json.dumps({"rootModelIdentifier": "id", "itemInfoEntries": {"id": {"path": path}}})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (manifest("../../outside"), "Manifest.json: the path '../../outside' leaves the bundle"),
        (manifest("/outside"), "leaves the bundle"),
        (manifest("elsewhere/m"), "Data/elsewhere/m is missing"),
        (manifest(5), "Manifest.json names no model"),
        ("{\n\n oops", "Manifest.json:3: this is not valid JSON"),
        ("[" * 1_000_000, "Manifest.json nests too deeply"),
    ],
    ids=range(6),
)
def test_bad_manifests(text, cause, tmp_path):
    assert cause in refusal(opened, write(tmp_path, {"Manifest.json": text, ROOT_MODEL: b""}))


def constant_model(dtype, shape, field, values):
    model = schema("Model").Model(specificationVersion=9)
    model.description.output.add(name="c")
    function = model.mlProgram.functions["main"]
    function.opset = "CoreML8"
    block = function.block_specializations["CoreML8"]
    block.outputs.append("c")
    const = block.operations.add(type="const")
    for type in const.outputs.add(name="c").type, const.attributes["val"].type:
        type.tensorType.dataType = dtype
        type.tensorType.rank = len(shape)
        for size in shape:
            type.tensorType.dimensions.add().constant.size = size
    stored = getattr(const.attributes["val"].immediateValue.tensor, field)
    stored.CopyFrom(stored.__class__(values=values))
    return model


@pytest.mark.parametrize(
    ("dtype", "field", "values", "expected"),
    [
        ("FLOAT16", "bytes", bytes.fromhex("003c00c1"), np.array([1, -2.5], np.float16)),
        ("INT4", "bytes", bytes.fromhex("2d05"), np.array([-3, 2, 5], np.int8)),
        ("UINT16", "ints", [65535], np.array([65535], np.uint16)),
        ("INT64", "longInts", [2**40], np.array([2**40])),
        ("FLOAT64", "doubles", [0.1], np.array(0.1)),
        ("BOOL", "bools", [True, False], np.array([[True], [False]])),
        ("STRING", "strings", ["é"], np.array("é", object)),
        ("FLOAT32", "floats", [], np.zeros((2, 0), np.float32)),
    ],
)
def test_values_in_a_protobuf(dtype, field, values, expected, tmp_path):
    spec = constant_model(dtype, expected.shape, field, values)
    for form in spec, spec.SerializeToString():
        function = from_spec(form, Weights.in_folder(tmp_path)).program.functions["main"]
        value = function.body.operations[0].attributes["val"].value
        np.testing.assert_array_equal(value, expected, strict=True)


@pytest.mark.parametrize(
    ("constant", "cause"),
    [
        (("FLOAT32", [3], "floats", [1.0]), "1 values cannot fill the shape [3]"),
        (("FLOAT16", [3], "bytes", b"ab"), "takes 6 bytes, not 2"),
        (("INT8", [1], "ints", [300]), "300 does not fit int8"),
        (("INT32", [1], "strings", ["1"]), "is stored as strings"),
        (("FLOAT32", [2**63], "floats", []), "past the limit"),
        ((77, [], "floats", [1.0]), "data type 77 is unknown"),
    ],
)
def test_bad_values_in_a_protobuf(constant, cause, tmp_path):
    write(tmp_path, {"net.mlmodel": constant_model(*constant).SerializeToString()})
    message = refusal(opened, tmp_path)
    assert "net.mlmodel: const 'c': " in message
    assert cause in message


@pytest.mark.parametrize("before", [True, False])
def test_the_schemas_live_beside_coremltools(before, corpus):
    script = f"""
import sys
from pathlib import Path
sys.modules["torch"] = None  # coremltools would spend seconds importing it
if {before}: import coremltools
from offchip.formats.coreml.read import read
read(Path(sys.argv[1]))
assert ("coremltools" in sys.modules) == {before}
import coremltools
print(coremltools.utils.load_spec(sys.argv[1]).WhichOneof("Type"))
"""
    command = [sys.executable, "-c", script, corpus / "basic-pitch/nmp.mlpackage" / ROOT_MODEL]
    assert subprocess.check_output(command, text=True).strip() == "mlProgram"
