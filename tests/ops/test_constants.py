import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil.frontend.milproto.load import load as load_program
from mil import Const, check, literal, load, program, run

import offchip
from offchip.formats.coreml.scope import Scope
from offchip.formats.table import format_of

UINT3_TABLE = "-0x1.1a7874p+5 0x1.e2a27cp+2 0x1.d351a8p+4 0x1.406418p+0 -0x1.4a4468p+3"
UINT3_TABLE += " 0x1.8bb9d4p+2 -0x1.42132ap+3 0x1.99084ep+3"
SPARSE = "0x1.b4d78ep-1 -0x1.7097c4p+1 0 -0x1.f160b2p+1 0 0x1.8a476ep+2 0 0x1.9ed9eap-2"
SPARSE += " 0x1.b7c0c4p+1"


def floats(text):
    return np.array([float.fromhex(number) for number in text.split()])


def synthetic(corpus, name, **options):
    return offchip.load(corpus / f"syn-{name}" / f"syn-{name}.mlmodelc", cache=False, **options)


@pytest.mark.parametrize("precision", ["fast", "declared"])
@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("int4", (np.array([[-3, -2, 5], [-2, 0, -4], [-5, 0, -3]]) + 3) / 4),
        ("lut-uint3", floats(UINT3_TABLE)[[[1, 6, 2], [5, 6, 3], [0, 5, 1]]]),
        ("sparse", floats(SPARSE).reshape(3, 3)),
        ("sparse-uint4", np.array([[9, 14, 0], [5, 0, 6], [0, 0, 0]]) / 2),
        ("fp16-subnormal", np.array([1, 168, 1023, 1024, -168]) * 2.0**-24),
    ],
)
def test_corpus_texts_that_add_a_constant(corpus, name, added, precision):
    model = synthetic(corpus, name, precision=precision)
    x = np.arange(added.size, dtype=np.float32).reshape(added.shape) / 1024
    (y,) = model.predict(dict.fromkeys(model.inputs, x)).values()
    np.testing.assert_array_equal(y, x + added.astype(np.float32))


@pytest.mark.parametrize(
    ("name", "function", "feed", "expected"),
    [
        ("inline-arg", None, {"negInput": [3]}, [-3]),
        ("enumerated-10", None, {"x": [[-1, 2]]}, [[0, 2]]),
        ("enumerated-13", None, {"input": [-1, 2]}, [0, 2]),
        ("multifunction", "first", {"input": [-1, 2, 3]}, [0, 2, 3]),
        ("multifunction", "second", {"input": []}, []),
        ("default-value", None, {"img": np.ones((1, 3, 4, 4))}, np.full((1, 3, 4, 4), 1.5)),
    ],
)
def test_corpus_texts_of_one_op(corpus, name, function, feed, expected):
    (y,) = synthetic(corpus, name, function=function).predict(feed).values()
    np.testing.assert_array_equal(y, expected)


def test_the_corpus_text_with_a_state(corpus):
    model, x = synthetic(corpus, "state"), np.array([[1, 2, -3, 0.5]])
    state = model.make_state()
    for step in 1, 2, 3:
        np.testing.assert_array_equal(model.predict({"x": x}, state)["y"], (step + 1) * x)


@pytest.mark.parametrize("form", [".mlpackage", ".mlmodelc"])
@pytest.mark.parametrize("name", ["int8", "palette-2bit", "palette-6bit", "pruned-int8"])
def test_compressed_weights_equal_those_that_coremltools_decompresses(
    corpus, name, form, monkeypatch
):
    (package,) = (corpus / f"silero-{name}").glob("*.mlpackage")
    model = ct.models.MLModel(str(package), skip_model_load=True)
    spec = model.get_spec()
    theirs = load_program(spec, spec.specificationVersion, model.weights_dir).functions["main"]
    compressed = [op for op in theirs.operations if op.op_type.startswith("constexpr_")]

    ours, bind = {}, Scope.bind

    def recorded(scope, variable, result):
        ours[variable.name] = result
        bind(scope, variable, result)

    monkeypatch.setattr(Scope, "bind", recorded)
    format_of(package.with_suffix(form)).open().lower("float32")
    assert len(compressed) >= 5
    for op in compressed:
        expected = op.materialized_val_inference()
        np.testing.assert_array_equal(ours[op.outputs[0].name].stored(), expected, strict=True)


def test_packed_indices_and_masks_start_at_the_lowest_bit():
    shape, packed = Const([5], "uint32"), Const([0b01101100, 0b11], "uint8")
    table = [10.0, 11, 12, 13]
    check(
        "constexpr_lut_to_dense",
        [10.0, 13, 12, 11, 13],
        opset=16,
        indices=packed,
        lut=table,
        shape=shape,
    )
    mask = Const([0b01100], "uint8")
    check(
        "constexpr_sparse_to_dense",
        [0.0, 0, 7, 8, 0],
        opset=16,
        nonzero_data=[7.0, 8],
        mask=mask,
        shape=shape,
    )


def test_a_palette_of_vectors_for_each_group():
    table = np.arange(8.0).reshape(2, 1, 2, 2)
    arguments = {"indices": Const([[0, 1], [1, 0]], "uint1"), "lut": Const(table)}
    check("constexpr_lut_to_dense", [[0.0, 1, 2, 3], [6, 7, 4, 5]], vector_axis=-1, **arguments)
    check("constexpr_lut_to_dense", [[0.0, 2], [1, 3], [6, 4], [7, 5]], vector_axis=0, **arguments)


def test_a_sparse_weight_with_a_quantised_palette():
    body = f"""
        tensor<fp32, [1, 2, 1]> lut = constexpr_blockwise_shift_scale(
            data = {literal([[[-128], [127]]], "int8")}, offset = {literal([[[127]]], "int8")},
            scale = {literal([[[0.5]]])});
        tensor<uint1, [4]> mask, tensor<fp32, [2]> values = constexpr_lut_to_sparse(lut = lut,
            indices_mask = {literal([0, 1, 1, 0], "uint1")},
            indices_nonzero_data = {literal([1, 0], "uint1")});
        tensor<fp32, [4]> y = constexpr_sparse_to_dense(mask = mask, nonzero_data = values);"""
    assert load(program("", body)).predict({})["y"].tolist() == [0, 0, -127.5, 0]


def test_a_decoded_weight_is_rounded_to_its_declared_type():
    scale = np.float16(0.1001)
    y = run(
        "constexpr_affine_dequantize",
        "tensor<fp16, [1]>",
        opset=16,
        quantized_data=Const([255], "uint8"),
        zero_point=Const(2, "uint8"),
        scale=scale,
        axis=0,
    )
    assert y.item() == float(np.float16(253) * scale) != 253 * float(scale)


def test_a_mask_that_does_not_fit_its_values_is_refused():
    mask = Const([1, 1, 1], "uint1")
    with pytest.raises(offchip.OffchipError, match="the mask marks 3 values, but there are 2"):
        run("constexpr_sparse_to_dense", "tensor<fp32, [3]>", nonzero_data=[1.0, 2], mask=mask)


def test_an_fp16_weight_that_is_cast_to_fp32_is_added_in_fp32():
    small = np.float16(0.0007)
    body = f"""tensor<fp16, [2]> half = constexpr_sparse_to_dense(
            nonzero_data = {literal([small])}, mask = {literal([0, 1], "uint1")});
        tensor<fp32, [2]> wide = cast(x = half, dtype = string("fp32"));
        tensor<fp32, [2]> y = add(x = x, y = wide);"""
    model = load(program("tensor<fp32, [2]> x", body), precision="declared")
    assert model.predict({"x": [1, 1]})["y"].tolist() == [1, 1 + float(small)]
