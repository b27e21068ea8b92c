"""A network's values by name, while its layers become the ops of a program.

Most networks give every value five axes: sequence, batch, channels, height and width. Carrying the
first would put reshapes around each convolution, so it is left off for as long as its size is one.
"""

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from offchip.base.origin import Origin
from offchip.base.wording import counted
from offchip.errors import ModelError, UnsupportedError, brief
from offchip.formats.coreml.legacy.shapes import with_rank
from offchip.formats.coreml.mil_builder import MilBuilder, Var
from offchip.spec import Shape

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Tensor(NamedTuple):
    """A value of the network. It is float32, even if it holds indices or truth values."""

    var: Var
    rank: int  # in the network. Any axes that `var` lacks are in front, and of size one

    @property
    def shape(self) -> Shape:
        return (1,) * (self.rank - self.var.rank) + self.var.shape

    def whole(self) -> Var:
        return with_rank(self.var, self.rank)


@dataclass(frozen=True)
class Translator:
    """A function of the builder, a layer's parameters and its inputs, that gives its outputs.

    It raises ValueError if the layer is malformed, and NotImplementedError for a form that it
    cannot translate. If `from_end`, the layer counts axes from the last, and its outputs have no
    fewer axes than its inputs. It is then given them without the axes that were left off.
    """

    function: Callable[..., Any]
    from_end: bool

    def __call__(self, mb: MilBuilder, parameters: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
        try:
            self._signature.bind(mb, parameters, *inputs)
        except TypeError:
            raise ValueError(f"it cannot take {counted(len(inputs), 'input')}") from None
        given = [x.var if self.from_end else x.whole() for x in inputs]
        returned = self.function(mb, parameters, *given)
        rank = max((x.rank for x in inputs), default=1) if self.from_end else 1
        results = returned if isinstance(returned, list) else [returned]
        return [y if isinstance(y, Tensor) else _tensor(y, rank) for y in results]

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


class Translators(dict[str, Translator]):
    """By the type of layer."""

    def register(self, *kinds: str, from_end: bool = False) -> Callable[[_Function], _Function]:
        def registered(function: _Function) -> _Function:
            self.update(dict.fromkeys(kinds, Translator(function, from_end)))
            return function

        return registered


class Translation:
    def __init__(self, file: str, opset: int) -> None:
        self.file = file
        self.mb = MilBuilder(opset)
        self.values: dict[Hashable, Tensor] = {}  # a later layer may give a name a new value
        self.inputs: dict[str, tuple[Var, Tensor]] = {}  # as given, and as the layers first see it

    def read(self, name: str) -> Tensor:
        if name not in self.values:
            raise ValueError(f"no input or earlier layer gives {brief(name)}")
        return self.values[name]

    def write(self, names: Sequence[str], results: Sequence[Tensor]) -> None:
        """A layer need not name its last outputs, such as the states of a recurrent one."""
        if not 0 < len(names) <= len(results):
            raise ValueError(f"it gives {counted(len(results), 'output')}, not {len(names)}")
        self.values.update(zip(names, results, strict=False))

    @contextmanager
    def at(self, layer: Origin) -> Iterator[None]:
        """Within it, new ops and errors are those of this layer."""
        outer = self.mb.origin, self.mb.stem
        self.mb.origin, self.mb.stem = layer, layer.name[:100]
        try:
            yield
        except NotImplementedError as error:
            cause = f"offchip cannot run {error}."
            raise UnsupportedError(cause, file=self.file, op=layer) from error
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise ModelError(f"{str(error).rstrip('.')}.", file=self.file, op=layer) from error
        finally:
            self.mb.origin, self.mb.stem = outer


def as_float(x: Var) -> Var:
    return x if x.dtype == "fp32" else x.builder.cast(x=x, dtype="fp32")


def _tensor(y: Var, least_rank: int) -> Tensor:
    return Tensor(with_rank(as_float(y), 1), max(y.rank, least_rank))
