"""Holds edited programs to the results that a reference gives on the samples."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from offchip.checks.closeness import Difference
from offchip.checks.literal import Feed, literal_engine, named_results, shapes_of
from offchip.errors import InputError
from offchip.formats.coreml.source import CoreMLSource
from offchip.graph.randomness import pin_draws, random_outputs
from offchip.spec import Array, Precision

# Takes an output's name, its values and the right ones. None means that they cannot be compared.
Compare = Callable[[str, Array, Array], Difference | None]


class Judge:
    """The reference runs in float32, and each program as declared."""

    def __init__(self, reference: CoreMLSource, feeds: Sequence[Feed], compare: Compare) -> None:
        self.feeds = feeds
        self._reference, self._compare = reference, compare
        self._verdicts: dict[CoreMLSource, list[Difference]] = {}

    @property
    def expects_nan(self) -> bool:
        return any((y != y).any() for results in self._expected for y in results.values())

    def outputs(self, source: CoreMLSource) -> list[Difference]:
        """Each output and state, on the sample where it is worst."""
        if source not in self._verdicts:
            self._verdicts[source] = self._worst(source, self._expected) if self.feeds else []
        return self._verdicts[source]

    def passes(self, source: CoreMLSource) -> bool:
        return not any(output.fault for output in self.outputs(source))

    @cached_property
    def _expected(self) -> list[dict[str, Array]]:
        return list(self._results(self._reference, "float32"))

    def _worst(self, source: CoreMLSource, expected: list[dict[str, Array]]) -> list[Difference]:
        found: dict[str, list[Difference]] = {}
        try:
            for actual, right in zip(self._results(source, "declared"), expected, strict=True):
                for name, y in actual.items():
                    if difference := self._compare(name, y, right[name]):
                        found.setdefault(name, []).append(difference)
        except InputError as error:  # rounding has spoiled an index or a size
            return [Difference("", (), str(error))]
        return [min(each, key=lambda difference: difference.rank) for each in found.values()]

    def _results(self, source: CoreMLSource, precision: Precision) -> Iterator[dict[str, Array]]:
        model, interface = source.lower(precision, shapes_of(*self.feeds)), source.interface
        pin_draws(model)
        names = [*interface.outputs, *interface.states]
        random = {names[position] for position in random_outputs(model.graph)}
        with literal_engine(model) as engine:
            for feed in self.feeds:
                results = named_results(interface, engine.run(list(feed.values())))
                yield {name: y for name, y in results.items() if name not in random}
