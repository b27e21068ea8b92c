"""Converts a case to a Core ML package."""

from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil import Function, Program, types

from tools.against_coreml.cases import Array, Case

PRECISIONS = {"float32": ct.precision.FLOAT32, "float16": ct.precision.FLOAT16}


def feed_of(case: Case) -> dict[str, Array]:
    """A model must have an input, so a constant is added to zeros."""
    return case.inputs or {"zeros": np.zeros(1, np.float32)}


def convert(case: Case, precision: str, path: Path) -> None:
    target = ct.target[f"iOS{case.ios}"]
    placeholders = {
        name: Builder.placeholder(x.shape, types.numpy_type_to_builtin_type(x.dtype))
        for name, x in feed_of(case).items()
    }
    with Function(placeholders, opset_version=target) as function:
        given = {key: function.inputs[key] for key in case.inputs}
        results = getattr(Builder, case.op)(**case.arguments | given)
        if not given:
            results = Builder.add(x=results, y=function.inputs["zeros"])
        results = results if isinstance(results, list | tuple) else [results]
        function.set_outputs([_as_output(y, f"y{index}") for index, y in enumerate(results)])
    program = Program()
    program.add_function("main", function)

    passes = ct.PassPipeline.DEFAULT
    # This one makes indices safe, and the question is what Core ML does with one that is not.
    passes.remove_passes({"common::guard_negative_gather_indices"})
    model = ct.convert(
        program,
        minimum_deployment_target=target,
        compute_precision=PRECISIONS[precision],
        pass_pipeline=passes,
        skip_model_load=True,
    )
    model.save(str(path))


def _as_output(result: Any, name: str) -> Any:
    """Core ML returns no integers but int32."""
    dtype = "fp32" if types.is_float(result.dtype) else "int32"
    return Builder.cast(x=result, dtype=dtype, name=name)
