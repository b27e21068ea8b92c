"""Turns the ops of one partition into nodes of a graph."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from offchip.base.origin import Origin
from offchip.errors import ModelError, UnsupportedError
from offchip.formats.onnx.read import random_weight
from offchip.formats.onnx.source import STAND_IN_NOTE
from offchip.formats.ryzen import bfp, constants
from offchip.formats.ryzen.bundle import Partition
from offchip.formats.ryzen.meta import BFP, Meta, Op, Tensor
from offchip.formats.ryzen.ops import LOWERINGS
from offchip.formats.ryzen.packing import Conv, Part, Plain
from offchip.formats.ryzen.step import Step
from offchip.formats.ryzen.symbols import Symbols
from offchip.graph.builder import Builder
from offchip.graph.value import Value
from offchip.graph.weight import Weight
from offchip.spec import Array, Precision

_FLOAT_TYPES: dict[str, np.dtype[Any]] = {
    "bfloat16": bfp.BFLOAT16,
    "float16": np.dtype(np.float16),
    "float": np.dtype(np.float32),
    BFP: bfp.BFLOAT16,  # which holds every such value exactly
}
PUBLISHED = ("SDConv", "SDGemm", "SDMatMul")
_RECOVERED_NOTE = (
    "The tile sizes of the packed weights were recovered from their bytes, for the layout that AMD"
    " published in March 2025. Results are not bit-exact with the NPU's."
)
_GUESSED_NOTE = (
    "AMD has not published how {kind} packs its weights, so offchip follows a guess: the public"
    " layouts, one after another. If that is wrong, so are the results."
)


def unsupported(meta: Meta) -> Counter[str]:
    return Counter(op.type for op in meta.op_list if op.kind not in LOWERINGS)


def refuse_unsupported(partition: Partition) -> None:
    if refused := unsupported(partition.meta):
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in sorted(refused.items()))
        family = "LLM ops" if (partition.meta.aux_info or {}).get("is_llm") else "ops"
        raise UnsupportedError(
            f"{partition.path} uses {family} whose arithmetic or weight layout offchip does not"
            f" know: {kinds}. It can be inspected and checked, but not run.",
            file=partition.path,
        )


def element_type(tensor: Tensor, is_bfp: bool) -> np.dtype[Any]:
    """The type of an activation's values."""
    name = BFP if is_bfp else tensor.dtype
    return _FLOAT_TYPES[name] if name in _FLOAT_TYPES else _other_type(name)


def _other_type(name: str) -> np.dtype[Any]:
    integers = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
    return np.dtype(name if name in integers else np.float32)


@dataclass
class PartitionScope:
    """What the ops of one partition can see as they are lowered."""

    g: Builder
    partition: Partition
    precision: Precision
    random_weights: bool
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        self._meta = self.partition.meta
        self._blocks = self._meta.bfp_activations()

    def run(self, inputs: Sequence[Value]) -> list[Value]:
        """From the tensors of the `in` buffer to those of `out`."""
        refuse_unsupported(self.partition)
        with self._placed("its inputs"):
            symbols, values = self._bound(inputs)
        for op in self._meta.op_list:
            self.g.origin = Origin(op.type, op.name)
            with self._placed(str(self.g.origin)):
                operands = [_written(values, name) for name in op.in_args]
                step = Step(self.g, op, symbols, operands, iter(self._weights(op)))
                returned = LOWERINGS[op.kind](self.g, step)
                results = returned if isinstance(returned, list) else [returned]
                if len(results) != len(op.out_args):
                    raise ValueError(f"it gives {len(results)} results, not {len(op.out_args)}")
                for name, result in zip(op.out_args, results, strict=True):
                    values[name] = self._held(symbols, name, result)
                    self.g.named(name, values[name])
        with self._placed("its outputs"):
            return [_written(values, name) for name in self._meta.names_in("out")]

    def _bound(self, inputs: Sequence[Value]) -> tuple[Symbols, dict[str, Value]]:
        names = self._meta.names_in("in")
        if len(names) != len(inputs):
            raise ValueError(f"there are {len(names)}, but its node has {len(inputs)}")
        measured: dict[str, tuple[Value, int]] = {}
        for name, x in zip(names, inputs, strict=True):
            for axis, dim in enumerate(dims := self._tensor(name).dims):
                if isinstance(dim, str):
                    if x.shape is None:
                        self.g.refine(x, [None] * len(dims))
                    measured.setdefault(dim, (x, axis))
        symbols = Symbols(self.g, self._meta.rows, measured, f"{self.partition.name}:")
        return symbols, {n: self._held(symbols, n, x) for n, x in zip(names, inputs, strict=True)}

    def _held(self, symbols: Symbols, name: str, x: Value) -> Value:
        """`x` as the tensor of that name holds it."""
        tensor = self._tensor(name)
        dtype = element_type(tensor, name in self._blocks)
        if name not in self._blocks and tensor.dtype not in _FLOAT_TYPES:
            raise NotImplementedError(f"an SD op on {name!r}, which is {tensor.dtype}")
        x = symbols.shaped(x, tensor.dims)
        if self.precision != "declared":
            return x
        return bfp.rounded(self.g, x) if name in self._blocks else self.g.rounded(x, dtype)

    def _tensor(self, name: str) -> Tensor:
        if name not in self._meta.tensor_map:
            raise ValueError(f"tensor_map lacks {name!r}")
        return self._meta.tensor_map[name]

    def _weights(self, op: Op) -> list[tuple[Value, Value | None]]:
        weights = []
        for name, parts in constants.layout(self._meta, op):
            is_missing = self.partition.file_of(self._tensor(name)) is None
            if is_missing and self.random_weights:
                self.note(STAND_IN_NOTE)
                weights += [_stand_in(part, f"{name}{i}") for i, part in enumerate(parts)]
            else:
                weights += self._unpacked(op, name, parts)
        constant = self.g.constant
        return [(constant(w), None if b is None else constant(b)) for w, b in weights]

    def _unpacked(self, op: Op, name: str, parts: list[Part]) -> list[tuple[Weight, Weight | None]]:
        data = self.partition.read_constant(name)
        try:
            parts = constants.tiled(parts, data)
        except ValueError as error:
            raise ValueError(f"constant {name!r}: {error}") from None
        if not constants.is_recorded(self._meta, name) and any(map(constants.is_tiled, parts)):
            self.note(_RECOVERED_NOTE)
            if op.type not in PUBLISHED or op.integer("trans_head", 0):
                self.note(_GUESSED_NOTE.format(kind=op.type))
        weights, start = [], 0
        for part in parts:
            span = slice(start, start := start + part.size)
            bias = part.bias(data[span])
            weights.append(
                (self._lazy(name, part, span), None if bias is None else Weight.of(bias))
            )
        return weights

    def _lazy(self, name: str, part: Part, span: slice) -> Weight:
        partition = self.partition

        def decoded() -> Array:
            return part.weight(partition.read_constant(name)[span])

        return Weight(decoded, part.shape, np.float32)

    @contextmanager
    def _placed(self, place: str) -> Iterator[None]:
        file = self.partition.path
        try:
            yield
        except NotImplementedError as error:
            raise UnsupportedError(
                f"offchip cannot run {error}.", file=file, place=place
            ) from error
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise ModelError(f"{str(error).rstrip('.')}.", file=file, place=place) from error


def _written(values: dict[str, Value], name: str) -> Value:
    if name not in values:
        raise ValueError(f"{name!r} is read before any op writes it")
    return values[name]


def _stand_in(part: Part, name: str) -> tuple[Weight, Weight | None]:
    float32 = np.dtype(np.float32)
    weight = random_weight(part.shape, float32, name)
    if isinstance(part, Plain):
        return weight, None
    return weight, random_weight((part.shape[0 if isinstance(part, Conv) else 1],), float32, name)
