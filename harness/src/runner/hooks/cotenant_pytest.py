"""Tells cotenant when each test starts and how it ends, and runs only the tests that it asks for."""

from __future__ import annotations

import os
from typing import Any, Generator

import cotenant_sleeps
import pytest
from cotenant_feed import LONGEST_MESSAGE, REPORTS_SLEEPS, Feed, code_of, is_in_a_test, relative

# A conftest may import `sleep` by name before any hook of pytest's runs.
if REPORTS_SLEEPS and os.environ.get("COTENANT_FEED") and not is_in_a_test():
    cotenant_sleeps.install()


class Plugin(Feed):
    result: dict[str, Any] | None = None
    test = ""
    has_deselected = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        if self.selects():
            config.hook.pytest_deselected(items=[item for item in items if not self.is_wanted(item.nodeid)])
            self.has_deselected = bool(items)
            items[:] = [item for item in items if self.is_wanted(item.nodeid)]
        if self.is_ordered:
            items.sort(key=lambda item: self.place_of(item.nodeid))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # The selected tests may be those of a later pytest in the same command, which an error would keep from running.
        if self.has_deselected and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, None]:
        def begin() -> None:
            self.send({"fixture": {"test": self.test, "fixture": describe(fixturedef)}})

        def end() -> None:
            self.send({"fixture": {"test": self.test, "fixture": None}})

        # Finalizers run in reverse, so these two enclose the fixture's own.
        fixturedef.addfinalizer(end)
        begin()
        yield
        end()
        fixturedef.addfinalizer(begin)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.send({"finish": {"test": report.nodeid or "collection", "result": failure(report)}})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.result = {"outcome": "passed"}
        self.test = item.nodeid
        self.start_test(item.nodeid)
        self.test_code = code_of(getattr(item, "function", None))
        cotenant_sleeps.running = cotenant_sleeps.RunningTest(self.send, self.test_code)
        outcome = yield
        cotenant_sleeps.running = None
        if outcome.excinfo and self.result["outcome"] != "failed":
            self.result = {"outcome": "failed", "message": "it stopped the test session"}
        self.send({"finish": {"test": item.nodeid, "result": self.result}})
        self.result = None

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.send({"body": {"test": item.nodeid}})
        yield
        self.send({"teardown": {"test": item.nodeid}})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Under xdist the controller hears of tests that it is not running.
        if self.result is None:
            return
        if self.result["outcome"] == "failed":
            self.result["was_retried"] &= not report.failed
        elif report.failed or str(report.outcome) == "rerun":
            self.result = {**failure(report), "was_retried": not report.failed}
            self.send({"failure": {"test": self.test, "result": self.result}})
        # Only a subtest's report has a context, and the test goes on after it.
        elif report.skipped and not hasattr(report, "context"):
            self.result = {"outcome": "skipped"}

    def pytest_unconfigure(self) -> None:
        self.socket.close()


def describe(fixture: pytest.FixtureDef[Any]) -> dict[str, Any]:
    code = code_of(fixture.func)
    place = f"{relative(code.co_filename)}:{code.co_firstlineno}" if code else None
    return {"name": fixture.argname, "location": place, "is_shared": fixture.scope != "function"}


def failure(report: pytest.TestReport | pytest.CollectReport) -> dict[str, Any]:
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = str(report.longrepr).splitlines() or [""]
    message = crash.message if crash else lines[-1]
    return {"outcome": "failed", "message": message[:LONGEST_MESSAGE], "location": location(report)}


def location(report: pytest.TestReport | pytest.CollectReport) -> str | None:
    """The outermost frame of the traceback, which is the line of the test itself."""
    entries = getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", [])
    frames = [getattr(entry, "reprfileloc", None) for entry in entries]
    frame = next(filter(None, [*frames, getattr(report.longrepr, "reprcrash", None)]), None)
    return f"{os.path.relpath(frame.path)}:{frame.lineno}" if frame else None


def pytest_configure(config: pytest.Config) -> None:
    path = os.environ.get("COTENANT_FEED")
    if path and not is_in_a_test():
        config.pluginmanager.register(Plugin(path), "cotenant-feed")
