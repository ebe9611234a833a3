"""Loaded into every Python of the command. It does nothing until unittest is imported."""

import os
import sys
from contextlib import suppress
from importlib.machinery import FileFinder, ModuleSpec, PathFinder
from importlib.util import module_from_spec

HERE = os.path.dirname(__file__)


class HookLoader:
    """Compiles a hook under a name that coverage.py skips. pytest would compile it anew for a `SourceFileLoader`."""

    def __init__(self, name: str, path: str) -> None:
        self.name, self.path = name, path

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: object) -> None:
        with open(self.path, "rb") as source:
            exec(compile(source.read(), "<" + self.name + ">", "exec"), vars(module))


class UnittestFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        spec = PathFinder.find_spec(name) if name == "unittest" else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_follow(module: object) -> None:
                sys.meta_path.remove(self)
                load(module)  # type: ignore[arg-type]
                # A process that has cleared its environment or its path is no runner.
                with suppress(ImportError, KeyError, OSError):
                    __import__("cotenant_unittest").follow()

            spec.loader.exec_module = load_and_follow  # type: ignore[method-assign]
        return spec


def load_the_one_that_this_hides() -> None:
    others = [directory for directory in sys.path if directory != HERE]
    spec = PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


SOURCES = os.path.join(HERE, "cotenant-sources")
sys.path_importer_cache[HERE] = FileFinder(SOURCES, (HookLoader, [".py"]))  # type: ignore[arg-type]
# A runner that a test starts is none of cotenant's business.
IS_IN_A_TEST = os.environ.get("PYTEST_CURRENT_TEST", "") not in ("", os.environ.get("COTENANT_OUTER_TEST"))
if os.environ.get("COTENANT_FEED") and not IS_IN_A_TEST and sys.version_info >= (3, 8):
    sys.meta_path.insert(0, UnittestFinder())
load_the_one_that_this_hides()
