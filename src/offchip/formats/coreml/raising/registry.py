"""The table of raisers. A raiser says how MIL computes one ONNX op.

    @raising("Elu")
    def elu(mil: Mil, x: Value, *, alpha: float = 1.0) -> Value:
        return mil.elu(x=x, alpha=alpha)

    @raising("Mish")
    def mish(g: Builder, x: Value) -> Value:
        return x * g.Tanh(g.Softplus(x))

It may add MIL's ops with `mil`, and simpler ONNX ops with `g`, which are raised in their turn. Its
other positional parameters are the op's inputs, and its keyword-only ones are the attributes. A
node with an input or an attribute that its raiser does not take is refused, so none is ignored.

For a form that it cannot raise, it raises NotImplementedError with the words for that form.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from offchip.graph.value import Value

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Raiser:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    def check(self, attributes: Mapping[str, Any]) -> None:
        """A raiser that takes any attribute refuses the op, or passes them on to be checked."""
        kinds = {name: each.kind for name, each in self.signature.parameters.items()}
        unknown = [name for name in attributes if kinds.get(name) != inspect.Parameter.KEYWORD_ONLY]
        if unknown and inspect.Parameter.VAR_KEYWORD not in kinds.values():
            raise NotImplementedError(f"the attribute {' and '.join(map(repr, unknown))}")

    def __call__(
        self, tools: Mapping[str, Any], operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Value]:
        """`tools` has `g` and `mil`. The result is empty if the function gives None."""
        given = [*(tools[name] for name in self.signature.parameters if name in tools), *operands]
        try:
            self.signature.bind(*given, **attributes)
        except TypeError as error:
            raise NotImplementedError(f"this form of it ({error})") from None
        results = self._function(*given, **attributes)
        return [results] if isinstance(results, Value) else list(results or ())


RAISERS: dict[str, Raiser] = {}
POINTWISE: set[str] = set()
# These come first where a tensor has more axes than Core ML allows. They are given all inputs.
WIDE_RAISERS: dict[str, Raiser] = {}
# By the class of a recogniser's description. One that gives None leaves the layer to its nodes.
LAYER_RAISERS: dict[type, Raiser] = {}


def raising(*op_types: str) -> Callable[[_Function], _Function]:
    return _entering(RAISERS, op_types)


def pointwise(*op_types: str) -> Callable[[_Function], _Function]:
    """As `raising`, for ops that work on each element alone, with broadcasting."""
    POINTWISE.update(op_types)
    return raising(*op_types)


def when_wide(op_types: Iterable[str]) -> Callable[[_Function], _Function]:
    return _entering(WIDE_RAISERS, op_types)


def layer(description: type) -> Callable[[_Function], _Function]:
    return _entering(LAYER_RAISERS, [description])


def _entering(table: dict[Any, Raiser], keys: Iterable[Any]) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        table.update(dict.fromkeys(keys, Raiser(function)))
        return function

    return register
