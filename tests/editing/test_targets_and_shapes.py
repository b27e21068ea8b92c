import converted
import coremltools as ct
import coremltools.optimize.coreml as cto
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from mil import program
from packages import ops_of, predict, spec_of, types_of

import offchip

COMPRESSORS = {
    "int8": (
        cto.linear_quantize_weights,
        cto.OpLinearQuantizerConfig("linear", weight_threshold=1),
    ),
    "palette": (cto.palettize_weights, cto.OpPalettizerConfig("uniform", 6, weight_threshold=1)),
    "sparse": (cto.prune_weights, cto.OpMagnitudePrunerConfig(0.6, weight_threshold=1)),
}


@pytest.mark.parametrize("kind", COMPRESSORS)
@pytest.mark.parametrize(("old", "new"), [(16, 18), (18, 16)])
def test_compressed_weights_are_respelled(kind, old, new, convert, tmp_path):
    compress, config = COMPRESSORS[kind]
    dense = converted.linear(target=ct.target[f"iOS{old}"], fp16=True)
    source = converted.saved(compress(dense, cto.OptimizationConfig(config)), tmp_path)
    done = convert(source, target=f"ios{new}")
    assert done.target == f"ios{new}"
    assert spec_of(done.path).specificationVersion == ct.target[f"iOS{new}"]
    before, after = (ops_of(path, "linear")[0].weight.op for path in (source, done.path))
    np.testing.assert_array_equal(
        after.materialized_val_inference(), before.materialized_val_inference()
    )


@pytest.mark.parametrize("size", ["4", "?"])
def test_negative_indices_are_wrapped_for_ios_17(size, convert):
    inputs = f"tensor<fp32, [{size}]> x, tensor<int32, [2]> i"
    text = program(inputs, "tensor<fp32, [2]> y = gather(x = x, indices = i);", opset=16)
    feed = {"x": np.arange(4.0), "i": np.array([-1, 2])}
    done = convert(text, target="ios17", samples=feed)
    assert ops_of(done.path, "gather")[-1].indices.op.op_type == "select"
    assert predict(done.path, feed)["y"].tolist() == [3, 2]


def test_an_older_target_loses_short_integers_and_idle_arguments(convert):
    body = """
        tensor<int16, [2]> short = cast(x = i, dtype = string("int16"));
        tensor<fp32, [2]> y = gather(x = x, indices = short, validate_indices = bool(false));
    """
    done = convert(program("tensor<fp32, [4]> x, tensor<int32, [2]> i", body), target="macos12")
    assert (done.target, types_of(done.path, "cast")) == ("ios15", ["int32"])
    assert predict(done.path, {"x": [5, 6, 7, 8], "i": [3, 0]})["y"].tolist() == [8, 5]


def test_all_that_a_target_lacks_is_listed(convert, tmp_path):
    def attend(x):
        y = mb.scaled_dot_product_attention(query=x, key=x, value=x)
        return mb.slice_update(x=y, update=x, begin=[0, 0, 0], end=[1, 2, 4], name="y")

    source = converted.saved(converted.convert(attend, (1, 2, 4)), tmp_path)
    with pytest.raises(offchip.UnsupportedError, match=r"(?s)ios17:.*attention.*slice_update"):
        convert(source, target="ios17")
    with pytest.raises(offchip.InputError, match="has no ML Programs"):
        convert(source, target="ios14")


def test_a_fixed_shape_reaches_the_ops_and_the_output(convert, doubling):
    done = convert(doubling, shapes={"x": (2, 3)})
    description = spec_of(done.path).description
    for feature in (*description.input, *description.output):
        array = feature.type.multiArrayType
        assert (array.shape, array.WhichOneof("ShapeFlexibility")) == ([2, 3], None)


def test_ranges_and_lists_are_described(convert, doubling):
    def described(shapes):
        return spec_of(convert(doubling, shapes=shapes).path).description.input[0].type

    ranges = described("x=1,2..9").multiArrayType.shapeRange.sizeRanges
    assert [(r.lowerBound, r.upperBound) for r in ranges] == [(1, 1), (2, 9)]
    listed = described({"x": [(1, 4), (2, 8)]}).multiArrayType.enumeratedShapes.shapes
    assert [each.shape for each in listed] == [[1, 4], [2, 8]]


def test_lists_for_two_inputs_raise_the_opset(convert):
    row = "tensor<fp32, [?]>"
    text = program(f"{row} a, {row} b", f"{row} y = add(x = a, y = b);", opset=16)
    assert convert(text, shapes=["a=2", "a=4", "b=2", "b=4"]).target == "ios18"


def test_shapes_that_the_source_did_not_allow_are_noted(convert, tmp_path):
    source = converted.saved(converted.doubler((1, ct.RangeDim(2, 9))), tmp_path)
    assert convert(source, shapes="x=1,3..5").notes == []
    assert "allows only [1, 2..9]" in convert(source, shapes="x=1,3..50").notes[0]
    with pytest.raises(offchip.InputError, match=r"axis 0 .* is fixed at 1"):
        convert(source, shapes="x=2,3")
