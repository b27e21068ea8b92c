"""The inputs and outputs of a raised model. Core ML allows fewer names, types and shapes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from offchip.errors import UnsupportedError, brief, listed
from offchip.formats.coreml.checks.loading.names import RESERVED
from offchip.formats.coreml.mil.program import DTYPES
from offchip.inputs.allowed_shapes import show_allowed
from offchip.spec import Interface, Spec

_LONGEST_NAME = 120


def mil_dtype(dtype: np.dtype[Any]) -> str:
    """The type in which a program computes what the graph has as `dtype`."""
    return {"b": "bool", "i": "int32", "u": "int32"}.get(dtype.kind, "fp32")


def feature_dtype(dtype: np.dtype[Any]) -> str:
    """Core ML has no array of truth values."""
    return "int32" if dtype.kind in "biuU" or "int" in dtype.name else "fp32"


def identifier(name: str) -> str:
    """The nearest name that MIL allows."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[-_LONGEST_NAME:]
        name = name if name[:1].isalpha() else f"v_{name}"
    return f"{name}_" if name in RESERVED else name


def check_kinds(interface: Interface, file: str) -> None:
    """A raised model has only arrays."""
    if interface.states:
        raise UnsupportedError(f"{file} has states, which cannot be converted.", file=file)
    specs = (*interface.inputs.values(), *interface.outputs.values())
    if others := [s.name for s in specs if s.kind in ("string", "sequence", "dictionary")]:
        raise UnsupportedError(
            f"{file} has strings or dictionaries in {listed(others)}, which cannot be converted.",
            file=file,
        )


def feature_names(interface: Interface) -> tuple[list[str], list[str]]:
    """Those of the inputs, and of the outputs. A name that is allowed is never changed."""
    own = [*interface.inputs, *interface.outputs]
    names: list[str] = []
    for name in own:
        new = identifier(name)
        while new in names or (new != name and new in own):
            new += "_out" if len(names) >= len(interface.inputs) else "_"
        names.append(new)
    return names[: len(interface.inputs)], names[len(interface.inputs) :]


def feature(spec: Spec, name: str) -> Spec:
    """A scalar becomes a vector of one element."""
    shape = (1,) if spec.shape == () else spec.shape
    kept = replace(spec, name=name, dtype=DTYPES[feature_dtype(spec.dtype)], shape=shape)
    return replace(kept, kind="tensor", labels=())


def changes(old: Interface, new: Interface) -> Iterator[str]:
    """What a caller of the new model must do differently."""
    before = [*old.inputs.values(), *old.outputs.values()]
    pairs = list(zip(before, [*new.inputs.values(), *new.outputs.values()], strict=True))
    if renamed := [f"{brief(a.name)} is {b.name!r}" for a, b in pairs if a.name != b.name]:
        yield f"Core ML does not allow every name, so {_some(renamed)}."
    retyped: dict[tuple[str, str], list[str]] = {}
    for a, b in pairs:
        if a.kind == "label":
            yield f"The output {b.name!r} is the index of the label, not the label."
        elif a.dtype != b.dtype:
            retyped.setdefault((a.dtype.name, b.dtype.name), []).append(repr(b.name))
    for (was, now), names in retyped.items():
        yield f"In the package, {was} is {now} for {_some(names)}."
    if scalars := [b.name for a, b in pairs if a.shape == ()]:
        yield f"Core ML has no scalar, so the shape is [1] for {listed(scalars)}."
    yield from _new_bounds(old.inputs, new.inputs)


def _new_bounds(old: Mapping[str, Spec], new: Mapping[str, Spec]) -> Iterator[str]:
    pairs = zip(old.values(), new.values(), strict=True)
    if given := [f"{b.name!r} takes {show_allowed(b)}" for a, b in pairs if a.ranges != b.ranges]:
        yield f"Core ML wants a bound on each axis, so {_some(given)}. Choose others with --shape."


def _some(texts: list[str], most: int = 6) -> str:
    more = f", and {len(texts) - most:,} more" if texts[most:] else ""
    return ", ".join(texts[:most]) + more
