"""Follows unittest, and so Django's runner. A test lasts from its class's set-up until the next test's."""

from __future__ import annotations

import functools
import os
import sys
import traceback
import unittest
from typing import Any, Callable

import cotenant_feed
from cotenant_feed import LONGEST_MESSAGE, REPORTS_SLEEPS, Feed, code_of, is_in_a_test, relative

# It keeps these frames out of unittest's tracebacks.
__unittest = True
FEED = os.environ["COTENANT_FEED"]


class Follower(Feed):
    def __init__(self) -> None:
        super().__init__(FEED)
        self.pid = os.getpid()
        self.test: Any = None
        self.name = self.previous = ""
        self.result: dict[str, Any] | None = None
        # What a class's or a module's set-up came to, for the tests that then never start.
        self.shared_result: dict[str, Any] = {"outcome": "skipped"}
        self.results_object: object = None

    def listen_to(self, results: Any) -> None:
        def also(method: str, note: Callable[..., object]) -> None:
            original = getattr(results, method, None)
            if original:
                setattr(results, method, lambda *arguments: (note(*arguments), original(*arguments))[1])

        self.results_object = results
        also("startTest", lambda test: self.note(test, {"outcome": "passed"}) if test is self.test else None)
        # A subtest has a `test_case`, which goes on after it is skipped.
        also("addSkip", lambda test, _: None if hasattr(test, "test_case") else self.note(test, {"outcome": "skipped"}))
        also("addError", self.fail)
        also("addFailure", self.fail)
        also("addSubTest", lambda test, _, error: self.fail(test, error) if error else None)
        also("addUnexpectedSuccess", lambda test: self.note(test, {"outcome": "failed", "message": "it passed"}))

    def fail(self, test: Any, error: Any) -> None:
        kind, value, trace = error
        frames = [frame for frame in traceback.extract_tb(trace) if frame.filename.startswith(cotenant_feed.ROOT)]
        frame = next((frame for frame in frames if "-packages" not in frame.filename), None)
        message = "".join(traceback.format_exception_only(kind, value)).strip()[:LONGEST_MESSAGE]
        location = frame and f"{relative(frame.filename)}:{frame.lineno}"
        self.note(test, {"outcome": "failed", "message": message, "location": location})

    def note(self, test: Any, result: dict[str, Any]) -> None:
        # Outside a test, unittest names the function, as in "setUpClass (shop.OrderTest)".
        function = "" if isinstance(test, unittest.TestCase) else str(test)
        if function.startswith("setUp"):
            self.shared_result = result
        # The next test has begun by then, unless the module is the last.
        elif function.startswith("tearDownModule") and not self.result:
            self.send({"finish": {"test": self.previous, "result": result}})
        elif not self.result or self.result["outcome"] != "failed":
            self.result = result
            if result["outcome"] == "failed":
                self.send({"failure": {"test": self.name, "result": result}})

    def start(self, test: Any) -> None:
        self.finish()
        # A runner that a test starts is none of cotenant's business.
        os.environ.pop("COTENANT_FEED", None)
        self.test, self.name = test, name_of(test)
        self.start_test(self.name)
        mark_body_of(type(test))
        self.test_code = code_of(getattr(test, getattr(test, "_testMethodName", ""), None))
        if REPORTS_SLEEPS:
            import cotenant_sleeps

            cotenant_sleeps.running = cotenant_sleeps.RunningTest(self.send, self.test_code)

    def finish(self) -> None:
        if self.test is not None:
            self.send({"finish": {"test": self.name, "result": self.result or self.shared_result}})
        self.test, self.result, self.previous = None, None, self.name
        if REPORTS_SLEEPS:
            sys.modules["cotenant_sleeps"].running = None  # type: ignore[attr-defined]

    def as_fixture(self, name: str, test: Any, work: Callable[[], None]) -> None:
        code = getattr(getattr(type(test), name, None), "__code__", None)
        place = code and f"{relative(code.co_filename)}:{code.co_firstlineno}"
        self.send({"fixture": {"test": self.name, "fixture": {"name": name, "location": place, "is_shared": True}}})
        try:
            work()
        finally:
            self.send({"fixture": {"test": self.name, "fixture": None}})


follower: Follower | None = None


def name_of(test: Any) -> str:
    kind = type(test)
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if not file or kind.__module__.startswith(("unittest", "doctest")) or not hasattr(test, "_testMethodName"):
        return str(test.id() if hasattr(test, "id") else test)
    return f"{relative(os.path.abspath(file))}::{kind.__qualname__}::{test._testMethodName}"


def mark_body_of(kind: type) -> None:
    owner = next((base for base in kind.__mro__ if "_callTestMethod" in vars(base)), None)
    original = owner and vars(owner)["_callTestMethod"]
    if not original or hasattr(original, "__wrapped__"):
        return

    @functools.wraps(original)
    def call(test: object, method: object) -> object:
        own = follower if follower and follower.test is test else None
        if own:
            own.send({"body": {"test": own.name}})
        try:
            return original(test, method)
        finally:
            if own:
                own.send({"teardown": {"test": own.name}})

    setattr(owner, "_callTestMethod", call)  # noqa: B010


def follow() -> None:
    # The tests may import `sleep` by name.
    if REPORTS_SLEEPS:
        __import__("cotenant_sleeps").install()
    suite: Any = unittest.TestSuite
    run, set_up_module = suite.run, suite._handleModuleFixture
    set_up_class, tear_down_class = suite._handleClassSetUp, suite._tearDownPreviousClass

    def following(results: object) -> Follower | None:
        return follower if follower and follower.results_object is results else None

    def leaves(suite: Any) -> list[Any]:
        return [leaf for it in suite for leaf in leaves(it)] if isinstance(suite, unittest.BaseTestSuite) else [suite]

    def place_of(test: Any) -> int:
        return follower.place_of(name_of(test)) if follower else 0

    def run_wanted(self: Any, results: Any, debug: bool = False) -> object:
        global follower
        # Django's workers are forks, and each needs a line of its own.
        if not follower or follower.pid != os.getpid():
            if is_in_a_test() or (follower and follower.results_object):
                return run(self, results, debug)
            follower = Follower()
        is_outermost = follower.results_object is None
        if is_outermost:
            follower.listen_to(results)
        if following(results) and follower.is_ordered:
            self._tests = sorted(leaves(self), key=place_of)
        if following(results) and follower.selects():
            self._tests = [
                it for it in self if isinstance(it, unittest.BaseTestSuite) or follower.is_wanted(name_of(it))
            ]
        try:
            return run(self, results, debug)
        finally:
            if is_outermost:
                follower.finish()
                follower.results_object = None

    def before_module(self: object, test: object, results: object) -> None:
        own = following(results)
        if own:
            own.start(test)
        set_up_module(self, test, results)

    def as_fixture(name: str, original: Callable[..., None]) -> Callable[..., None]:
        def call(self: object, test: object, results: object) -> None:
            own = following(results)
            if own and own.test is not None and type(test) is not getattr(results, "_previousTestClass", None):
                own.as_fixture(name, own.test, lambda: original(self, test, results))
            else:
                original(self, test, results)

        return call

    suite.run, suite._handleModuleFixture = run_wanted, before_module
    suite._handleClassSetUp = as_fixture("setUpClass", set_up_class)
    suite._tearDownPreviousClass = as_fixture("tearDownClass", tear_down_class)
