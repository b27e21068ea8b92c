"""The rules for loading a model. Each fault is planted in a model that is otherwise sound."""

import shutil

import converted
import coremltools as ct
import mil
import numpy as np
import pytest
from mil import literal

from offchip.errors import OffchipError
from offchip.formats.coreml.checks.loading.run import load_findings
from offchip.formats.coreml.read import from_spec, read

H, H3, I = "tensor<fp16, [4]>", "tensor<fp16, [1, 1, 4]>", "tensor<int32, [4]>"  # noqa: E741
H5 = "tensor<fp16, [1, 1, 4, 4, 4]>"
ONE, NO = "fp16(0x1p+0)", "bool(false)"
KERNEL = literal(np.ones((1, 1, 1), np.float16))
CONV = f"x = x, weight = {KERNEL}, groups = int32(1), strides = {literal([1])}"
CONV += f", dilations = {literal([1])}"
PAD = f"pad = {literal([0, 0])}"
GATHER = f"x = x, indices = {literal([0, 1, 2, 3])}, axis = int32(0), batch_dims = int32(0)"
MATMUL = f"matmul(x = a, y = b, transpose_x = {NO}, transpose_y = {NO})"
CONCAT = f"concat(values = (a, b), axis = int32(0), interleave = {NO})"
ATTENTION = f"{H3} y = scaled_dot_product_attention(query = x, key = x, value = x)"
APPLES = '[buildInfo = dict<string, string>({{"coremlc-version", "3600.25.1"}})]'


@pytest.fixture
def program(tmp_path):
    def write(inputs, *ops, opset=18, outputs="y"):
        body = "\n".join(f"{op};" for op in ops)
        (path := tmp_path / "model.mil").write_text(mil.program(inputs, body, outputs, opset=opset))
        return path

    return write


def only(findings):
    (finding,) = findings
    assert "Source: " in finding.message
    return finding.severity, finding.message


def padded(mode, margins):
    settings = f'constant_val = {ONE}, mode = string("{mode}"), pad = {literal(margins)}'
    return f"tensor<fp16, [?, ?, ?, ?, ?]> y = pad(x = x, {settings})"


def linear(dtype, weight=None):
    weight = weight or literal(np.ones((4, 4), dtype))
    return f"linear(x = x, weight = {weight}, bias = {literal(np.ones(4, dtype))})"


def branch(result):
    return f"{{\n{result};\n}} -> (r)"


SOUND = [
    (f"{H3} x", f'{H3} y = conv({CONV}, {PAD}, pad_type = string("same_lower"))', 16),
    (f"{H} x", f"{H} y = gather({GATHER})", 16),
    (f"{H} x", f"{H} y = gather({GATHER}, validate_indices = {NO})", 17),
    (f"{H} x", f"{H} y = rsqrt(x = x, epsilon = fp32(0x1p-20))", 17),
    (f"{H} x", f"{H} y = {linear(np.float16)}", 15),
    (f"{H3} x", ATTENTION, 18),
    (f"{H5} x", padded("reflect", [0, 0, 0, 0, 0, 0, 1, 1, 1, 1]), 18),
    (f"{H5} x", padded("constant", [1] * 10), 18),
    (f"{H} a, tensor<fp16, [4, 4]> b", f"{H} y = {MATMUL}", 18),
]
ERRORS = [
    (f"{H3} x", ATTENTION, 17, "The op came with the opset ios18"),
    (f"{H} x", f"{H} y = gather({GATHER}, validate_indices = {NO})", 16, "'validate_indices' came"),
    (f"{H3} x", f'{H3} y = conv({CONV}, {PAD}, pad_type = string("same_lower"))', 15, "ios16"),
    (f"{H} x", 'tensor<int8, [4]> y = cast(x = x, dtype = string("int8"))', 16, "ios17"),
    (f"{H} x", f"{H} y = add(x = x)", 18, "lacks 'y'"),
    (f"{H} x", f"{H} y = relu(x = x, z = x)", 18, "no argument 'z'"),
    (f"{H} x", f"{H} y = relu(x = (x, x))", 18, "one operand"),
    (f"{I} x", f"{I} y = relu(x = x)", 18, "must be fp16 or fp32"),
    (f"{H} x", f"{H} y = add(x = x, y = fp32(0x1p+0))", 18, "must be alike"),
    (f"{H} x", f"{H} y = rsqrt(x = x, epsilon = fp32(0x1p-20))", 16, "must be alike"),
    (f"{H} a, {I} b", f"tensor<fp16, [8]> y = {CONCAT}", 18, "fp16 and int32"),
    (f"{H} x, tensor<fp16, [4, 4]> w", f"{H} y = {linear(np.float16, 'w')}", 18, "on an input"),
    (f"{H} x", f"{H} y = l2_norm(x = x, epsilon = {ONE})", 18, "must be 3, 4 or 5"),
    (f"{H} x", "tensor<fp32, [4]> y = relu(x = x)", 18, "declared fp32"),
    (f"{H} x", f"{H} y = less(x = x, y = x)", 18, "gives bool"),
    (f"{H} x", f'{H} y = cast(x = x, dtype = string("fp32"))', 18, "gives fp32"),
    (
        f"{H5} x",
        f"tensor<fp16, [1, 1, 1, 4, 4, 4]> y = expand_dims(x = x, axes = {literal([0])})",
        18,
        "6 axes",
    ),
    (f"{H5} x", padded("replicate", [1] * 6), 18, "last two axes"),
    (f"{H5} x", padded("reflect", [0, 0, 0, 0, 1, 1, 0, 0, 0, 0]), 18, "last two axes"),
    (f"{H} x", f"{H} y = relu(x = x)", 14, "No system"),
]
WARNINGS = [
    (f"{H3} x", f'{H3} y = conv({CONV}, pad_type = string("same"))', 18, "leaves out 'pad'"),
    (f"{H} x", f"{H} y = gather({GATHER})", 17, "leaves out 'validate_indices'"),
    (f"{I} x", f"{I} y = {linear(np.int32)}", 18, "linear of int32"),
    (f"{H} a, tensor<fp16, [2, 4, 4]> b", f"tensor<fp16, [2, 4]> y = {MATMUL}", 18, "vector"),
    (f"tensor<fp16, [4, 4]> a, {H} b", f"{H} y = {MATMUL}", 18, "vector"),
    (f"{H} a, tensor<fp16, [0]> b", f"{H} y = {CONCAT}", 18, "empty tensor"),
    (f"{H} x", f"{H} y = custom_layer(x = x)", 18, "custom layer"),
    (f"{H} x", f"{H} y = rellu(x = x)", 18, "Did you mean 'relu'?"),
    ("tensor<fp16, [?]> x", "tensor<fp16, [?]> y = relu(x = x)", 18, "FlexibleShapeInformation"),
    (
        f"{H} x",
        f"tensor<fp16, [4, 4]> w = abs(x = {literal(np.ones((4, 4), np.float16))});\n"
        f"{H} y = {linear(np.float16, 'w')}",
        18,
        "computed from constants",
    ),
    (
        f"{H} x, bool p",
        f"{H} y = cond(pred = p)\n"
        + branch(f"{H} r = abs(x = x)")
        + "\n"
        + branch(f'{I} r = cast(x = x, dtype = string("int32"))'),
        18,
        "One branch gives fp16 [4]",
    ),
    (
        f"{H} x, state<{H}> s",
        f'tensor<fp32, [4]> y = cast(x = x, dtype = string("fp32"));\n'
        f'{H} h = cast(x = y, dtype = string("fp16"));\nwrite_state(data = h, input = s)',
        18,
        "also the output 'y'",
    ),
]


@pytest.mark.parametrize(("inputs", "op", "opset"), SOUND)
def test_a_sound_op_breaks_no_rule(program, inputs, op, opset):
    assert load_findings(read(program(inputs, op, opset=opset))) == []


@pytest.mark.parametrize(
    ("severity", "inputs", "op", "opset", "cause"),
    [*(("error", *case) for case in ERRORS), *(("warning", *case) for case in WARNINGS)],
)
def test_a_rule_of_the_program(program, severity, inputs, op, opset, cause):
    found, message = only(load_findings(read(program(inputs, op, opset=opset))))
    assert found == severity
    assert cause in message


def test_every_breach_is_reported_with_its_line(faults, program):
    path = program(f"{I} x", f"{I} a = relu(x = x)", f"{I} y = {linear(np.int32)}")
    assert faults(path) == [("error", "will-not-load", "a"), ("warning", "may-not-load", "y")]


def test_what_apples_compiler_wrote_gets_no_error(program):
    path = program(f"{I} x", f"{I} y = relu(x = x)")
    path.write_text(path.read_text().replace("\n", f"\n{APPLES}\n", 1))
    severity, message = only(load_findings(read(path)))
    assert severity == "warning"
    assert "Apple's compiler wrote" in message


def test_an_opset_that_we_do_not_know_gets_no_error(program):
    found = load_findings(read(program(f"{I} x", f"{I} y = relu(x = x)", opset=27)))
    assert [finding.severity for finding in found] == ["warning", "warning"]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    model = converted.doubler((1, ct.RangeDim(2, 8, 4)))
    return converted.saved(model, tmp_path_factory.mktemp("sound"))


def array(spec):
    return spec.description.input[0].type.multiArrayType


def renamed(name):
    def change(spec):
        block = spec.mlProgram.functions["main"].block_specializations["CoreML8"]
        block.operations[-1].outputs[0].name = block.outputs[0] = name
        spec.description.output[0].name = name

    return change


def without_a_shape(spec):
    array(spec).ClearField("shape")
    array(spec).ClearField("shapeRange")


def listing(*lengths):
    def change(spec):
        for length in lengths:
            array(spec).enumeratedShapes.shapes.add(shape=[1, length])

    return change


@pytest.mark.parametrize(
    ("change", "severity", "cause"),
    [
        (renamed("2y"), "error", "not an identifier"),
        (renamed("y/0"), "error", "not an identifier"),
        (renamed("tensor"), "error", "reserved word"),
        (without_a_shape, "error", "has no shape"),
        (lambda spec: array(spec).shape.__setitem__(1, 9), "error", "outside its range"),
        (
            lambda spec: setattr(array(spec).shapeRange.sizeRanges[1], "upperBound", -1),
            "warning",
            "no upper bound",
        ),
        (listing(2, 8), "error", "not in its list"),
        (listing(*range(1, 130)), "warning", "128 are allowed"),
        (lambda spec: setattr(array(spec), "intDefaultValue", 1), "error", "default value"),
        (lambda spec: setattr(spec, "specificationVersion", 8), "error", "specification 9"),
        (
            lambda spec: setattr(spec.description.input[0].type, "isOptional", True),
            "error",
            "one must be required",
        ),
        (
            lambda spec: setattr(spec.description.output[0].type, "isOptional", True),
            "error",
            "cannot be optional",
        ),
    ],
)
def test_a_rule_of_a_package(package, change, severity, cause):
    spec, weights = ct.utils.load_spec(str(package)), read(package).weights
    assert load_findings(from_spec(spec, weights)) == []
    change(spec)
    found, message = only(load_findings(from_spec(spec, weights)))
    assert found == severity
    assert cause in message


def test_an_input_whose_type_is_not_the_descriptions(package):
    spec = ct.utils.load_spec(str(package))
    array(spec).dataType = array(spec).INT32
    (finding,) = load_findings(from_spec(spec, read(package).weights))
    assert (finding.severity, finding.code) == ("error", "description-mismatch")


def test_ranges_beside_a_list_of_shapes(package):
    spec = ct.utils.load_spec(str(package))
    inputs = spec.mlProgram.functions["main"].inputs
    for group in (inputs, spec.description.input):
        group.add().CopyFrom(group[0])
        group[1].name = "other"
    shapes = spec.description.input[1].type.multiArrayType.enumeratedShapes.shapes
    for length in (4, 8):
        shapes.add(shape=[1, length])
    assert "cannot have both" in only(load_findings(from_spec(spec, read(package).weights)))[1]


def test_public_models_get_no_error_or_warning(shared):
    paths = [*shared.glob("corpus/coreml/*/*.ml*"), *shared.glob("cases/*.mlpackage")]
    programs = 0
    for path in [*paths, *shared.glob("models/*/model.mil")]:
        try:
            model = read(path)
        except OffchipError:
            continue
        programs += model.is_ml_program
        assert [f for f in load_findings(model) if f.severity != "note"] == [], path
    assert programs > 40


def test_a_bundle_that_lost_its_flexible_shapes(faults, corpus, tmp_path):
    path = tmp_path / "m.mlmodelc"
    original = corpus / "syn-enumerated-10" / "syn-enumerated-10.mlmodelc"
    shutil.copytree(original, path, copy_function=shutil.copyfile)
    text = (path / "model.mil").read_text()
    start = text.index(" [FlexibleShapeInformation")
    (path / "model.mil").write_text(text[:start] + text[text.index(" {\n", start) :])
    assert faults(path) == [("warning", "may-not-load", None)]


@pytest.mark.parametrize(
    ("opset", "ios", "macos"), [(15, "15", "12"), (17, "17", "14"), (19, "26", "26")]
)
def test_inspect_gives_the_oldest_systems(ask, command, program, opset, ios, macos):
    path = program(f"{H} x", f"{H} y = relu(x = x)", opset=opset)
    assert ask("inspect", path)["oldest_systems"] == {"ios": ios, "macos": macos}
    assert f"iOS {ios} or macOS {macos}, or later" in command("inspect", path)[1]


def test_the_oldest_systems_of_a_classic_model(ask, corpus):
    path = corpus / "classic-onehot" / "onehot_simple.mlmodel"
    assert ask("inspect", path)["oldest_systems"] == {"ios": "11", "macos": "10.13"}


@pytest.mark.parametrize(
    ("op", "target", "said"),
    [
        (ATTENTION, "ios18", None),
        (ATTENTION, "macOS 15.2", None),
        (ATTENTION, "ios17", "scaled_dot_product_attention (1)"),
        (ATTENTION, "macos14", "scaled_dot_product_attention (1)"),
        (ATTENTION, "ios14", "ML Programs came with iOS 15"),
        (f"{H3} y = gather({GATHER}, validate_indices = {NO})", "ios16", "None of its ops"),
        (f"{H3} y = relu(x = x)", "ios15", "lacks fp16 inputs or outputs"),
        (f"{H3} y = gather({GATHER}, validate_indices = bool(true))", "ios16", "gather (1)"),
    ],
)
def test_target(ask, program, op, target, said):
    findings = ask("check", program(f"{H3} x", op), "--target", target)["findings"]
    found = [f for f in findings if f["code"] == "target-too-old"]
    assert [(f["severity"], said in f["message"]) for f in found] == [("error", True)] * bool(said)


def test_a_target_without_states(ask, tmp_path):
    path = converted.saved(converted.accumulator(), tmp_path)
    first = ask("check", path, "--target", "ios17")["findings"][0]
    assert "read_state (2), write_state (1); and states" in first["message"]


def test_a_target_that_is_no_system(command, program):
    status, _, err = command("check", program(f"{H3} x", ATTENTION), "--target", "android9")
    assert status == 2
    assert "like ios17" in err


def test_a_target_without_several_functions(ask, corpus):
    path = corpus / "syn-multifunction" / "syn-multifunction.mlmodelc"
    first = ask("check", path, "--target", "ios17")["findings"][0]
    assert "lacks several functions" in first["message"]
