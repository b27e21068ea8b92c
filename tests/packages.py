"""What coremltools, and not offchip, finds in a package."""

import coremltools as ct
from coremltools.converters.mil.frontend.milproto.load import load
from coremltools.converters.mil.mil.types import builtin_to_string

import offchip


def spec_of(path):
    return ct.utils.load_spec(str(path))


def ops_of(path, *kinds):
    """The ops of those kinds, or else all but the constants."""
    model = ct.models.MLModel(str(path), skip_model_load=True)
    spec = model.get_spec()
    ops = load(spec, spec.specificationVersion, model.weights_dir).functions["main"].operations
    return [op for op in ops if (op.op_type in kinds if kinds else op.op_type != "const")]


def types_of(path, kind):
    """What each op of a kind gives."""
    return [builtin_to_string(op.outputs[0].dtype) for op in ops_of(path, kind)]


def weight_bytes(path):
    return sum(file.stat().st_size for file in path.rglob("*weight*.bin"))


def predict(path, inputs, precision="declared", **options):
    model = offchip.load(path, precision=precision, cache=False, engine="onnxruntime", **options)
    return model.predict(inputs)
