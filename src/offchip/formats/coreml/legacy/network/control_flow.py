"""Translates a network's layers in order, with its branches and loops.

A network's names share one scope, and any layer may overwrite one. In MIL a name has one value, and
a block keeps its names to itself. So a branch or a loop returns each value that outlives it.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from offchip.base.origin import Origin
from offchip.errors import brief
from offchip.formats.coreml.legacy.loops import while_loop
from offchip.formats.coreml.legacy.network import layers as _layers  # noqa: F401  (registers them)
from offchip.formats.coreml.legacy.network.registry import TRANSLATORS
from offchip.formats.coreml.legacy.shapes import cut, filled, reshaped, squeezed
from offchip.formats.coreml.legacy.translation import Tensor, Translation
from offchip.formats.coreml.mil.program import TensorType
from offchip.formats.coreml.mil_builder import Var
from offchip.formats.coreml.proto import Message

_LEAST_TRUTH = 1e-6
_MOST_REPEATS = 100  # of a layer's translation, on average. Nested loops multiply them


class _Flag(Enum):
    """Values of our own, which stand in for jumps."""

    PASS_GOES_ON = auto()
    LOOP_GOES_ON = auto()


_JUMPS = {"loopContinue": [_Flag.PASS_GOES_ON], "loopBreak": list(_Flag)}
_PARTS = {"branch": ("ifBranch", "elseBranch"), "loop": ("conditionNetwork", "bodyNetwork")}


@dataclass(frozen=True, eq=False)
class Layer:
    message: Message

    @cached_property
    def kind(self) -> str:
        return str(self.message.WhichOneof("layer") or "layer")

    @property
    def origin(self) -> Origin:
        return Origin(self.kind, self.message.name or next(iter(self.message.output), ""))

    @property
    def parameters(self) -> Message:
        return getattr(self.message, self.kind)

    @cached_property
    def parts(self) -> list[list["Layer"]]:
        """The networks within it."""
        return [layers_of(getattr(self.parameters, name)) for name in _PARTS.get(self.kind, ())]

    @cached_property
    def reads(self) -> Counter[Hashable]:
        own: Counter[Hashable] = Counter(self.message.input)
        if self.kind == "loop":
            own[self.parameters.conditionVar] += 1
        return own + _reads(layer for part in self.parts for layer in part)

    @cached_property
    def writes(self) -> list[Hashable]:
        inner = _writes(layer for part in self.parts for layer in part)
        if self.kind == "loop":
            inner = [name for name in inner if not isinstance(name, _Flag)]
        return [*self.message.output, *_JUMPS.get(self.kind, ()), *inner]


def layers_of(network: Message) -> list[Layer]:
    return list(map(Layer, network.layers))


def every_layer(layers: Iterable[Layer]) -> Iterator[Layer]:
    for layer in layers:
        yield layer
        for part in layer.parts:
            yield from every_layer(part)


def translate_layers(network: Translation, layers: list[Layer], wanted: Iterable[str]) -> None:
    """`wanted` are the names that are read afterwards."""
    _Flow(network, layers, wanted).run(layers)


class _Flow:
    def __init__(self, network: Translation, layers: list[Layer], wanted: Iterable[str]) -> None:
        self._network, self._mb = network, network.mb
        self._reads = _reads(layers) + Counter([*wanted, *_Flag])
        self._translations_left = _MOST_REPEATS * sum(1 for _ in every_layer(layers))
        self._carried: dict[Layer, dict[Hashable, TensorType]] = {}  # by each loop

    def run(self, layers: Sequence[Layer]) -> None:
        first, *others = _between_jumps(layers)
        for layer in first:
            with self._network.at(layer.origin):
                self._translate(layer)
        for part in others:
            self._either(self._flag(_Flag.PASS_GOES_ON), part, [])

    def _translate(self, layer: Layer) -> None:
        self._translations_left -= 1
        if self._translations_left < 0:
            raise NotImplementedError("loops that are nested so deeply")
        inputs = list(map(self._network.read, layer.message.input))
        if layer.kind in TRANSLATORS:
            results = TRANSLATORS[layer.kind](self._mb, layer.parameters, inputs)
            self._network.write(layer.message.output, results)
        elif layer.kind == "loop":
            self._loop(layer, _first(inputs[0]) if inputs else None)
        elif layer.kind == "branch":
            if len(inputs) != 1:
                raise ValueError("it needs one input, which is its condition")
            self._either(_truth(inputs[0]), *layer.parts)
        elif layer.kind in _JUMPS:
            if _Flag.PASS_GOES_ON not in self._network.values:
                raise ValueError("it is not in the body of a loop")
            self._set(_JUMPS[layer.kind], 0.0)
        elif layer.kind == "custom":
            name = brief(layer.parameters.className)
            raise NotImplementedError(f"the class {name}, whose code is part of the app")
        else:
            raise NotImplementedError("a layer of a type that coremltools does not know")

    def _either(self, truth: Var, if_true: Sequence[Layer], if_false: Sequence[Layer]) -> None:
        network, mb = self._network, self._mb
        if truth.known is not None:
            return self.run(if_true if truth.known.item() else if_false)
        before, escaping = network.values, self._escaping([*if_true, *if_false])

        def values_after(layers: Sequence[Layer]) -> dict[Hashable, Var]:
            network.values = dict(before)
            self.run(layers)
            return self._current(escaping)

        # Each side must give the names that only the other has, so both blocks are open at once.
        with mb.block() as first:
            ours = values_after(if_true)
            with mb.block() as second:
                theirs = values_after(if_false)
                types = _widened(_widened({}, ours), theirs)
                second.outputs = [mb.identity(x=y) for y in self._completed(theirs, types)]
            first.outputs = [mb.identity(x=y) for y in self._completed(ours, types)]
        network.values = before
        if types:
            arguments = {"pred": squeezed(truth, [0])}
            self._assign(types, mb.op("cond", arguments, [*types.values()], blocks=[first, second]))
        return None

    def _loop(self, layer: Layer, limit: Var | None) -> None:
        """Only a pass shows which sizes change, so it is translated until no type widens."""
        network, mb, (test, body) = self._network, self._mb, layer.parts
        condition, most = layer.parameters.conditionVar, layer.parameters.maxLoopIterations
        if limit is None and (most or not condition):
            limit = mb.const([float(most)])
        self.run(test)
        before, escaping = network.values, self._escaping([*test, *body])
        escaping = [name for name in escaping if not isinstance(name, _Flag)]
        initial = {_Flag.LOOP_GOES_ON: mb.const([1.0])} | self._current(escaping)
        types = _widened(self._carried.get(layer, {}), initial)
        after: dict[Hashable, Var] = {}

        def goes_on(passes: Var, *carried: Var) -> Var:
            network.values = dict(before)
            self._assign(types, carried)
            truth = self._flag(_Flag.LOOP_GOES_ON)
            if condition:
                truth = mb.logical_and(x=truth, y=_truth(network.read(condition)))
            if limit is not None:
                is_within = mb.less_equal(x=mb.cast(x=passes + 1, dtype="fp32"), y=limit)
                truth = mb.logical_and(x=truth, y=is_within)
            return truth

        def one_pass(passes: Var, *carried: Var) -> list[Var]:
            network.values = dict(before)
            self._assign(types, carried)
            self._set(_Flag, 1.0)
            self.run(body)
            self._either(self._flag(_Flag.LOOP_GOES_ON), test, [])
            after.update(self._current([_Flag.LOOP_GOES_ON, *escaping]))
            return [passes + 1, *self._completed(after, types)]

        while True:
            passes = mb.const([0])
            start = [passes, *self._completed(initial, types)]
            _, *results = while_loop(start, goes_on, one_pass, [passes.type, *types.values()])
            if (wider := _widened(types, after)) == types:
                break
            types = self._carried[layer] = wider
        network.values = before
        kept = {n: y for n, y in zip(types, results, strict=True) if not isinstance(n, _Flag)}
        self._assign(kept, [*kept.values()])

    def _escaping(self, layers: Sequence[Layer]) -> list[Hashable]:
        """Of the names that these layers write, those that something else may read."""
        inside, known = _reads(layers), self._network.values
        return [
            name
            for name in _writes(layers)
            if self._reads[name] > (0 if name in known else inside[name])
        ]

    def _current(self, names: Iterable[Hashable]) -> dict[Hashable, Var]:
        values = self._network.values
        return {name: values[name].whole() for name in names if name in values}

    def _completed(
        self, given: Mapping[Hashable, Var], types: Mapping[Hashable, TensorType]
    ) -> list[Var]:
        """A name that has no value yet gets zeros."""
        return [
            given.get(name) or filled(self._mb, [size or 1 for size in kind.shape or ()], 0.0)
            for name, kind in types.items()
        ]

    def _assign(self, names: Iterable[Hashable], results: Sequence[Var]) -> None:
        for name, y in zip(names, results, strict=True):
            self._network.values[name] = Tensor(y, y.rank)

    def _set(self, flags: Iterable[_Flag], value: float) -> None:
        self._network.values |= dict.fromkeys(flags, Tensor(self._mb.const([value]), 1))

    def _flag(self, flag: _Flag) -> Var:
        return _truth(self._network.values[flag])


def _reads(layers: Iterable[Layer]) -> Counter[Hashable]:
    total: Counter[Hashable] = Counter()
    for layer in layers:
        total.update(layer.reads)
    return total


def _writes(layers: Iterable[Layer]) -> list[Hashable]:
    return list(dict.fromkeys(name for layer in layers for name in layer.writes))


def _between_jumps(layers: Sequence[Layer]) -> list[list[Layer]]:
    """The layers, cut after each one that may end a pass."""
    parts: list[list[Layer]] = [[]]
    for index, layer in enumerate(layers, 1):
        parts[-1].append(layer)
        if _Flag.PASS_GOES_ON in layer.writes and index < len(layers):
            parts.append([])
    return parts


def _widened(
    types: Mapping[Hashable, TensorType], values: Mapping[Hashable, Var]
) -> dict[Hashable, TensorType]:
    """Types that also hold these values."""
    wider = dict(types)
    for name, x in values.items():
        shape = wider.get(name, x.type).shape or ()
        if len(shape) != x.rank:
            raise NotImplementedError(f"a value, {name!r}, whose rank depends on the path taken")
        sizes = zip(shape, x.shape, strict=True)
        wider[name] = TensorType("fp32", tuple(a if a == b else None for a, b in sizes))
    return wider


def _first(tensor: Tensor) -> Var:
    x = tensor.var
    return x if x.shape == (1,) else reshaped(cut(reshaped(x, [-1]), 0, 0, 1), [1])


def _truth(tensor: Tensor) -> Var:
    mb = tensor.var.builder
    return mb.greater(x=mb.abs(x=_first(tensor)), y=_LEAST_TRUTH)
