"""What each format offers to the layers above.

Finding a model happens at every start, so a format imports its readers only when they are needed.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

from offchip.errors import InputError, OffchipError
from offchip.spec import Interface, usual_shape

if TYPE_CHECKING:
    from offchip.checks.findings import Finding
    from offchip.checks.report import Report
    from offchip.checks.samples import Sample
    from offchip.formats.description import Description
    from offchip.formats.sniffing import Clues
    from offchip.graph.source import Source

Warn = Callable[[str], None]
INPUTS_UNUSED = "the model cannot run, so its inputs were not used."


@dataclass(frozen=True)
class DescribeRequest:
    function: str | None
    stated_shapes: Callable[[Interface], Mapping[str, tuple[int, ...]]]
    warn: Warn


@dataclass(frozen=True)
class CheckRequest:
    function: str | None
    random_weights: bool
    warn: Warn
    for_page: bool = False
    target: str | None = None  # the oldest system that the model must load on
    ignored: Set[str] = frozenset()  # the codes of findings that need not be looked for
    stage: Callable[[str], None] = lambda text: None  # told what the check has come to
    samples: Callable[[Source], Sequence[Sample]] | None = None  # to run the model on
    # Asks for a search for ops to keep in float32, and is told how many each trial keeps.
    suggest: Callable[[int], None] | None = None


class Format(ABC):
    """The model at `path`, as one kind of file. `table.format_of` chooses the kind."""

    runs_on_a_mac: ClassVar[bool] = False  # whether Core ML takes this kind of model

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    @abstractmethod
    def sniff(cls, clues: Clues) -> Self | None:
        """The file, if its content is of this format."""

    @classmethod
    @abstractmethod
    def rank(cls, file: Path) -> int | None:
        """Whether a search of a folder should take this file. See `locate.paths.Rank`."""

    @abstractmethod
    def open(self, function: str | None = None, random_weights: bool = False) -> Source: ...

    @abstractmethod
    def describe(self, request: DescribeRequest) -> Description:
        """What `offchip inspect` says. The weights need not be there."""

    def functions(self) -> list[str]:
        """The names of its functions, in a format that has them."""
        return []

    def named_files(self) -> list[str]:
        """The files that a download must fetch too, as the model names them. It imports nothing."""
        return []

    def findings(self) -> Iterable[Finding]:
        """What is wrong with the model, as far as that shows without inputs."""
        return ()

    def check(self, request: CheckRequest, report: Report) -> None:
        from offchip.checks.numerics import Numerics
        from offchip.checks.samples import check_samples

        for flag, given in ("--suggest-fp32", request.suggest), ("--target", request.target):
            if given:
                raise InputError(f"{flag} is for Core ML models.")
        report.findings += self.findings()
        if request.for_page:
            self.add_overview(request.function, report)
        if request.samples and report.has_errors:
            request.warn(INPUTS_UNUSED)
        elif request.samples:
            source = self.open(request.function, request.random_weights)
            samples, where = request.samples(source), str(self.path)
            with closing(Numerics(source, where, reuse=len(samples) > 1)) as numerics:
                check_samples(samples, numerics.check, where, report, request.stage)

    def add_overview(self, function: str | None, report: Report) -> None:
        """Add the parts of a page that need no inputs. A model that is at fault goes without."""
        from offchip.checks.costs import flops_by_op
        from offchip.checks.wiring import wiring_of

        with suppress(OffchipError):
            source = self.open(function, random_weights=True)
            graph = source.lower("float32", usual_shapes(source.interface)).graph
            report.flops, report.wiring = flops_by_op(graph), wiring_of(graph)


def usual_shapes(interface: Interface) -> dict[str, tuple[int, ...]]:
    specs = interface.inputs.values()
    return {spec.name: usual_shape(spec) for spec in specs if spec.shape is not None}
