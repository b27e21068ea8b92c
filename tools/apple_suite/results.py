"""What became of each case, and the figures that sum the cases up."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, TextIO


class Outcome(StrEnum):
    PASSED = "passed"
    LOOSE = "loose"  # it meets Apple's tolerance, but is over 2% of the largest value away
    FAILED = "failed"
    REFUSED = "refused"  # the fused engine does not take its model
    SKIPPED = "skipped"  # by Apple, or for a library that is not installed
    IDLE = "idle"  # it passed with no prediction
    BROKEN = "broken"  # it failed before it reached offchip


_PASSING = Outcome.PASSED, Outcome.LOOSE
_UNCOUNTED = {
    Outcome.SKIPPED: "skipped",
    Outcome.IDLE: "passed with no prediction",
    Outcome.BROKEN: "broke before one",
}


class Result(NamedTuple):
    group: str  # "fp16" or "fp32" for an ML Program
    outcome: Outcome
    case: str  # pytest's name for it
    error: str = ""


class Log:
    """Writes each result at once, so that a crash of the process loses none."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.results: list[Result] = []

    def add(self, result: Result) -> None:
        case, error = (" ".join(text.split()) for text in (result.case, result.error))  # one line
        result = result._replace(case=case, error=error[:300])
        self.results.append(result)
        print(*result, sep="\t", file=self._file, flush=True)


def read(paths: Iterable[Path]) -> list[Result]:
    lines = (line for path in paths for line in path.read_text(encoding="utf-8").splitlines())
    rows = (line.split("\t") for line in lines)
    return [Result(group, Outcome(outcome), case, error) for group, outcome, case, error in rows]


def function_of(case: str) -> str:
    return case.split("[")[0].split("/tests/")[-1]


def summary(results: Sequence[Result], baseline: Sequence[Result]) -> str:
    lines = [*_failing_functions(results), *_set_apart(results)]
    if baseline:
        lines += _regressions(results, baseline)
    return "\n".join([*lines, _figures(results)])


def _failing_functions(results: Sequence[Result]) -> Iterator[str]:
    failed = Counter(function_of(r.case) for r in results if r.outcome == Outcome.FAILED)
    passed = Counter(function_of(r.case) for r in results if r.outcome in _PASSING)
    for function, count in failed.most_common():
        yield f"{count:5} failed, {passed[function]:5} passed in {function}"


def _set_apart(results: Sequence[Result]) -> Iterator[str]:
    counts = Counter(result.outcome for result in results)
    yield "not counted: " + ", ".join(f"{counts[key]} {words}" for key, words in _UNCOUNTED.items())
    if refused := counts[Outcome.REFUSED]:
        passed = sum(counts[outcome] for outcome in _PASSING)
        ran = passed + counts[Outcome.FAILED]
        yield f"the fused engine ran {ran} of {ran + refused} cases, and passed {passed} of those"


def _regressions(results: Sequence[Result], baseline: Sequence[Result]) -> Iterator[str]:
    ranks = {Outcome.FAILED: 0, Outcome.LOOSE: 1, Outcome.PASSED: 2}
    before = {result.case: ranks.get(result.outcome, 0) for result in baseline}
    worse = [r for r in results if r.outcome in ranks and ranks[r.outcome] < before.get(r.case, 0)]
    for result in worse:
        yield f"{result.outcome}: {result.case} {result.error}"
    yield f"{len(worse)} cases do worse than in the baseline"


def _figures(results: Sequence[Result]) -> str:
    counts = Counter((result.group, result.outcome) for result in results)
    figures = []
    for group in sorted({result.group for result in results}):
        passed = sum(counts[group, outcome] for outcome in _PASSING)
        total = passed + counts[group, Outcome.FAILED]
        figures.append(f"{group} {passed}/{total}")
        if group == "fp16":
            figures.append(f"fp16 tight {counts[group, Outcome.PASSED]}/{total}")
    return ", ".join(figures)
