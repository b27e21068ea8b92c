import json
import struct
from dataclasses import replace

import numpy as np
import pytest
from coreml.samples import LFS_POINTER, coremldata, opened, program, refusal, write
from google.protobuf.text_format import Parse

from offchip.errors import InputError
from offchip.formats.coreml.classifier import Classifier
from offchip.formats.coreml.proto import schema
from offchip.spec import Spec

FLOAT32 = np.dtype(np.float32)


def interface(path):
    model = opened(path)
    return model.interfaces[model.default_function]


def described(text, trailer=None):
    return {"coremldata.bin": coremldata(Parse(text, schema("Model").ModelDescription()), trailer)}


def displayed(inputs, outputs, **more):
    return {"metadata.json": json.dumps([{"inputSchema": inputs, "outputSchema": outputs, **more}])}


def test_the_three_sources_agree_on_real_bundles(corpus, tmp_path):
    def bare(specs):
        return {name: replace(spec, description="") for name, spec in specs.items()}

    bundles = [path.parent for path in corpus.glob("*/*/metadata.json")]
    bundles = [bundle for bundle in bundles if (bundle / "model.mil").exists()]
    assert len(bundles) >= 15
    for number, bundle in enumerate(bundles):
        whole, copy = opened(bundle), tmp_path / str(number)
        expected = whole.interfaces["main"]
        alone = interface(write(copy, {"model.mil": (bundle / "model.mil").read_bytes()}))
        assert (alone.inputs, alone.outputs) == (bare(expected.inputs), bare(expected.outputs))

        metadata = (bundle / "metadata.json").read_text("utf-8").encode("utf-16")
        fallback = opened(write(copy, {"metadata.json": metadata, "coremldata.bin": LFS_POINTER}))
        assert fallback.interfaces["main"].to_json() == expected.to_json(), bundle
        assert fallback.metadata == whole.metadata


def test_inputs_come_in_their_declared_order(corpus):
    model = opened(corpus / "parakeet-eou-small/parakeet_eou_preprocessor.mlmodelc")
    signal, length = model.interfaces["main"].inputs.values()
    assert signal == Spec("audio_signal", FLOAT32, (1, None), (1, 1), ((1, 1), (1, 32000)))
    assert length == Spec("audio_length", np.dtype(np.int32), (1,))
    assert model.metadata["author"] == "Fluid Inference"


def test_outputs_that_reuse_an_input_name_or_declare_no_shape(corpus):
    kokoro = interface(corpus / "kokoro-duration")
    assert list(kokoro.outputs) == ["pred_dur", "d", "t_en", "s", "ref_s"]
    assert kokoro.outputs["ref_s"].shape == kokoro.inputs["ref_s"].shape == (1, 256)
    assert kokoro.outputs["t_en"].shape == (1, 512, None)


def test_what_the_text_says_alone(corpus):
    enumerated = interface(corpus / "syn-enumerated-10").inputs["x"]
    assert (enumerated.enumerated, enumerated.default_shape) == (((1, 2), (2, 2), (3, 3)), (3, 3))
    bias, image = interface(corpus / "syn-default-value").inputs.values()
    assert (bias.optional, bias.default, image.optional) == (True, 0.5, False)
    stateful = interface(corpus / "syn-state")
    assert list(stateful.inputs) == ["x"]
    assert stateful.states == {"state_0": Spec("state_0", np.dtype(np.float16), (1, 4))}


def flexible(name, type, value):
    return (
        f"[FlexibleShapeInformation = tuple<tuple<string, dict<string, {type}>>>"
        f'((("{name}", {value})))]'
    )


def test_enumerated_shapes_stay_paired(tmp_path):
    shapes = (
        '{{"z", {{"x", [4]}, {"y", [1]}, {"f", [2]}}}, {"a", {{"y", [1]}, {"x", [2]}, {"f", [2]}}},'
        ' {"m", {{"x", [3]}, {"y", [9]}, {"f", [2]}}}}'
    )
    text = program(
        inputs="tensor<fp32, [?]> x, tensor<fp32, [?]> y, tensor<fp32, [2]> f",
        attributes=flexible("EnumeratedShapes", "dict<string, tensor<int32, [?]>>", shapes),
    )
    x, y, fixed = interface(write(tmp_path, {"model.mil": text})).inputs.values()
    assert list(zip(x.enumerated, y.enumerated, strict=True)) == [
        ((4,), (1,)),
        ((2,), (1,)),
        ((3,), (9,)),
    ]
    assert fixed.enumerated == ()


@pytest.mark.parametrize(
    ("ranges", "outcome"),
    [
        ("[[1, -1]]", ((1, None),)),
        ("[[5, 2]]", "5 to 2 is impossible"),
        ("[[1, 2], [1, 2]]", "2 ranges do not fit"),
        ("[[99999999999, -1]]", "past the limit"),
        ("[[1, 2, 3]]", "malformed"),
    ],
)
def test_ranges(ranges, outcome, tmp_path):
    attributes = flexible("RangeDims", "list<tensor<int64, [?]>, ?>", f'{{{{"x", {ranges}}}}}')
    write(tmp_path, {"model.mil": program(inputs="tensor<fp32, [?]> x", attributes=attributes)})
    if isinstance(outcome, str):
        assert outcome in refusal(opened, tmp_path)
    else:
        assert interface(tmp_path).inputs["x"].ranges == outcome


@pytest.mark.parametrize(
    ("message", "fields", "expected"),
    [
        (
            "colorSpace: BGR imageSizeRange { widthRange { lowerBound: 8 upperBound: 16 }"
            " heightRange { lowerBound: 2 upperBound: -1 } }",
            {"colorspace": "BGR", "sizeRange": "[[8, 16], [2, -1]]"},
            {"image": "BGR", "ranges": ((1, 1), (3, 3), (2, None), (8, 16))},
        ),
        (
            "colorSpace: GRAYSCALE_FLOAT16 enumeratedSizes"
            " { sizes { width: 10 height: 6 } sizes { width: 3 height: 2 } }",
            {"colorspace": "Grayscale16Half", "enumeratedSizes": "[[10, 6], [3, 2]]"},
            {"image": "F", "enumerated": ((1, 1, 6, 10), (1, 1, 2, 3))},
        ),
        ("colorSpace: GRAYSCALE", {"colorspace": "Grayscale"}, {"image": "L"}),
    ],
)
def test_images(message, fields, expected, tmp_path):
    channels = 3 if expected["image"] == "BGR" else 1
    text = {"model.mil": program(inputs=f"tensor<fp32, [1, {channels}, ?, ?]> x")}
    feature = f'{{ name: "x" type {{ imageType {{ width: 10 height: 6 {message} }} }} }}'
    entry = {"name": "x", "type": "Image", "width": "10", "height": "6", **fields}
    sources = described(f"input {feature} output {feature}"), displayed([entry], [entry])
    for number, source in enumerate(sources):
        found = interface(write(tmp_path / str(number), text | source))
        shapes = (1, channels, None, None), (1, channels, 6, 10)
        assert found.inputs["x"] == Spec("x", FLOAT32, *shapes, **expected)
        assert found.outputs["x"].image == expected["image"]


@pytest.mark.parametrize("labels", [("cat", "chien é"), (7, -3)])
@pytest.mark.parametrize("source", ["classify", "coremldata.bin", "metadata.json"])
def test_classifiers(source, labels, tmp_path):
    text = isinstance(labels[0], str)
    dtype = "string" if text else "int64"
    statements, outputs = ["tensor<fp32, [2]> p = softmax(x = x);"], "p, x"
    if source == "classify":
        classes = f"list<{dtype}, 2>({json.dumps(labels)})"
        results = f"{dtype} label, dict<{dtype}, fp64> probs"
        statements.append(f"{results} = classify(classes = {classes}, probabilities = p);")
        files, outputs = {}, "label, probs, x"
    elif source == "coremldata.bin":
        packed = [
            struct.pack("<Q", len(each.encode())) + each.encode()
            if text
            else struct.pack("<q", each)
            for each in labels
        ]
        trailer = struct.pack("<I4xQQ", 403, 100 if text else 101, 2) + b"".join(packed)
        files = described(
            f'input {{ name: "x" }} output {{ name: "label" type {{ {dtype}Type {{}} }} }}'
            'output { name: "probs" type { dictionaryType {} } } output { name: "x" }'
            'predictedFeatureName: "label"',
            trailer + struct.pack("<Q1s8x", 1, b"p"),
        )
    else:
        results = [
            {"name": "label", "type": dtype.title()},
            {"name": "probs", "type": "Dictionary"},
        ]
        files = displayed([{"name": "x"}], [*results, {"name": "x"}], classLabels=labels)

    model = opened(write(tmp_path, files | {"model.mil": program(*statements, outputs=outputs)}))
    assert model.classifier == Classifier("p")
    assert list(model.interfaces["main"].outputs.values()) == [
        Spec("label", np.dtype(object if text else np.int64), (), kind="label", labels=labels),
        Spec("probs", FLOAT32, (2,), kind="probabilities", labels=labels),
        Spec("x", FLOAT32, (2,)),
    ]


def test_a_package_from_apples_converter(tmp_path):
    ct = pytest.importorskip("coremltools")
    pytest.importorskip("coremltools.libmilstoragepython")
    mb = ct.converters.mil.Builder

    @mb.program([mb.TensorSpec((1, 3, 4, 6)), mb.TensorSpec((1, 3))])
    def classifier(photo, bias):
        return mb.add(x=mb.reduce_mean(x=photo, axes=[2, 3]), y=bias)

    inputs = [
        ct.ImageType("photo", (1, 3, 4, 6), color_layout=ct.colorlayout.BGR),
        ct.TensorType("bias", (1, 3), default_value=np.full((1, 3), 0.25, np.float32)),
    ]
    config = ct.ClassifierConfig(["a", "b", "c"])
    converted = ct.convert(classifier, inputs=inputs, classifier_config=config)
    converted.save(str(tmp_path / "m.mlpackage"))

    found = interface(tmp_path)
    assert list(found.inputs.values()) == [
        Spec("photo", FLOAT32, (1, 3, 4, 6), image="BGR"),
        Spec("bias", FLOAT32, (1, 3), optional=True, default=0.25),
    ]
    assert {name: (spec.kind, spec.labels) for name, spec in found.outputs.items()} == {
        "classLabel": ("label", ("a", "b", "c")),
        "classLabel_probs": ("probabilities", ("a", "b", "c")),
    }


def test_functions(corpus, tmp_path):
    (source,) = corpus.glob("syn-multifunction/*/model.mil")
    text = {"model.mil": source.read_bytes()}
    assert opened(source).choose_function(None) == "first"

    names, inputs, outputs = ("first", "second"), [{"name": "input"}], [{"name": "output"}]
    features = 'input { name: "input" } output { name: "output" }'
    functions = "".join(f'functions {{ name: "{name}" {features} }}' for name in names)
    entries = [{"name": name, "inputSchema": inputs, "outputSchema": outputs} for name in names]
    sources = [
        described(f'{functions} defaultFunctionName: "second"'),
        displayed(inputs, outputs, functions=entries, defaultFunctionName="second"),
    ]
    for number, files in enumerate(sources):
        model = opened(write(tmp_path / str(number), text | files))
        assert (model.choose_function(None), model.choose_function("first")) == ("second", "first")
        assert [model.interfaces[n].inputs["input"].default_shape for n in names] == [(4,), (2,)]
    assert "It has 'first', 'second'" in refusal(model.choose_function, "main", kind=InputError)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (described('input { name: "z" } output { name: "x" }'), "coremldata.bin has 'z'; only"),
        (described('input { name: "x" } output { name: "z" }'), "disagree on the outputs"),
        (described('functions { name: "f" output { name: "x" } }'), "names the function 'f'"),
        ({"coremldata.bin": described('output { name: "x" }')["coremldata.bin"][:60]}, "truncated"),
        ({"coremldata.bin": b"\xff" * 99, "metadata.json": "[]"}, "coremldata.bin is truncated"),
        ({"metadata.json": "[{}]"}, "'inputSchema' is missing"),
        (displayed([{"name": "x", "shape": "[" * 99_999}], []), "a field has the wrong form"),
        (
            displayed([{"name": "x"}], [{"name": "l", "type": "String"}], classLabels=["one"]),
            "have shape [2], but the model lists 1 class labels",
        ),
    ],
    ids=range(8),
)
def test_bad_descriptions(files, cause, tmp_path):
    assert cause in refusal(opened, write(tmp_path, files | {"model.mil": program()}))
