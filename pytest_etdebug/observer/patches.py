"""Wraps functions so that each call is noticed, and puts them back."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from pytest_etdebug.readers import internals

Leave = Callable[[Any], None]
Enter = Callable[..., Leave | None]
"""Takes the call's arguments. What it returns is called with the result, or with ``RAISED``."""
RAISED = object()
_ABSENT = object()


class _Thread(threading.local):
    is_in_a_handler = False


class Patches:
    """The installed wrappers. Handlers run one at a time, and calls from within a handler are not observed."""

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self._on_failure = on_failure
        self._made: dict[tuple[Any, str], tuple[Any, Any]] = {}
        self._active, self._thread, self._lock = True, _Thread(), threading.Lock()

    def noticed(self, function: Any, enter: Enter, wanted: Callable[[], bool] = lambda: True) -> Any:
        """``wanted`` is for functions that are called too often to take the lock each time."""

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            leave, result = self.handle(enter, *args, **kwargs) if wanted() else None, RAISED
            try:
                result = function(*args, **kwargs)
                return result
            finally:
                if leave:
                    self.handle(leave, result)

        return wrapper

    def wrap(self, owner: Any, name: str, enter: Enter, wanted: Callable[[], bool] = lambda: True) -> None:
        if (owner, name) in self._made:
            return
        if (stock := vars(owner).get(name)) is None:
            raise internals.missing_from(owner, name)
        if isinstance(stock, property):
            self.put(owner, name, stock.getter(self.noticed(stock.fget, enter, wanted)))
        elif isinstance(stock, staticmethod | classmethod):
            self.put(owner, name, type(stock)(self.noticed(stock.__func__, enter, wanted)))
        else:
            self.put(owner, name, self.noticed(stock, enter, wanted))

    def for_each_subclass(self, base: type, action: Callable[[type], None]) -> None:
        """Calls ``action`` on each subclass of ``base``, including subclasses that are defined later."""

        def init_subclass(subclass: Any, /, **kwargs: Any) -> None:
            super(base, subclass).__init_subclass__(**kwargs)  # type: ignore[arg-type]
            self.handle(action, subclass)

        self.put(base, "__init_subclass__", classmethod(init_subclass))
        pending: list[type] = base.__subclasses__()
        while pending:
            action(subclass := pending.pop())
            pending += subclass.__subclasses__()

    def put(self, owner: Any, name: str, value: Any) -> None:
        self._made[owner, name] = vars(owner).get(name, _ABSENT), value
        setattr(owner, name, value)

    def undo(self) -> None:
        self._active = False  # someone may have kept a wrapper, or wrapped it in turn
        for (owner, name), (stock, ours) in self._made.items():
            if vars(owner).get(name) is ours:
                delattr(owner, name) if stock is _ABSENT else setattr(owner, name, stock)

    def handle(self, handler: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._active or self._thread.is_in_a_handler:
            return None
        self._thread.is_in_a_handler = True
        try:
            with self._lock:
                return handler(*args, **kwargs)
        except Exception as error:  # if raised here, it would look like an error of the user's lowering
            self._on_failure(error)
            return None
        finally:
            self._thread.is_in_a_handler = False
