"""A pytest plugin that writes down each test's outcome as it happens, and leaves out the tests that have one."""

import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path

import pytest

from benchmarks.gpu import jobs
from benchmarks.gpu.journal import FAILED, MACHINE, OK, RUNNING, SKIPPED, Journal, Record


def pytest_addoption(parser: pytest.Parser) -> None:
    """`--journal`."""
    parser.addoption("--journal", help="the folder that `python -m benchmarks.gpu` reads")


def pytest_configure(config: pytest.Config) -> None:
    """Under xdist, the workers run the tests and the controller writes."""
    if folder := config.getoption("journal"):
        config.pluginmanager.register(_Runner(Journal(Path(folder))))
        if not hasattr(config, "workerinput"):
            config.pluginmanager.register(_Writer(Journal(Path(folder))))


class _Runner:
    def __init__(self, journal: Journal) -> None:
        self._orders, self._failed = journal.orders(), False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        jobs.prepare(self._orders)
        only, done = self._orders.only, self._orders.done
        items[:] = [item for item in items if re.search(only, item.nodeid) and item.nodeid not in done]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failed = report.failed

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        # Every later test of this process would fail too. xdist, or else the supervisor, starts another.
        if self._failed and jobs.context_is_broken():
            os.kill(os.getpid(), signal.SIGKILL)


class _Writer:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._counted = journal, False
        self._failed: set[str] = set()
        self._outcomes: dict[str, Record] = {}

    def pytest_sessionstart(self) -> None:
        orders = self._journal.orders()
        if MACHINE not in orders.done:
            record = jobs.attempt(jobs.machine(orders), self._journal, orders)
            self._journal.write(job=MACHINE, **record)
            if record["status"] != OK:  # the tests would skip, and seem to pass
                self._journal.write(ended=True)
                pytest.exit(record["why"], pytest.ExitCode.TESTS_FAILED)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._journal.write(left=len(session.items))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        if not self._counted:  # every worker says it, and so does a crashed one's successor
            self._journal.write(left=len(ids))
        self._counted = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._fail(report)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._journal.write(job=nodeid, status=RUNNING)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._fail(report)
        elif report.skipped:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
            self._outcomes[report.nodeid] = {"status": SKIPPED, "why": why}
        elif report.when == "call":
            self._outcomes[report.nodeid] = {"status": OK, "seconds": round(report.duration, 1)}

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid not in self._failed:
            self._journal.write(job=nodeid, **self._outcomes.pop(nodeid))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        orders = self._journal.orders()
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and (orders.only or orders.done):
            session.exitstatus = pytest.ExitCode.OK
        self._journal.write(ended=True)

    def _fail(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        """The first failure is the cause."""
        if report.nodeid not in self._failed:
            self._failed.add(report.nodeid)
            crash, detail = getattr(report.longrepr, "reprcrash", None), report.longreprtext
            why = crash.message if crash else detail.rpartition("\n")[2]
            self._journal.write(
                job=report.nodeid, status=FAILED, why=why[:400], detail=detail[-jobs.DETAIL_CHARACTERS :]
            )
