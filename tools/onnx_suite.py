"""Scores a converter from ONNX to Core ML on ONNX's own test cases for its ops.

    python -m tools.onnx_suite [--sample 250] [--converter onnx2coreml]

A case passes if coremltools loads the package, which infers every op's type again, and offchip's
run of the package gives the values that ONNX expects. Core ML has no scalar, bool or 64-bit
features, so a scalar may be a vector of one element, and types are not compared.
"""

import argparse
import contextlib
import io
import logging
import random
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

import offchip
from offchip.formats.coreml.apples_loader import refusal
from offchip.spec import Array

_NUMERIC = re.compile(r"BOOL|DOUBLE|FLOAT(16)?|U?INT(8|16|32|64)")
_RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero)")
# From this position on, an op's inputs are constants in real models: weights, shapes and axes.
_CONSTANT_FROM = {
    1: "AffineGrid BatchNormalization CenterCropPad Clip Col2Im Conv ConvInteger ConvTranspose "
    "CumProd CumSum DFT Dequantize.* Dropout Expand GRU GroupNormalization InstanceNormalization "
    "LSTM LayerNormalization LogCumSumExp MelWeightMatrix OneHot PRelu Pad QLinear.* "
    "QuantizeLinear RMSNormalization RNN Range Reduce.* Reshape Resize STFT Slice Split Squeeze "
    "Tile TopK Trilu Unpack Unsqueeze Upsample",
    2: "MatMulInteger MaxUnpool NonMaxSuppression",
}
# Relative and absolute, by the type of the expected values. Integers must be equal.
_TOLERANCES = {"float16": (2e-3, 1e-3), "float32": (1e-3, 1e-5), "float64": (1e-3, 1e-5)}

Converter = Callable[[Path, Path], object]


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    inputs: list[Array]
    outputs: list[Array]


class Outcome(NamedTuple):
    runs_as_onnx: bool
    fault: str | None


def by_offchip(source: Path, package: Path) -> None:
    offchip.convert(source, package, precision="float32")


def by_onnx2coreml(source: Path, package: Path) -> None:
    convert = import_module("onnx2coreml").convert
    convert(source, compute_precision="fp32", minimum_deployment_target="iOS18").save(str(package))


def by_onnxsim(source: Path, package: Path) -> None:
    onnxsim, float32 = import_module("onnxsim"), import_module("coremltools").precision.FLOAT32
    model, _ = onnxsim.simplify(onnx.load(source))
    options = {"compute_precision": float32, "minimum_deployment_target": "iOS18"}
    onnxsim.export_coreml(model, str(package), **options)


CONVERTERS = {"offchip": by_offchip, "onnx2coreml": by_onnx2coreml, "onnxsim": by_onnxsim}


def cases(sample: int = 0, seed: int = 0) -> Iterator[Case]:
    """Those of numbers that are not random, by name. A `sample` of 0 takes them all."""
    with warnings.catch_warnings(action="ignore"):
        found = import_module("onnx.backend.test.case.node").collect_testcases(None)
    every = {case.name: case for case in found}
    names = sorted(n for n in every if _is_numeric(every[n].model) and not _RANDOM.search(n))
    for name in sorted(random.Random(seed).sample(names, min(sample or len(names), len(names)))):
        # An "expanded" case spells its op out, and has the same constants.
        constants = _constant_names(every.get(name.split("_expanded")[0], every[name]).model)
        model, (inputs, outputs) = onnx.ModelProto(), every[name].data_sets[0]
        model.CopyFrom(every[name].model)
        model.ir_version = max(model.ir_version, 4)  # before it, initializers had to be inputs
        given = []
        for x, value in zip(list(model.graph.input), map(_array, inputs), strict=True):
            if x.name in constants:
                model.graph.initializer.append(onnx.numpy_helper.from_array(value, x.name))
                model.graph.input.remove(x)
            else:
                given.append(value)
        yield Case(name, model, given, list(map(_array, outputs)))


def outcome(case: Case, convert: Converter = by_offchip) -> Outcome:
    import_module("coremltools")  # or each package would be loaded in a process of its own
    with tempfile.TemporaryDirectory() as folder:
        source, package = Path(folder, "case.onnx"), Path(folder, "case.mlpackage")
        onnx.save(case.model, source)
        runs_as_onnx = not _fault("run", _check_values, source, case)
        fault = (
            _fault("convert", convert, source, package)
            or _fault("load", _check_loading, package)
            or _fault("run", _check_values, package, case)
        )
    return Outcome(runs_as_onnx, fault)


def _is_numeric(model: onnx.ModelProto) -> bool:
    types = [x.type.tensor_type.elem_type for x in (*model.graph.input, *model.graph.output)]
    return all(_NUMERIC.fullmatch(onnx.TensorProto.DataType.Name(each)) for each in types)


def _constant_names(model: onnx.ModelProto) -> set[str]:
    return {
        name
        for node in model.graph.node
        for first, ops in _CONSTANT_FROM.items()
        if re.fullmatch(ops.replace(" ", "|"), node.op_type)
        for name in node.input[first:]
    }


def _array(x: Any) -> Array:
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def _check_loading(package: Path) -> None:
    if cause := refusal(package):
        raise ValueError(cause)


def _check_values(path: Path, case: Case) -> None:
    model = offchip.load(path, precision="declared", cache=False, threads=1)
    given = zip(model.inputs.items(), case.inputs, strict=True)
    results = model.predict(
        {name: np.atleast_1d(x) if spec.shape else x for (name, spec), x in given}
    )
    for result, wanted in zip(results.values(), case.outputs, strict=True):
        actual, expected = (np.atleast_1d(x).astype(float) for x in (result, wanted))
        if actual.shape != expected.shape:
            raise ValueError(f"the shape is {actual.shape}, not {expected.shape}")
        relative, absolute = _TOLERANCES.get(wanted.dtype.name, (0, 0))
        if not np.allclose(actual, expected, relative, absolute, equal_nan=True):
            raise ValueError("the values differ")


def _fault(stage: str, function: Callable[..., object], *arguments: Any) -> str | None:
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # coremltools' progress bars
            function(*arguments)
    except Exception as error:  # another converter may raise anything
        cause = re.sub(r"\S*case\.(onnx|mlpackage)", "it", " ".join(str(error).split()))
        return f"{stage}: {type(error).__name__}: {cause[:240]}"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--converter", choices=CONVERTERS, default="offchip")
    parser.add_argument("--sample", type=int, default=0, metavar="N", help="by default, every case")
    parser.add_argument("--seed", type=int, default=0, metavar="S")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    outcomes = []
    for case in cases(options.sample, options.seed):
        outcomes.append(found := outcome(case, CONVERTERS[options.converter]))
        if found.fault:
            aside = "" if found.runs_as_onnx else " (fails as ONNX too)"
            print(f"{case.name}{aside}: {found.fault}", flush=True)
    runnable = [each for each in outcomes if each.runs_as_onnx]
    print(f"Of all the cases, {options.converter} passes {_share(outcomes)}")
    print(f"Of those that offchip runs as ONNX, it passes {_share(runnable)}")


def _share(outcomes: list[Outcome]) -> str:
    passed = sum(each.fault is None for each in outcomes)
    return f"{passed:,} of {len(outcomes):,} ({passed / max(len(outcomes), 1):.1%})"


if __name__ == "__main__":
    main()
