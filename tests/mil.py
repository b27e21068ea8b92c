"""Builds small ML Programs from text and runs them.

    check("add", x + 1, x=x, y=1.0)
    y = run("relu", "tensor<fp32, [?]>", x=Flexible(x))

An array argument becomes an input of fixed shape, and `Flexible(array)` one whose sizes are all
unknown. Anything else is a constant: a number, a string, a list or `Const(array)`. A tuple is a
variadic argument, and None leaves the argument out.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import offchip

_NAMES = {"float16": "fp16", "float32": "fp32"}
_FOLDER = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


@dataclass
class Const:
    array: object
    dtype: str | None = None  # for types that NumPy lacks, such as "uint4"


@dataclass
class Flexible:
    array: object


def narrowed(values):
    """As an array of a type that MIL has."""
    array = np.asarray(values)
    return array.astype({"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype))


def type_of(values, *, flexible=False, dtype=None):
    array = narrowed(values)
    sizes = ", ".join("?" if flexible else str(size) for size in array.shape)
    return f"tensor<{dtype or _NAMES.get(array.dtype.name, array.dtype.name)}, [{sizes}]>"


def literal(values, dtype=None):
    def text(item):
        if isinstance(item, list):
            return f"[{', '.join(map(text, item))}]"
        return item.hex() if isinstance(item, float) else str(item).lower()

    if isinstance(values, str):
        return f'string("{values}")'
    return f"{type_of(values, dtype=dtype)}({text(narrowed(values).tolist())})"


def program(inputs, body, outputs="y", *, opset=18):
    """The text of a program with one function."""
    return f"program(1.3)\n{{\nfunc main<ios{opset}>({inputs}) {{\n{body}\n}} -> ({outputs});\n}}\n"


def load(text, *, precision="float32", **options):
    bundle = Path(tempfile.mkdtemp(".mlmodelc", dir=_FOLDER.name))
    (bundle / "model.mil").write_text(text)
    return offchip.load(bundle, precision=precision, cache=False, **options)


def one_op(kind, results, /, *, opset=18, **arguments):
    """The text of a program of one op, and its inputs. `results` are the declared types."""
    feed, inputs = {}, []

    def operand(name, value):
        if isinstance(value, tuple):
            return f"({', '.join(operand(f'{name}{i}', v) for i, v in enumerate(value))})"
        if isinstance(value, Const):
            return literal(value.array, value.dtype)
        if not isinstance(value, np.ndarray | Flexible):
            return literal(value)
        flexible = isinstance(value, Flexible)
        feed[name] = narrowed(value.array if flexible else value)
        inputs.append(f"{type_of(feed[name], flexible=flexible)} {name}")
        return name

    bound = ", ".join(f"{k} = {operand(k, v)}" for k, v in arguments.items() if v is not None)
    types = [results] if isinstance(results, str) else results
    names = [f"out{i}" for i in range(len(types))]
    declared = ", ".join(f"{kind} {name}" for kind, name in zip(types, names, strict=True))
    body = f"{declared} = {kind}({bound});"
    return program(", ".join(inputs), body, ", ".join(names), opset=opset), feed


def run(kind, results, /, *, precision="float32", **arguments):
    """The op's result, or a list of them if `results` is a list of declared types."""
    text, feed = one_op(kind, results, **arguments)
    outputs = list(load(text, precision=precision).predict(feed).values())
    return outputs[0] if isinstance(results, str) else outputs


def check(kind, expected, /, *, rtol=1e-5, atol=1e-6, **arguments):
    """Assert that the op gives `expected`, an array or a tuple of them.

    It runs with its array arguments of fixed shape, and again with them all flexible.
    """

    def loosened(value):
        if isinstance(value, tuple):
            return tuple(map(loosened, value))
        return Flexible(value) if isinstance(value, np.ndarray) else value

    wanted = [narrowed(y) for y in (expected if isinstance(expected, tuple) else [expected])]
    for flexible in (False,) if kind.startswith("constexpr_") else (False, True):
        given = {k: loosened(v) if flexible else v for k, v in arguments.items()}
        results = run(kind, [type_of(y, flexible=flexible) for y in wanted], **given)
        for actual, y in zip(results, wanted, strict=True):
            assert actual.shape == y.shape
            if y.dtype.kind == "f":
                np.testing.assert_allclose(actual, y.astype(np.float32), rtol, atol)
            else:
                np.testing.assert_array_equal(actual, y, strict=True)
