"""Watches a PyTorch module as it runs: each result that depends on its inputs, and who made it."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch.nn.modules import module as every_module
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from offchip.checks.report import TorchCall
from offchip.spec import Array

T = TypeVar("T")

_TORCH, _OFFCHIP = Path(torch.__file__).parent, Path(__file__).parents[1]


class Watcher(TorchFunctionMode, Generic[T]):  # type: ignore[misc]
    """`keep` makes what is kept of a result, from its call, its values and its operands' own.

    An input has no call. No tensor is held, so watching takes no more memory than running.
    """

    def __init__(self, root: Any, keep: Callable[[TorchCall | None, Array, list[T]], T]) -> None:
        super().__init__()
        self._keep = keep
        parts = root.named_modules() if isinstance(root, torch.nn.Module) else ()
        self._names = {id(module): name for name, module in parts}
        self._running: list[Any] = []  # the modules, from the outermost
        self._kept = WeakIdKeyDictionary()  # by tensor: what is kept, and of which version

    @contextmanager
    def watching(self, inputs: Iterable[Any]) -> Iterator[None]:
        def leave(*_: object) -> None:
            self._running.pop()

        for x in _tensors(list(inputs)):
            self._note(None, x, [])
        with (
            every_module.register_module_forward_pre_hook(lambda m, _: self._running.append(m)),
            every_module.register_module_forward_hook(leave, always_call=True),
            self,
        ):
            yield

    def kept_of(self, values: Any) -> list[T]:
        return [self._kept[x][0] for x in _tensors(values) if x in self._kept]

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        returned = function(*args, **(kwargs or {}))
        if operands := self.kept_of([args, kwargs]):
            name = _name(function)
            for y in _tensors(args[0] if name == "setitem" else returned):
                if y not in self._kept or self._kept[y][1] != _version(y):
                    self._note(self._call(name), y, operands)
        return returned

    def _note(self, call: TorchCall | None, x: Any, operands: list[T]) -> None:
        values = x.detach().to("cpu", torch.float32).numpy()
        self._kept[x] = self._keep(call, values, operands), _version(x)

    def _call(self, function: str) -> TorchCall:
        if not self._running:
            return TorchCall(function, None, None, _users_line())
        module = self._running[-1]
        name = self._names.get(id(module)) or None
        return TorchCall(function, name, type(module).__name__, _users_line())


def _tensors(values: Any) -> Iterator[Any]:
    """Those that hold plain real numbers."""
    if isinstance(values, Mapping | list | tuple):
        for part in values.values() if isinstance(values, Mapping) else values:
            yield from _tensors(part)
    elif isinstance(values, torch.Tensor):
        is_special = values.is_complex() or values.is_quantized or values.is_nested
        if values.layout == torch.strided and not is_special:
            yield values


def _version(x: Any) -> object:
    """It changes whenever the tensor is changed in place."""
    return object() if x.is_inference() else x._version


def _name(function: Any) -> str:
    """A property such as `T` comes as its getter, and an exported op as "add.Tensor"."""
    name = getattr(function, "__name__", "a function")
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "a property")
    return str(name).partition(".")[0].strip("_")


def _users_line() -> str | None:
    """The innermost line that is not PyTorch's own, or ours."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    while frame:
        file = Path(frame.f_code.co_filename)
        if file.is_relative_to(_OFFCHIP):
            return None
        if not file.is_relative_to(_TORCH) and file.suffix == ".py":
            return f"{file.name}:{frame.f_lineno}"
        frame = frame.f_back
    return None
