"""Random weights for a program whose own are missing, chosen to keep activations near one."""

import math
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from offchip.formats.coreml.containers.weights import Weights
from offchip.formats.coreml.mil.editing import with_literals
from offchip.formats.coreml.mil.program import (
    DTYPES,
    SUB_BYTE_BITS,
    Blob,
    Function,
    Literal,
    Operation,
    TensorType,
)
from offchip.formats.coreml.mil.tensors import fixed_shape
from offchip.formats.coreml.mil.walk import operations
from offchip.graph.weight import Weight
from offchip.spec import Array

_POSITIVE = {"variance", "gamma"}
_CODES = {"data", "quantized_data", "nonzero_data", "indices", "indices_nonzero_data"}
_MASKS = {"mask", "data_mask", "indices_mask"}
_NEEDS_POSITIVE = {"log", "rsqrt", "sqrt"}
_KEEPS_SIGN = {"add", "cast", "expand_dims", "reshape", "squeeze", "transpose"}


def with_stand_ins(function: Function, weights: Weights) -> Function:
    """The function, holding the values that stand in for its missing weights when it is run."""
    stand_ins = StandIns(function)

    def filled(x: Literal, holder: Operation) -> Literal:
        blob, kind = x.value, x.type
        if isinstance(blob, Blob) and isinstance(kind, TensorType) and not weights.present(blob):
            return Literal(kind, stand_ins.weight(blob, kind, holder))
        return x

    return replace(function, body=with_literals(function.body, filled))


class StandIns:
    """Makes up each blob from the part that it plays. The same blob always gets the same values."""

    def __init__(self, function: Function) -> None:
        self._types = {v.name: v.type for op in operations(function.body) for v in op.outputs}
        self._uses = {
            operand: (op, role)
            for op in operations(function.body)
            for role, operands in op.arguments.items()
            for operand in operands
            if isinstance(operand, str)
        }

    def weight(self, blob: Blob, kind: TensorType, holder: Operation) -> Weight:
        shape = fixed_shape(kind)
        user, role = self._use(blob, holder)

        def make() -> Array:
            rng = np.random.default_rng([zlib.crc32(blob.path.encode()), blob.offset])
            return self._values(rng, kind, shape, user, role).astype(DTYPES[kind.dtype])

        return Weight(make, shape, DTYPES[kind.dtype])

    def _use(self, blob: Blob, holder: Operation) -> tuple[Operation, str]:
        if holder.kind == "const":
            return self._uses.get(holder.outputs[0].name, (holder, "val"))
        roles = (k for k, x in _operands(holder).items() if getattr(x, "value", None) is blob)
        return holder, next(roles, "")

    def _values(
        self,
        rng: np.random.Generator,
        kind: TensorType,
        shape: tuple[int, ...],
        user: Operation,
        role: str,
    ) -> Array:
        compressed = user.kind.startswith("constexpr_")
        if compressed and role in _MASKS:
            return self._mask(rng, kind, shape, user)
        if DTYPES[kind.dtype].kind in "iub":
            # Any other integer may be an index or a size, and zero is the safest of those.
            is_code = compressed and role in _CODES
            return rng.integers(*_range(kind), shape, np.int16) if is_code else np.zeros(shape)
        if role in _POSITIVE or (role == "y" and user.kind in ("real_div", "pow")):
            return rng.uniform(0.8, 1.2, shape)
        result = user.outputs[-1].type if compressed else kind
        sizes = (result.shape or ()) if isinstance(result, TensorType) else ()
        fan_in = math.prod(size or 1 for size in sizes[1:]) if len(sizes) > 1 else 400
        if role == "scale":
            return rng.uniform(0.5, 1, shape) / (64 * math.sqrt(fan_in))
        values = rng.standard_normal(shape, np.float32) * np.float32(fan_in**-0.5)
        return np.abs(values) if self._must_be_positive(user) else values

    def _must_be_positive(self, operation: Operation) -> bool:
        """Whether a logarithm or a root is taken of the op's result, as of a filter bank's."""
        for _ in range(8):  # names can repeat across blocks, so the walk needs a bound
            if not operation.outputs or (use := self._uses.get(operation.outputs[0].name)) is None:
                return False
            if (operation := use[0]).kind not in _KEEPS_SIGN:
                break
        return operation.kind in _NEEDS_POSITIVE

    def _mask(
        self, rng: np.random.Generator, kind: TensorType, shape: tuple[int, ...], user: Operation
    ) -> Array:
        """A mask must mark exactly as many places as there are values."""
        values = next(x for role, x in _operands(user).items() if role.endswith("nonzero_data"))
        count = _size(self._types[values] if isinstance(values, str) else values.type)
        if kind.dtype == "uint1":
            return (rng.permutation(math.prod(shape)) < count).reshape(shape)
        bits = rng.permutation(_size(user.outputs[0].type)) < count
        return np.packbits(bits, bitorder="little")


def _operands(operation: Operation) -> dict[str, Any]:
    return {**operation.attributes, **{k: v[0] for k, v in operation.arguments.items() if v}}


def _size(kind: Any) -> int:
    return math.prod(kind.shape)


def _range(kind: TensorType) -> tuple[int, int]:
    bits = SUB_BYTE_BITS.get(kind.dtype, 8)
    return (0, 2**bits) if kind.dtype.startswith("u") else (1 - 2 ** (bits - 1), 2 ** (bits - 1))
