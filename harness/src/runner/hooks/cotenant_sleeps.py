"""Reports each sleep and timed wait of the running test's own thread or task, with its place in the project."""

from __future__ import annotations

import asyncio
import collections
import functools
import itertools
import os
import sys
import threading
import time
from types import CodeType, FrameType
from typing import Any, Callable

from cotenant_feed import relative

STANDARD_LIBRARY = (os.path.join(os.path.dirname(os.__file__), ""), "<")
# What is further out than this hook has started the runner, as manage.py does.
UNITTEST_HOOK = "<cotenant_unittest>"
SHORTENED = os.environ.get("COTENANT_SHORTENED", "").split("\n")
SHORT = float(os.environ.get("COTENANT_SLEEPS") or 0) / 1000
# Finding who awaits a task takes time in the number of tasks. This is the limit for one line in one test.
MOST_SEARCHES = 20
IDS = itertools.count()
# Bound now, because a test may patch them.
SLEEP, GET_PID, GET_THREAD = time.sleep, os.getpid, threading.get_ident


class RunningTest:
    def __init__(self, send: Callable[[dict[str, Any]], None], code: CodeType | None) -> None:
        self.send, self.thread = send, (GET_PID(), GET_THREAD())
        self.code = code
        self.searches: collections.Counter[object] = collections.Counter()

    def owns(self, frames: list[FrameType]) -> bool:
        """Whether the current task is the test's, or one that the test awaits and whose code is in the test's file."""
        current = asyncio.current_task()
        if any(frame.f_code is self.code for frame in frames) or is_main(current):
            return True
        if not self.code or frames[-1].f_code.co_filename != self.code.co_filename:
            return False
        # A worker's loop must not use up the searches of the coroutine that stops it.
        place = frames[0].f_code, frames[0].f_lineno
        self.searches[place] += 1
        return self.searches[place] <= MOST_SEARCHES and any(
            is_main(task) and awaits(task, current) for task in asyncio.all_tasks()
        )


running: RunningTest | None = None


def awaits(future: object, task: object) -> bool:
    inner = getattr(future, "_children", None) or filter(None, [getattr(future, "_fut_waiter", None)])
    return future is task or any(awaits(child, task) for child in inner)


def is_installed(frame: FrameType) -> bool:
    return "-packages" + os.sep in frame.f_code.co_filename


def project_frames(caller: FrameType | None, is_async: bool) -> list[FrameType]:
    """Empty if it is a library that waits. In a task, the frames end at the event loop."""
    frames: list[FrameType] = []
    while caller and not (is_async and caller.f_code.co_filename == asyncio.events.__file__):
        if (is_installed(caller) and not frames) or caller.f_code.co_filename == UNITTEST_HOOK:
            break
        if not is_installed(caller) and not caller.f_code.co_filename.startswith(STANDARD_LIBRARY):
            frames.append(caller)
        caller = caller.f_back
    # The outermost may be the script that started pytest.
    return frames[:-1] if frames and frames[-1].f_code.co_name == "<module>" else frames


class Report:
    """Made by a replaced function, which then waits for `seconds`. It reports only what is the test's own."""

    def __init__(self, seconds: Any, is_async: bool = False, blocks: bool = True) -> None:
        self.seconds, self.id, self.test = seconds, next(IDS), None
        test = running
        if not (test and isinstance(seconds, (int, float)) and 0 < seconds < 1e9):
            return
        if test.thread != (GET_PID(), GET_THREAD()):
            return
        frames = project_frames(sys._getframe(2), is_async)
        if not frames or (is_async and not test.owns(frames)):
            return
        stack = " < ".join(f"{relative(frame.f_code.co_filename)}:{frame.f_lineno}" for frame in frames)
        self.seconds, self.test = SHORT if stack in SHORTENED else seconds, test
        test.send({"sleep": {"id": self.id, "is_own": blocks, "site": {"stack": stack, "ms": self.seconds * 1000}}})

    def end(self, has_expired: bool) -> None:
        if self.test and self.test is running:
            self.test.send({"sleep": {"id": self.id, "is_own": has_expired}})


def is_main(task: object) -> bool:
    """Whether the thread is blocked on it, as in `asyncio.run`."""
    callbacks = getattr(task, "_callbacks", None) or []
    return any("run_until_complete" in getattr(callback, "__qualname__", "") for callback, _ in callbacks)


class Sleep:
    """An object, because a function would turn into a method if a class kept it, and the real one does not."""

    def __init__(self) -> None:
        functools.update_wrapper(self, SLEEP)

    def __call__(self, seconds: float) -> None:
        report = Report(seconds)
        try:
            SLEEP(report.seconds)
        finally:
            report.end(True)

    def __reduce__(self) -> str:
        return "sleep"


@functools.lru_cache(maxsize=None)
def install() -> None:
    real_sleep, real_wait_for = asyncio.sleep, asyncio.wait_for
    real_wait, real_join = threading.Condition.wait, threading.Thread.join

    @functools.wraps(real_sleep)
    async def sleep(delay: float, result: Any = None, **named: Any) -> Any:
        report, has_expired = Report(delay, is_async=True), False
        try:
            await real_sleep(report.seconds, **named)
            has_expired = True
            return result
        finally:
            report.end(has_expired)

    @functools.wraps(real_wait_for)
    async def wait_for(fut: Any, timeout: float | None, **named: Any) -> Any:
        report, has_expired = Report(timeout, is_async=True, blocks=False), False
        try:
            return await real_wait_for(fut, report.seconds, **named)
        except asyncio.TimeoutError:
            has_expired = True
            raise
        finally:
            report.end(has_expired)

    # Events, queues and futures all wait on a condition.
    @functools.wraps(real_wait)
    def wait(self: threading.Condition, timeout: float | None = None) -> bool:
        report, was_notified = Report(timeout), True
        try:
            was_notified = real_wait(self, report.seconds)
            return was_notified
        finally:
            report.end(not was_notified)

    @functools.wraps(real_join)
    def join(self: threading.Thread, timeout: float | None = None) -> None:
        report = Report(timeout if self.is_alive() else None)
        try:
            real_join(self, report.seconds or timeout)
        finally:
            report.end(self.is_alive())

    for owner, name, replacement in [
        (time, "sleep", Sleep()),
        (asyncio, "sleep", sleep),
        (asyncio, "wait_for", wait_for),
        (threading.Condition, "wait", wait),
        (threading.Thread, "join", join),
    ]:
        setattr(owner, name, replacement)
