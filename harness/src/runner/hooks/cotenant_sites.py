"""Says where the statement that cotenant is holding comes from. Its sender is waiting, so its stack stands still."""

from __future__ import annotations

import re
import sys
from itertools import islice, takewhile
from types import CodeType, FrameType
from typing import Any, Iterable, Iterator, List

from cotenant_feed import Feed, is_in_project, relative

# Innermost first.
Stack = List[FrameType]
DRIVER = re.compile(r"/(psycopg\w*|asyncpg|pg8000|aiopg|sqlalchemy|django/db)/")
# An ORM sends from these what the application has changed earlier, and elsewhere.
PUTS_OFF = {"flush", "commit", "_autoflush", "__exit__", "__aexit__"}
ASKS_UNBIDDEN = {"validate_unique", "validate_constraints", "merge"}


def answer_questions(feed: Feed) -> None:
    for line in feed.socket.makefile("rb"):
        try:
            site = describe(feed.test_code)
        except Exception:
            site = {}
        feed.send({"site": {"id": int(line), "site": site}})


def stacks() -> Iterator[Stack]:
    """Those of the threads, and of the tasks in each thread's event loop."""
    asyncio = sys.modules.get("asyncio")
    for innermost in sys._current_frames().values():
        stack = list(outwards(innermost))
        yield stack
        loops = [frame.f_locals.get("self") for frame in stack if frame.f_code.co_name == "_run_once"]
        for task in asyncio.all_tasks(loops[0]) if asyncio and loops else []:
            yield list(inwards(task.get_coro()))[::-1]


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def inwards(awaited: object) -> Iterator[FrameType]:
    while frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "gi_frame", None):
        yield frame
        awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "gi_yieldfrom", None)


def place(frame: FrameType) -> str:
    return f"{relative(frame.f_code.co_filename)}:{frame.f_lineno}"


def position(frame: FrameType) -> str:
    """Tells two calls on one line apart, from Python 3.11 on."""
    positions: Iterable[object] = getattr(frame.f_code, "co_positions", list)()
    return f"{place(frame)} {next(islice(positions, frame.f_lasti // 2, None), '')}"


def describe(test: CodeType | None) -> dict[str, Any]:
    own = [stack for stack in stacks() if any(map(is_in_project, stack))]
    of_test = next((stack for stack in own if any(frame.f_code is test for frame in stack)), [])
    # psycopg2 is written in C, so the project's own frame may be the innermost.
    senders = [it for it in own if any(DRIVER.search(frame.f_code.co_filename) for frame in in_libraries(it))]
    senders = senders or [stack for stack in own if is_in_project(stack[0])]
    if len(senders) != 1:
        return {}
    stack = without_wrappers(senders[0])
    called = {frame.f_code.co_name for frame in in_libraries(stack)}
    frame = next(filter(is_in_project, stack))
    if frame.f_code is test and called & PUTS_OFF:
        return {}
    # A small application may be in the test's file. Otherwise the test's helpers are there.
    helpers = test.co_filename if test and test.co_filename != frame.f_code.co_filename else None
    call = [it for it in of_test if it.f_code is test or it.f_code.co_filename == helpers]
    below_test = takewhile(lambda it: it not in call, stack if call and call[0] in stack else [])
    entry = [it.f_code.co_name for it in below_test if is_in_project(it)][-1:]
    return {
        "place": place(frame),
        "is_tests_own": frame.f_code is test,
        "call": " < ".join(map(position, call)) or None,
        "is_entered_privately": any(re.match("_[a-z]", name) for name in entry),
        "is_implied": bool(called & ASKS_UNBIDDEN),
    }


def without_wrappers(stack: Stack) -> Stack:
    """An ORM may pass each statement through a function of the project's. That has the ORM's file on both its sides."""
    files = [frame.f_code.co_filename for frame in stack]
    inner = set(filter(DRIVER.search, files[: len(in_libraries(stack))]))
    caller = next((at for at in range(len(in_libraries(stack)), len(stack)) if not is_in_project(stack[at])), None)
    if caller and files[caller] in inner and any(map(is_in_project, stack[caller:])):
        return in_libraries(stack) + stack[caller:]
    return stack


def in_libraries(stack: Stack) -> Stack:
    """The frames inside the project's innermost."""
    return stack[: next(at for at, frame in enumerate(stack) if is_in_project(frame))]
