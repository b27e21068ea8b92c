"""What Apple's tests of neuralnetwork layers leave out. test_apple_suite.py samples those."""

from functools import partial

import numpy as np
import pytest
from networks.building import (
    RANK5,
    array,
    description,
    floats,
    image,
    layer,
    network,
    random,
    saved,
)

import offchip
from offchip.errors import InputError, ModelError, UnsupportedError
from offchip.formats.coreml.checks.loading.run import load_findings
from offchip.formats.coreml.legacy.network.control_flow import TRANSLATORS
from offchip.formats.coreml.proto import schema
from offchip.formats.coreml.read import read

SIGMOID, TANH = {"sigmoid": {}}, {"tanh": {}}


@pytest.fixture
def predict(tmp_path):
    """Runs a network, and checks that its ML Program agrees. Gives the output y."""

    def run(model, **feed):
        path, package = saved(model, tmp_path), tmp_path / "new.mlpackage"
        y = offchip.load(path).predict(feed)["y"]
        assert offchip.convert(path, package, samples=feed).verified
        assert [f for f in load_findings(read(package)) if "upper bound" not in f.message] == []
        return y

    return run


def dense(weights, inputs="x", outputs="y"):
    rows, columns = weights.shape
    sizes = {"inputChannels": columns, "outputChannels": rows}
    return layer("innerProduct", inputs, outputs, weights=floats(weights), **sizes)


def test_every_type_of_layer_is_known():
    every = schema("NeuralNetwork").NeuralNetworkLayer.DESCRIPTOR.oneofs_by_name["layer"].fields
    control = {"branch", "loop", "loopBreak", "loopContinue"}
    assert len(every) == 158
    assert {field.name for field in every} == {*TRANSLATORS, *control, "custom"}


@pytest.mark.parametrize(("colours", "biases"), [("RGB", [1, 2, 3]), ("BGR", [3, 2, 1])])
def test_an_images_biases_go_by_colour(predict, colours, biases):
    scaler = {"channelScale": 0.5, "redBias": 1, "greenBias": 2, "blueBias": 3}
    model = network(
        {"x": image(colours, 1, 1)}, [layer("copy")], preprocessing=[{"scaler": scaler}]
    )
    red = np.uint8([[[200, 0, 0]]])
    expected = [bias + 100 * (bias == 1) for bias in biases]
    assert predict(model, x=red).ravel().tolist() == expected


def test_a_mean_image_is_subtracted(predict):
    step = {"featureName": "x", "meanImage": {"meanImage": [1, 2, 3, 4]}}
    model = network({"x": image("GRAYSCALE", 2, 2)}, [layer("copy")], preprocessing=[step])
    assert predict(model, x=np.full((2, 2), 10, np.uint8)).ravel().tolist() == [9, 8, 7, 6]


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("form", ["table", "scales"])
def test_codes_are_packed_from_the_most_significant_bit(predict, bits, form):
    codes = np.random.default_rng(bits).integers(0, 2**bits, (3, 5))
    digits = "".join(f"{code:0{bits}b}" for code in codes.flat)
    packed = np.packbits([int(digit) for digit in digits]).tobytes()
    table, scale, bias = random(2**bits), np.float32([0.5, 0, -2]), np.float32([1, 7, 0])
    how = {"linearQuantization": {"scale": scale, "bias": bias}}
    expected = codes * scale[:, None] + bias[:, None]
    if form == "table":
        how, expected = {"lookupTableQuantization": floats(table)}, table[codes]
    weights = {"rawValue": packed, "quantization": {"numberOfBits": bits, **how}}
    only = layer("innerProduct", inputChannels=5, outputChannels=3, weights=weights)
    y = predict(network({"x": array(5, 5)}, [only]), x=np.eye(5))
    np.testing.assert_allclose(y.T, expected, 1e-6, 1e-6)


@pytest.mark.parametrize("precision", [None, "float16", "float32"])
def test_fp16_weights_convert_to_any_precision(tmp_path, precision):
    halves = {"float16Value": np.float16([1.5, -2]).tobytes()}
    sizes = {"kernelChannels": 1, "outputChannels": 1, "kernelSize": [1, 2], "valid": {}}
    only = layer("convolution", isDeconvolution=True, weights=halves, **sizes)
    path = saved(network({"x": array(1, 1, 1, 1)}, [only]), tmp_path)
    package = offchip.convert(path, tmp_path / "new.mlpackage", precision=precision).path
    assert offchip.load(package).predict({"x": [[[[2]]]]})["y"].ravel().tolist() == [3, -4]


@pytest.mark.fused
def test_the_fused_engine_follows_a_flexible_size_through_upsampling(tmp_path):
    sized = array(1, 1, 1, 2, ranges=[(1, 1), (1, 1), (1, 1), (2, 9)])
    only = layer("upsample", scalingFactor=[1, 2], mode="BILINEAR")
    model = offchip.load(saved(network({"x": sized}, [only]), tmp_path), engine="fused")
    assert model.predict({"x": [[[[0, 2, 6]]]]})["y"].ravel().tolist() == [0, 1, 2, 4, 6, 6]


def test_a_flexible_image_goes_through_windows_and_flattening(predict, tmp_path):
    sized = array(1, 2, 4, 4, ranges=[(1, 1), (2, 2), (2, 9), (2, 9)])
    layers = [
        layer("pooling", "x", "a", kernelSize=[2, 2], stride=[2, 2], valid={}),
        layer("upsample", "a", "b", scalingFactor=[1, 3]),
        layer("flatten", "b", "y", mode="CHANNEL_LAST"),
    ]
    x = random(1, 2, 6, 8)
    expected = x.reshape(2, 3, 2, 4, 2).max((2, 4)).repeat(3, 2).transpose(1, 2, 0)
    np.testing.assert_equal(predict(network({"x": sized}, layers), x=x).ravel(), expected.ravel())
    with pytest.raises(InputError, match="axis 3 must be 2 to 9"):
        offchip.load(tmp_path / "model.mlmodel").predict({"x": random(1, 2, 4, 10)})


def test_a_network_that_needs_a_longer_sequence_than_it_declares(predict, tmp_path):
    """Keras's converter declared one word for a text model, whatever length it was built for."""
    table, weights = random(2, 6), random(1, 8)
    layers = [
        layer("embedding", "x", "a", inputDim=6, outputChannels=2, weights=floats(table)),
        layer("permute", "a", "b", axis=[3, 1, 2, 0]),
        layer("flatten", "b", "c"),
        dense(weights, "c"),
    ]
    words = np.array([5, 0, 3, 3])
    y = predict(network({"x": array(1)}, layers, mapping=RANK5), x=words.reshape(4, 1, 1))
    np.testing.assert_allclose(y.ravel(), weights @ table[:, words].ravel(), 1e-5)


def lstm_weights(module, suffix=""):
    names = "inputGate", "forgetGate", "blockInput", "outputGate"
    parts = {"weight_ih": "WeightMatrix", "weight_hh": "RecursionMatrix", "bias_ih": "BiasVector"}
    getattr(module, f"bias_hh_l0{suffix}").data.zero_()
    return {
        f"{name}{ours}": floats(gate.detach().numpy())
        for theirs, ours in parts.items()
        for name, gate in zip(names, getattr(module, f"{theirs}_l0{suffix}").chunk(4), strict=True)
    }


@pytest.mark.parametrize(
    "last", [TANH, {"scaledTanh": {"alpha": 1, "beta": 1}}], ids=["op", "loop"]
)
def test_a_bidirectional_lstm_agrees_with_pytorch_on_any_sequence(tmp_path, last):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module, activations = torch.nn.LSTM(3, 4, bidirectional=True), [SIGMOID, TANH, last]
    only = layer(
        "biDirectionalLSTM",
        inputVectorSize=3,
        outputVectorSize=4,
        activationsForwardLSTM=activations,
        activationsBackwardLSTM=activations,
        params={"sequenceOutput": True, "hasBiasVectors": True},
        weightParams=[lstm_weights(module), lstm_weights(module, "_reverse")],
    )
    model = offchip.load(saved(network({"x": array(3)}, [only], mapping=RANK5), tmp_path))
    for x in random(5, 2, 3), random(1, 1, 3), random(7, 1, 3):
        expected = module(torch.from_numpy(x))[0].detach().numpy()
        np.testing.assert_allclose(model.predict({"x": x})["y"][..., 0, 0], expected, 0, 1e-6)


def when(condition, *layers):
    return layer("branch", condition, "", ifBranch={"layers": layers})


@pytest.mark.parametrize(("limit", "total"), [(0, 0), (4, 1 + 3), (100, 1 + 3 + 5 + 7)])
def test_a_loop_breaks_and_continues(predict, limit, total):
    """It sums the odd numbers up to the limit, in eight passes at most."""
    body = [
        layer("add", "count", "count", alpha=1),
        layer("greaterThan", "count x", "is_past"),
        when("is_past", layer("loopBreak", "", "")),
        layer("modBroadcastable", "count two", "is_odd"),
        layer("logicalNot", "is_odd", "is_even"),
        when("is_even", layer("loopContinue", "", "")),
        layer("add", "y count", "y"),
    ]
    constants = [
        layer("loadConstantND", "", name, shape=[1], data=floats([value]))
        for name, value in {"count": 0, "y": 0, "two": 2}.items()
    ]
    loop = layer("loop", "", "", maxLoopIterations=8, bodyNetwork={"layers": body})
    assert predict(network({"x": array(1)}, [*constants, loop]), x=np.array([limit])) == [total]


def test_a_value_grows_from_pass_to_pass(predict):
    body = {"layers": [layer("concatND", "y x", "y", axis=0)]}
    layers = [layer("copy"), layer("loop", "n", "", bodyNetwork=body)]
    y = predict(network({"x": array(2), "n": array(1)}, layers), x=np.float32([1, 2]), n=[2])
    assert y.tolist() == [1, 2] * 3


def test_a_computed_slice_may_have_parameters_for_five_axes(predict):
    five = {"endIds": [3] * 5, "strides": [1] * 5, "beginMasks": [0] * 5, "endMasks": [0] * 5}
    model = network({"x": array(4), "n": array(1)}, [layer("sliceDynamic", "x n", **five)])
    assert predict(model, x=np.arange(4), n=[1]).tolist() == [1, 2]


def test_one_size_is_picked_from_a_flexible_shape(predict):
    last = {"beginIds": [-1], "endIds": [0], "strides": [1], "squeezeMasks": [True]}
    layers = [layer("getShape", "x", "sizes"), layer("sliceStatic", "sizes", **last)]
    model = network({"x": array(2, 3, ranges=[(1, 9), (1, 9)])}, layers)
    assert predict(model, x=random(4, 7)).tolist() == [7]


def test_an_output_may_be_an_input_that_no_layer_changes(tmp_path):
    same = network({"x": array(2)}, [layer("copy", "x", "x")], "x")
    assert offchip.load(saved(same, tmp_path)).predict({"x": [1, 2]})["x"].tolist() == [1, 2]
    with pytest.raises(UnsupportedError, match="the name of an input, but another value"):
        offchip.load(saved(network({"x": array(2)}, [layer("tanh", "x", "x")], "x"), tmp_path))


def test_converting_renames_what_mil_cannot_name_in_every_stage(tmp_path):
    inputs, middle, outputs = {"in:0": array(2)}, {"12": array(2)}, {"v_12": array(2)}
    first = network(inputs, [layer("add", "in:0", "12", alpha=1)], middle)
    joining = {"inputList": [{"inputColumn": "12", "inputDimensions": 2}]}
    model = partial(schema("Model").Model, specificationVersion=4)
    second = model(description=description(middle, outputs), featureVectorizer=joining)
    whole = model(description=description(inputs, outputs), pipeline={"models": [first, second]})
    conversion = offchip.convert(saved(whole, tmp_path), tmp_path / "new.mlpackage")
    assert "'in:0' is 'in_0', '12' is 'v_12_'" in " ".join(conversion.notes)
    assert offchip.load(conversion.path).predict({"in_0": [1, 2]})["v_12"].tolist() == [2, 3]


def test_an_updatable_classifier_predicts(tmp_path):
    outputs = {"label": {"stringType": {}}, "y": {"dictionaryType": {"stringKeyType": {}}}}
    model = network({"x": array(2)}, [], outputs)
    model.isUpdatable, model.description.predictedFeatureName = True, "label"
    model.neuralNetworkClassifier.MergeFrom(
        type(model.neuralNetworkClassifier)(
            layers=[dense(np.float32([[1, 0], [0, 2]])) | {"isUpdatable": True}],
            stringClassLabels={"vector": ["cat", "dog"]},
            updateParams={"lossLayers": [{"meanSquaredErrorLossLayer": {"input": "y"}}]},
        )
    )
    found = offchip.load(saved(model, tmp_path)).predict({"x": [3, 2]})
    assert found == {"label": "dog", "y": {"cat": 3, "dog": 4}}


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        (layer("copy", "absent"), "no input or earlier layer gives 'absent'"),
        (layer("copy", "x x"), "it cannot take 2 inputs"),
        (dense(random(2, 3)), "it takes 3 values at a time, but its input of [4] has 4"),
        (
            layer("innerProduct", inputChannels=4, outputChannels=2, weights=floats([1])),
            "a weight of [2, 4] needs 8 values, but has 1",
        ),
        (layer("softmaxND", axis=3), "there is no axis 3"),
    ],
)
def test_an_error_names_the_layer(tmp_path, faulty, cause):
    with pytest.raises(ModelError) as caught:
        offchip.load(saved(network({"x": array(4)}, [faulty]), tmp_path))
    assert cause in caught.value.cause
    assert caught.value.op.name == "makes_y"


def test_a_custom_layer_is_refused_by_name(tmp_path):
    path = saved(network({"x": array(4)}, [layer("custom", className="Swish")]), tmp_path)
    with pytest.raises(UnsupportedError, match="'Swish', whose code is part of the app") as caught:
        offchip.load(path)
    assert (caught.value.op.kind, caught.value.op.name) == ("custom", "makes_y")
