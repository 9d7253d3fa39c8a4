"""Wraps functions so that each call is noticed, and puts them back."""

import functools
from collections.abc import Callable
from typing import Any

Leave = Callable[[Any], None]
Enter = Callable[..., Leave | None]
"""Takes the call's arguments. What it returns is called with the result, or with ``RAISED``."""
RAISED = object()


class Patches:
    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self._on_failure = on_failure
        self._made: dict[tuple[Any, str], tuple[Any, Any]] = {}
        self._active = True

    def noticed(self, function: Any, enter: Enter) -> Any:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            leave, result = self._guarded(enter, *args, **kwargs) if self._active else None, RAISED
            try:
                result = function(*args, **kwargs)
                return result
            finally:
                if leave:
                    self._guarded(leave, result)

        return wrapper

    def wrap(self, owner: Any, name: str, enter: Enter) -> None:
        if (owner, name) in self._made:
            return
        stock = vars(owner)[name]
        if isinstance(stock, staticmethod | classmethod):
            wrapper: Any = type(stock)(self.noticed(stock.__func__, enter))
        else:
            wrapper = self.noticed(stock, enter)
        self._made[owner, name] = stock, wrapper
        setattr(owner, name, wrapper)

    def undo(self) -> None:
        self._active = False  # someone may have kept a wrapper, or wrapped it in turn
        for (owner, name), (stock, wrapper) in self._made.items():
            if vars(owner).get(name) is wrapper:
                setattr(owner, name, stock)

    def _guarded(self, handler: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return handler(*args, **kwargs)
        except Exception as error:  # it must not surface inside the user's lowering
            self._on_failure(error)
            return None
