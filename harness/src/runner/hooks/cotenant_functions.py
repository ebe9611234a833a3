"""Tells which of the project's functions lead to each test's statements, so that a change to one selects its tests."""

from __future__ import annotations

import functools
import sys
from contextlib import suppress
from types import FrameType
from typing import Any, Callable

from cotenant_feed import is_in_project, relative

# A private method that each statement passes, on its sender's own stack. psycopg2 has one only under an ORM.
SENDERS = [
    ("asyncpg.connection", "Connection", "_check_open"),
    ("django.db.backends.utils", "CursorWrapper", "_execute_with_wrappers"),
    ("pg8000.core", "CoreConnection", "handle_messages"),
    ("psycopg.cursor", "BaseCursor", "_start_query"),
    ("sqlalchemy.engine.default", "DefaultExecutionContext", "_setup_result_proxy"),
]

send: Callable[[dict[str, Any]], None] | None = None
# The files and functions that the running test has been seen in.
known: set[tuple[str, str]] = set()


def start_test(sender: Callable[[dict[str, Any]], None]) -> None:
    global send
    send = sender
    known.clear()
    for entry in list(SENDERS):
        module, kind, method = entry
        owner = getattr(sys.modules.get(module), kind, None)
        if hasattr(owner, method):
            SENDERS.remove(entry)
            setattr(owner, method, reporting(getattr(owner, method)))


def reporting(method: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(method)
    def call(*arguments: object, **options: object) -> object:
        report(sys._getframe(1))
        return method(*arguments, **options)

    return call


def report(frame: FrameType | None) -> None:
    functions = []
    while frame:
        function = frame.f_code.co_filename, frame.f_code.co_name
        if function not in known and is_in_project(frame):
            functions.append([relative(function[0]), function[1]])
        known.add(function)
        frame = frame.f_back
    if functions and (sender := send):
        # The test must not notice a line that is closed, as in a child that it has forked.
        with suppress(OSError):
            sender({"ran": {"functions": functions}})
