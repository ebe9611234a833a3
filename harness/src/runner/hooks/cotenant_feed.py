"""What the hooks for Python's runners share: the line to cotenant, and the tests that it asks for."""

from __future__ import annotations

import inspect
import json
import os
import socket
import sys
import threading
from types import CodeType, FrameType
from typing import Any

LONGEST_MESSAGE = 2000
ROOT = os.path.join(os.getcwd(), "")
REPORTS_SLEEPS = bool(os.environ.get("COTENANT_SLEEPS"))


class Feed:
    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)
        # Bound now, because a test may patch either.
        self.write, self.encode = self.socket.sendall, json.JSONEncoder(ensure_ascii=False).encode
        tells = bool(os.environ.get("COTENANT_SITES"))
        abilities = {"reports_sleeps": REPORTS_SLEEPS, "marks_bodies": True, "tells_sites": tells, "takes_order": True}
        self.send({"pid": os.getpid(), "reports_broken_files": True, **abilities})
        self.test_code: CodeType | None = None
        if tells:
            threading.Thread(target=__import__("cotenant_sites").answer_questions, args=[self], daemon=True).start()
        self.functions = __import__("cotenant_functions") if os.environ.get("COTENANT_FUNCTIONS") else None
        self.wanted, self.excluded = tests_in("COTENANT_SELECTION"), tests_in("COTENANT_EXCLUSION")
        self.is_ordered = bool(os.environ.get("COTENANT_IN_ORDER"))

    def send(self, message: dict[str, Any]) -> None:
        self.write(self.encode(message).encode(errors="replace") + b"\n")

    def start_test(self, test: str) -> None:
        self.send({"start": {"test": test}})
        if self.functions:
            self.functions.start_test(self.send)

    def selects(self) -> bool:
        return self.wanted is not None or self.excluded is not None

    def is_wanted(self, test: str) -> bool:
        return test in self.wanted if self.wanted is not None else test not in (self.excluded or ())

    def place_of(self, test: str) -> int:
        return (self.wanted or {}).get(test, 0)


def is_in_a_test() -> bool:
    """Whether one of the suite's pytest tests is running. cotenant itself may have been started by another."""
    return os.environ.get("PYTEST_CURRENT_TEST", "") not in ("", os.environ.get("COTENANT_OUTER_TEST"))


def is_in_project(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(ROOT) and "-packages" + os.sep not in file and not file.startswith(sys.base_prefix + "/lib")


def code_of(function: Any) -> CodeType | None:
    return getattr(function and inspect.unwrap(function), "__code__", None)


def tests_in(variable: str) -> dict[str, int] | None:
    """Each with its place in the list."""
    path = os.environ.get(variable)
    if not path:
        return None
    with open(path, encoding="utf-8") as file:
        return {test: place for place, test in enumerate(json.load(file))}


def relative(path: str) -> str:
    """Needs no current directory, which a fixture may have changed or removed."""
    return path[len(ROOT) :] if path.startswith(ROOT) else path
