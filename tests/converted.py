"""Small models, converted by coremltools."""

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol, types

RNG = np.random.default_rng(0)
WEIGHT = RNG.normal(size=(16, 16)).astype(np.float32)
LABELS = ["red", 'gr"een\n', "blü\\e"]


def convert(function, *specs, target=ct.target.iOS18, fp16=False, **options):
    """`specs` are shapes, with None for a flexible size, or coremltools' own specs."""

    def spec(shape):
        return mb.TensorSpec(tuple(get_new_symbol() if n is None else n for n in shape))

    specs = [spec(each) if isinstance(each, tuple) else each for each in specs]
    return ct.convert(
        mb.program(specs, opset_version=target)(function),
        minimum_deployment_target=target,
        compute_precision=ct.precision.FLOAT16 if fp16 else ct.precision.FLOAT32,
        **options,
    )


def saved(model, folder, name="model"):
    model.save(str(path := folder / f"{name}.mlpackage"))
    return path


def linear(**options):
    return convert(lambda x: mb.linear(x=x, weight=WEIGHT, name="y"), (1, 16), **options)


def accumulator(scale=1):
    def add(x, total):
        more = mb.add(x=mb.read_state(input=total), y=mb.mul(x=x, y=np.float16(scale)))
        return mb.identity(x=mb.coreml_update_state(state=total, value=more), name="y")

    return convert(add, mb.TensorSpec((2,), types.fp16), mb.StateTensorSpec((2,), types.fp16))


def colour_classifier(labels=LABELS, layout=ct.colorlayout.RGB):
    """The probabilities are a softmax over the mean of each channel, from 0 to 1."""
    return convert(
        lambda image: mb.softmax(x=mb.reduce_mean(x=image, axes=[2, 3])),
        (1, 3, 2, 4),
        inputs=[ct.ImageType("image", (1, 3, 2, 4), scale=1 / 255, color_layout=layout)],
        classifier_config=ct.ClassifierConfig(list(labels), "colour"),
    )


def negative(layout):
    shape = 1, 3 if layout in (ct.colorlayout.RGB, ct.colorlayout.BGR) else 1, 2, 4
    inputs = [ct.ImageType("image", shape, color_layout=layout)]
    model = convert(lambda image: mb.sub(x=255.0, y=image, name="y"), shape, inputs=inputs)
    spec = model.get_spec()  # for a MIL program, the converter ignores the outputs' types
    spec.description.output[0].type.CopyFrom(spec.description.input[0].type)
    return ct.models.MLModel(spec, weights_dir=model.weights_dir)


def optional_bias():
    bias = ct.TensorType("bias", (2,), default_value=np.full(2, 0.5, np.float32))
    inputs = [ct.TensorType("x", (2,)), bias]
    return convert(lambda x, bias: mb.add(x=x, y=bias, name="y"), (2,), (2,), inputs=inputs)


def doubler(shape):
    inputs = [ct.TensorType("x", shape)]
    return convert(lambda x: mb.mul(x=x, y=2.0, name="y"), (1, None), inputs=inputs)


def two_functions(folder):
    """Two accumulators over one state. The default one is not the first."""
    descriptor = ct.utils.MultiFunctionDescriptor()
    for name, scale in (("ones", 1), ("tens", 10)):
        descriptor.add_function(str(saved(accumulator(scale), folder, name)), "main", name)
    descriptor.default_function_name = "tens"
    ct.utils.save_multifunction(descriptor, str(path := folder / "both.mlpackage"))
    return path


def suppression(boxes, classes, *, per_class=True, rows=(0, -1)):
    """A NonMaximumSuppression model, described as detectors' exporters describe it."""
    spec = ct.proto.Model_pb2.Model(specificationVersion=5)
    for name, width in (("confidence", classes), ("coordinates", 4)):
        given = spec.description.input.add(name=f"raw_{name}").type.multiArrayType
        kept = spec.description.output.add(name=name).type.multiArrayType
        given.dataType = kept.dataType = given.FLOAT32
        given.shape[:] = boxes, width
        for low, high in (rows, (width, width)):
            kept.shapeRange.sizeRanges.add(lowerBound=low, upperBound=high)
    nms = spec.nonMaximumSuppression
    nms.confidenceInputFeatureName = "raw_confidence"
    nms.coordinatesInputFeatureName = "raw_coordinates"
    nms.confidenceOutputFeatureName, nms.coordinatesOutputFeatureName = "confidence", "coordinates"
    nms.iouThresholdInputFeatureName, nms.iouThreshold = "iouThreshold", 0.45
    nms.confidenceThresholdInputFeatureName, nms.confidenceThreshold = "confidenceThreshold", 0.25
    nms.pickTop.perClass = per_class
    nms.stringClassLabels.vector.extend(f"class {index}" for index in range(classes))
    return spec


def detector(boxes, classes):
    """A pipeline whose first stage splits a table into confidences and coordinates."""

    def split(table):
        table = mb.mul(x=table, y=np.full((boxes, classes + 4), 0.5, np.float32))
        confidence, coordinates = mb.split(x=table, split_sizes=[classes, 4], axis=1)
        return (
            mb.identity(x=confidence, name="raw_confidence"),
            mb.identity(x=coordinates, name="raw_coordinates"),
        )

    network, last = (
        convert(split, (boxes, classes + 4), target=ct.target.iOS15),
        suppression(boxes, classes),
    )
    spec = ct.proto.Model_pb2.Model(specificationVersion=6)
    spec.pipeline.models.extend([network.get_spec(), last])
    spec.description.input.extend(network.get_spec().description.input)
    for name in ("iouThreshold", "confidenceThreshold"):
        spec.description.input.add(name=name).type.doubleType.SetInParent()
    spec.description.output.extend(last.description.output)
    return ct.models.MLModel(spec, weights_dir=network.weights_dir)
