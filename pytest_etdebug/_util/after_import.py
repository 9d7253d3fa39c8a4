"""Runs a callback once a module is imported, without importing it before the user's code would."""

import contextlib
import copy
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name, self._action = name, action

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        others = sys.meta_path[sys.meta_path.index(self) + 1 :] if name == self._name else ()
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and (stock := spec.loader):

            def exec_module(module: ModuleType) -> None:
                stock.exec_module(module)
                self._action()

            spec.loader = copy.copy(stock)
            vars(spec.loader)["exec_module"] = exec_module
        return spec


@contextlib.contextmanager
def after_import(name: str, action: Callable[[], None]) -> Iterator[None]:
    if name in sys.modules:
        action()
        yield
        return
    sys.meta_path.insert(0, finder := _Finder(name, action))
    try:
        yield
    finally:
        sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]
