"""Tells the terminal which stage a long case is in."""

import os
import threading
import time
from types import TracebackType

from pytest_etdebug.reports.escaping import one_line

QUIET_SECONDS = 20.0


class Progress:
    def __init__(self, test: str, descriptor: int) -> None:
        self._test, self._descriptor = test, descriptor
        self._started, self._stage = time.monotonic(), "starting"
        self._timer = threading.Timer(QUIET_SECONDS, self._say)

    def __enter__(self) -> "Progress":
        self._timer.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._timer.cancel()
        self._timer.join()

    def enter_stage(self, stage: str) -> None:
        self._stage = stage
        if not self._timer.is_alive():
            self._say()

    def _say(self) -> None:
        line = f"etdebug: {self._test}: {self._stage} (at {time.monotonic() - self._started:.0f} s) "
        os.write(self._descriptor, f"\n{one_line(line)}".encode())
