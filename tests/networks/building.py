"""Writes small neuralnetwork models and espresso bundles."""

import json
import struct

import numpy as np

from offchip.formats.coreml.proto import schema

RANK5, EXACT = "RANK5_ARRAY_MAPPING", "EXACT_ARRAY_MAPPING"


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def floats(values):
    return {"floatValue": np.ravel(values).tolist()}


def array(*shape, ranges=(), optional=False):
    """A feature's type."""
    own = {"shape": shape, "dataType": "DOUBLE"}
    if ranges:
        bounds = [{"lowerBound": low, "upperBound": high} for low, high in ranges]
        own["shapeRange"] = {"sizeRanges": bounds}
    return {"multiArrayType": own, "isOptional": optional}


def image(colours, height, width):
    return {"imageType": {"colorSpace": colours, "height": height, "width": width}}


def layer(kind, inputs="x", outputs="y", **parameters):
    name = f"makes_{outputs}".replace(" ", "_")
    return {"name": name, "input": inputs.split(), "output": outputs.split(), kind: parameters}


def description(inputs, outputs):
    outputs = outputs if isinstance(outputs, dict) else dict.fromkeys(outputs.split(), array())
    return schema("Model").ModelDescription(
        input=[{"name": name, "type": type} for name, type in inputs.items()],
        output=[{"name": name, "type": type} for name, type in outputs.items()],
    )


def network(inputs, layers, outputs="y", mapping=EXACT, **fields):
    own = {"layers": layers, "arrayInputShapeMapping": mapping, **fields}
    described = description(inputs, outputs)
    return schema("Model").Model(specificationVersion=4, description=described, neuralNetwork=own)


def saved(model, folder, name="model.mlmodel"):
    (folder / name).write_bytes(model.SerializeToString())
    return folder / name


def espresso(folder, inputs, layers, shapes, blobs=(), **top):
    """A bundle whose output is y. A shape of five sizes has no rank, as in a rank-5 network."""

    def sized(data):
        return struct.pack("<Q", len(data)) + data

    def stated(shape):
        sizes = dict(zip(("w", "h", "k", "n", "seq"), (*shape[::-1], 1, 1, 1, 1), strict=False))
        return sizes if len(shape) == 5 else sizes | {"_rank": len(shape)}

    bundle = folder / "model.mlmodelc"
    bundle.mkdir(exist_ok=True)
    header = struct.pack("<II20x", 500, 1) + sized(b"generic") + struct.pack("<I28x", 4)
    described = sized(description(inputs, "y").SerializeToString())
    (bundle / "coremldata.bin").write_bytes(header + described)
    layers = [{"name": "only", "bottom": "x", "top": "y", "weights": {}} | each for each in layers]
    net = {"format_version": 200, "layers": layers} | top
    (bundle / "model.espresso.net").write_text(json.dumps(net))
    layer_shapes = {name: stated(shape) for name, shape in shapes.items()}
    (bundle / "model.espresso.shape").write_text(json.dumps({"layer_shapes": layer_shapes}))
    table = [number for index, blob in enumerate(blobs) for number in (index, blob.nbytes)]
    data = np.array([len(blobs), *table], "<u8").tobytes() + b"".join(b.tobytes() for b in blobs)
    (bundle / "model.espresso.weights").write_bytes(data)
    return bundle
