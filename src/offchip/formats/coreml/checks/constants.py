"""Constants that are infinite or NaN. coremltools makes one of any float32 over 1e38."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from offchip.base.origin import Origin
from offchip.checks.divergence import Traces
from offchip.checks.findings import Finding, Severity
from offchip.checks.overflow import not_a_number
from offchip.checks.steps import Step
from offchip.formats.coreml.checks.sites import Site, Tensor, is_constant, sites
from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.editing import with_literals
from offchip.formats.coreml.mil.program import Blob, Literal, Operation, TensorType
from offchip.formats.coreml.mil.walk import literals
from offchip.formats.coreml.source import CoreMLSource
from offchip.spec import Array

# These hand an infinity on. Those that choose among elements may also drop it.
_CARRY = {"cast", "concat", "expand_dims", "fill", "fill_like", "identity", "reshape", "squeeze"}
_CARRY |= {"reshape_like", "stack", "tile", "transpose", "reverse", "add", "sub", "mul", "real_div"}
_CHOOSE = {"select", "pad", "band_part", "gather", "slice_by_index", "slice_by_size", "split"}
_PRODUCTS = {"conv", "conv_transpose", "einsum", "linear", "matmul"}
_UNDEFINED = {"batch_norm", "cos", "instance_norm", "l2_norm", "layer_norm", "mod", "sin", "tan"}
_ONLY_FOR_SHAPE = {"ref_tensor", "ref_tensors"}
_BOUNDS = {"clip", "maximum", "minimum", "threshold"}  # to these, an infinity means no limit
_FINITE_MASK = 1e4
_USE_FINITE = (
    "Run `offchip fix`. Or convert again with a constant that fp16 can hold, such as -1e4."
)
_CALIBRATE = "Calibrate and quantise again, on inputs for which the model gives no NaN or infinity."
_MEND_SOURCE = "Correct the value in the source model, and convert again."
_MAY_BE_HIDDEN = (
    " The Neural Engine is reported to hide this fault: a model can be right there, and fail on the"
    " CPU or GPU."
)


class _Infinity(NamedTuple):
    """What a tensor may hold, and the constant that it has it from."""

    values: frozenset[str]  # of "inf", "-inf" and "NaN"
    constant: str
    surely: bool = True


def stored_values(literal: Literal, weights: Weights, where: str) -> Array | None:
    """A float literal's elements, unless they are in a weight file that is missing."""
    kind, value = literal.type, literal.value
    if not (isinstance(kind, TensorType) and kind.dtype.startswith(("fp", "bf"))):
        return None
    if isinstance(value, Blob):
        return weights.array(value, kind, where) if weights.present(value) else None
    return value if isinstance(value, np.ndarray) else None


def infinite_constants(program: Sequence[Site], weights: Weights) -> Iterator[Finding]:
    """Follow each infinity until it can make NaN, or is used up without doing so."""
    carried: dict[Operation | None, _Infinity] = {}
    harmless: dict[str, Finding] = {}
    harmful = set()
    for site in program:

        def read(literal: Literal, site: Site = site) -> Array | None:
            return stored_values(literal, weights, site.file)

        def infinity(x: Tensor, read: Callable[[Literal], Array | None] = read) -> _Infinity | None:
            if x.literal and not x.producer:
                return _among([read(x.literal)], x.name)
            return carried.get(x.producer)

        used = {role: xs for role, xs in site.arguments.items() if role not in _ONLY_FOR_SHAPE}
        held = {role: i for role, xs in used.items() for x in xs if (i := infinity(x))}
        first = next(iter(held.values()), None)
        if scale := _faulty_scale(site, held, read):
            harmful.add(scale.constant)
            yield _harm(site, scale, "it is a scale of quantised values", _CALIBRATE)
            continue
        if is_constant(site.operation):
            if first := first or _among(
                list(map(read, literals(site.operation))), site.origin.name
            ):
                carried[site.operation] = first
            continue
        if first is None:
            continue
        if cause := _cause_of_nan(site, held, read):
            harmful.add(first.constant)
            is_mask = "NaN" not in first.values and site.kind not in _PRODUCTS
            yield _harm(site, first, cause, _USE_FINITE if is_mask else _MEND_SOURCE)
            continue
        note = f"A constant holds {' and '.join(sorted(first.values))}, which does no harm here."
        harmless.setdefault(first.constant, site.finding("infinite-constant", "note", note, None))
        if site.kind in _CARRY | _CHOOSE and _gives_floats(site):
            values = frozenset().union(*(_signed(site, role, i, read) for role, i in held.items()))
            surely = first.surely and site.kind in _CARRY
            if values:
                carried[site.operation] = _Infinity(values, first.constant, surely)
    yield from (finding for name, finding in harmless.items() if name not in harmful)


def blame_constants(known: Sequence[Finding], traces: Traces) -> Iterator[Finding]:
    """A run may show that an infinity was not harmless, as when a mask covers a whole row."""
    roots = {finding.op for finding in not_a_number(traces.wide)}
    spoils: dict[Step, Origin] = {}  # the op that makes NaN of each step's infinities
    for step in reversed(traces.declared.steps):
        if step.origin in roots:
            spoils[step] = step.origin
        if step in spoils:
            spoils |= {x: spoils[step] for x in step.operands if x.reading.infinities}
    victims = {step.origin: root for step, root in spoils.items()}
    for finding in known:
        is_note = (finding.code, finding.severity) == ("infinite-constant", "note")
        if is_note and finding.op and (victim := victims.get(finding.op)):
            message = f"A constant is infinite, and on these inputs {victim} makes NaN of it."
            yield replace(
                finding, severity="error", message=message, remedy=_USE_FINITE, topic="on inputs"
            )


def with_finite_constants(source: CoreMLSource) -> CoreMLSource | None:
    """The model as it would be with finite masks. None if it has no infinite constant."""
    finite: dict[Literal, Literal] = {}
    for site in sites(source.function.body, source.model.origin):
        for x in site.operands if site.kind not in _BOUNDS else ():
            values = x.literal and stored_values(x.literal, source.model.weights, site.file)
            if x.literal and isinstance(values, np.ndarray) and np.isinf(values).any():
                masks = np.nan_to_num(values, nan=np.nan, posinf=_FINITE_MASK, neginf=-_FINITE_MASK)
                finite[x.literal] = Literal(x.type, np.asarray(masks))
    if not finite:
        return None
    changed = copy(source)
    body = with_literals(source.function.body, lambda x, _: finite.get(x, x))
    changed.function = replace(source.function, body=body)
    return changed


_Reader = Callable[[Literal], Array | None]


def _faulty_scale(site: Site, held: dict[str, _Infinity], read: _Reader) -> _Infinity | None:
    """Before iOS 18, a compressed weight holds its scale as an attribute."""
    if not (site.kind in ("quantize", "dequantize") or site.kind.startswith("constexpr_")):
        return None
    attribute = site.operation.attributes.get("scale")
    return _among([read(attribute)], site.origin.name) if attribute else held.get("scale")


def _harm(site: Site, infinity: _Infinity, cause: str, remedy: str) -> Finding:
    fault = f"holds {' and '.join(sorted(infinity.values))}, and {cause}."
    is_fp16 = any(y.dtype == "fp16" for y in site.results)
    if remedy == _USE_FINITE and is_fp16:
        fault += _MAY_BE_HIDDEN
    severity: Severity = "error" if infinity.surely else "warning"
    message = f"The constant {infinity.constant!r} {fault}"
    return replace(site.finding("infinite-constant", severity, message, remedy), topic=fault)


def _among(arrays: Sequence[Array | None], name: str) -> _Infinity | None:
    strange = [np.unique(a[~np.isfinite(a)].astype(float)) for a in arrays if a is not None]
    values = frozenset(str(x).replace("nan", "NaN") for each in strange for x in each.tolist())
    return _Infinity(values, name) if values else None


def _cause_of_nan(site: Site, held: dict[str, _Infinity], read: _Reader) -> str | None:
    if not _gives_floats(site):  # a comparison, or a cast to bool
        return None
    if any("NaN" in infinity.values for infinity in held.values()):
        return None if site.kind in _CHOOSE else "it spreads from here"
    if site.kind in _PRODUCTS:
        return "a sum of products with it can be NaN"
    if site.kind in _UNDEFINED and held.keys() - {"y"}:
        return "this op makes NaN of it"
    if site.kind == "mul" and any(_may_be_zero(_other(site, role, read)) for role in held):
        return "zero times that is NaN"
    if held.keys() >= {"x", "y"}:
        signs = _signed(site, "x", held["x"], read) | _signed(site, "y", held["y"], read)
        if site.kind == "real_div" or (site.kind in ("add", "sub") and len(signs) > 1):
            return "here it meets another infinity, which gives NaN"
    if site.kind == "softmax" and "inf" in next(iter(held.values())).values:
        return "a softmax of that is NaN"
    return None


def _signed(site: Site, role: str, infinity: _Infinity, read: _Reader) -> frozenset[str]:
    """What an operand's infinities are in the op's result."""
    flipped = frozenset({"inf": "-inf", "-inf": "inf"}.get(x, x) for x in infinity.values)
    if (site.kind, role) == ("real_div", "y"):
        return frozenset()
    if (site.kind, role) == ("sub", "y"):
        return flipped
    if site.kind in ("mul", "real_div") and (factor := _other(site, role, read)) is not None:
        return flipped if (factor < 0).all() else infinity.values
    return infinity.values


def _other(site: Site, role: str, read: _Reader) -> Array | None:
    """The other operand of a binary op, if it is constant."""
    other = site.argument("y" if role == "x" else "x")
    return read(other.literal) if other and other.literal else None


def _gives_floats(site: Site) -> bool:
    return any(str(y.dtype).startswith(("fp", "bf")) for y in site.results)


def _may_be_zero(factor: Array | None) -> bool:
    return factor is None or not factor.all()
