"""What the suites of ML Programs and of legacy models share: one result for each case."""

from abc import ABC, abstractmethod
from collections.abc import Generator

import pytest

from tools.apple_suite.results import Log, Outcome, Result

Raised = pytest.ExceptionInfo[BaseException]


class Cases(ABC):
    """A pytest plugin."""

    def __init__(self, log: Log) -> None:
        self.log = log

    @abstractmethod
    def wants(self, item: pytest.Item) -> bool: ...

    @abstractmethod
    def group(self, item: pytest.Item) -> str: ...

    @abstractmethod
    def outcome(self, failed: bool, raised: Raised | None) -> Outcome:
        """Of the case that has just run."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown" or (report.when == "setup" and report.passed):
            return report
        if report.skipped or hasattr(report, "wasxfail"):
            outcome = Outcome.SKIPPED
        else:
            outcome = self.outcome(report.failed, call.excinfo)
        error = call.excinfo.exconly() if call.excinfo else ""
        self.log.add(Result(self.group(item), outcome, item.nodeid, error))
        return report
