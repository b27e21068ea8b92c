"""A data set's results as a table, with a row for each of its own."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from offchip.base.files import whole_file, writing
from offchip.jobs.writing.targets import Target
from offchip.media.records.writers import CsvWriter, write_json_line
from offchip.spec import Spec, usual_shape

Outputs = Mapping[str, Any]  # as `predict` gives them. A bad row has none.
WriteRow = Callable[[Sequence[Any], Outputs], None]


class Layout:
    """The input's unused columns come first, as they were. The outputs follow."""

    def __init__(self, other_columns: Sequence[str], outputs: Sequence[Spec]) -> None:
        self._outputs = outputs
        self._parts = list(map(_parts_of, outputs))
        taken = {name for parts in self._parts for name in parts} | {s.name for s in outputs}
        self._others = []
        for name in other_columns:
            while name in taken:
                name += " (input)"
            taken.add(name)
            self._others.append(name)

    @property
    def header(self) -> list[str]:
        return [*self._others, *(name for parts in self._parts for name in parts)]

    def cells(self, others: Sequence[Any], outputs: Outputs) -> list[Any]:
        """Flat, under the `header`."""
        cells = list(others)
        for spec, parts in zip(self._outputs, self._parts, strict=True):
            cells += _cells_of(spec, outputs[spec.name]) if outputs else [None] * len(parts)
        return cells

    def nested(self, others: Sequence[Any], outputs: Outputs) -> dict[str, Any]:
        given = dict(zip(self._others, others, strict=True))
        return given | {spec.name: outputs.get(spec.name) for spec in self._outputs}


@contextmanager
def table_writer(target: Target, layout: Layout) -> Iterator[WriteRow]:
    with whole_file(target.path) as file:
        csv = CsvWriter(file) if target.suffix == ".csv" else None
        if csv:
            csv.add(layout.header)

        def write(others: Sequence[Any], outputs: Outputs) -> None:
            try:
                if csv:
                    csv.add(layout.cells(others, outputs))
                else:
                    write_json_line(file, layout.nested(others, outputs))
            except OSError:
                with writing(target.path):  # or the file that was opened last would get the blame
                    raise

        yield write


def _parts_of(spec: Spec) -> list[str]:
    """A column for each probability, and for each element of an array whose size is fixed."""
    if spec.kind == "probabilities":
        return [f"{spec.name}[{label}]" for label in dict.fromkeys(spec.labels)]
    size = math.prod(usual_shape(spec)) if _is_spread(spec) else 1
    return [spec.name] if size == 1 else [f"{spec.name}[{index}]" for index in range(size)]


def _cells_of(spec: Spec, value: Any) -> list[Any]:
    if spec.kind == "probabilities":
        return list(value.values())
    if isinstance(value, np.ndarray) and _is_spread(spec):
        return list(value.ravel().tolist())
    return [value]


def _is_spread(spec: Spec) -> bool:
    return spec.kind == "tensor" and spec.shape is not None and None not in spec.shape
