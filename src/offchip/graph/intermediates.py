"""The results of a source model's ops, by the names that the model gives them."""

from collections import Counter

import onnx_ir as ir

from offchip.base.origin import Origin
from offchip.graph.value import Value
from offchip.spec import Spec


class Intermediates:
    """A reader fills it as it lowers. Only until the graph is rewritten do the values hold."""

    def __init__(self) -> None:
        self.origins: dict[str, Origin] = {}  # of each tensor, in the order that they are made
        self._tensors: dict[str, Value] = {}
        self._by_op: dict[str, Value] = {}
        self._uses: Counter[str] = Counter()

    def add(self, name: str, value: Value, origin: Origin) -> None:
        """A name that is used again, as in another stage of a pipeline, gets "@2" and so on.

        But if one op gives it again, as the parts of a translated layer do, the last one stays.
        """
        is_numbers = isinstance(value.type, ir.TensorType) and value.dtype != ir.DataType.STRING
        if not (name and is_numbers) or self._tensors.get(name) is value:
            return
        if self.origins.get(self._latest(name)) is not origin:
            self._uses[name] += 1
        key = self._latest(name)
        self.origins[key] = origin
        self._tensors[key] = self._by_op[origin.name] = value

    def get(self, name: str) -> Value | None:
        """The tensor of that name, or else the last result of the op of that name."""
        return self._tensors.get(name) or self._by_op.get(name)

    def __getitem__(self, name: str) -> Value:
        if (value := self.get(name)) is None:
            raise KeyError(name)
        return value

    def spec(self, name: str) -> Spec:
        value = self[name]
        shape = None
        if value.shape is not None:
            shape = tuple(size if isinstance(size, int) else None for size in value.dims)
        return Spec(name, value.element, shape, intermediate=True)

    def _latest(self, name: str) -> str:
        return name if self._uses[name] <= 1 else f"{name}@{self._uses[name]}"
