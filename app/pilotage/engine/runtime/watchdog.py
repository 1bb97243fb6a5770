"""Interrupting a plugin that runs past its deadline, even in an endless loop.

Decisions run on the main thread, so only a signal can stop one. The timer ticks for as long as
plugins keep being called, which spares each call a system call.
"""

import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from types import FrameType
from typing import Any

TICK_SECONDS = 0.05
_OWN_CODE = __file__.rpartition("engine")[0]


class Overrun(BaseException):
    """Not an `Exception`, so that the plugin's own error handling lets it through."""


class Watchdog:
    def __init__(self) -> None:
        self.deadline = math.inf
        self.asleep = False
        self._raised_for = math.inf

    def wake(self) -> None:
        self.asleep = False
        signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)

    @contextmanager
    def enforcing(self) -> Iterator[None]:
        """Outside this, an overrun is noticed only once the call returns."""
        if threading.current_thread() is not threading.main_thread() or sys.platform == "win32":
            yield
            return
        previous = signal.signal(signal.SIGALRM, self._tick)
        self.asleep = True
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self.asleep = False
            signal.signal(signal.SIGALRM, previous)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For the engine's own work, when a plugin has called into it."""
        left, self.deadline = self.deadline - perf_counter(), math.inf
        try:
            yield
        finally:
            self.deadline = perf_counter() + left

    def _tick(self, _signal: int, frame: FrameType | None) -> None:
        if self.deadline == math.inf:
            self.asleep = True
            signal.setitimer(signal.ITIMER_REAL, 0)
        elif perf_counter() > self.deadline:
            if self._raised_for == self.deadline:
                _trap(frame)
            self._raised_for = self.deadline
            raise Overrun


def _trap(frame: FrameType | None) -> None:
    """A bare `except:` swallowed the last `Overrun`. Raise the next one inside that handler."""

    def trace(_frame: FrameType, event: str, _argument: object) -> Any:
        if event == "line":
            raise Overrun
        return trace

    sys.settrace(lambda *_: None)
    while frame and not frame.f_code.co_filename.startswith(_OWN_CODE):
        frame.f_trace, frame = trace, frame.f_back


watchdog = Watchdog()
