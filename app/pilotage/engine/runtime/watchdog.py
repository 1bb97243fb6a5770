"""Interrupting a plugin that runs past its deadline, even in an endless loop.

Decisions run on the main thread, so only a signal can stop one. The timer ticks for as long as
plugins keep being called, which spares each call a system call.

A deadline counts the thread's processor time, so that a busy machine fails no plugin. One that
sleeps or blocks uses none, and is stopped by the clock on the wall, much later.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter, thread_time
from types import FrameType
from typing import Any

TICK_SECONDS = 0.05
# A call may wait for this many times its deadline, and at least for this many seconds.
WAITING_FACTOR = 5
LEAST_WAITING_SECONDS = 5.0
# Reading the processor time is a system call, so calls within this time share one reading.
READING_SECONDS = 0.001
_OWN_CODE = __file__.rpartition("engine")[0]

# When a call began, the thread's processor time then, and the seconds that it may use and wait.
Call = tuple[float, float, float, float]


class Overrun(BaseException):
    """Not an `Exception`, so that the plugin's own error handling lets it through."""


def patience_for(seconds: float) -> float:
    return max(WAITING_FACTOR * seconds, LEAST_WAITING_SECONDS)


def overrun_of(call: Call) -> str:
    """How the call has run past its deadline, if it has."""
    start, used, seconds, patience = call
    if (elapsed := perf_counter() - start) <= seconds:
        return ""
    if thread_time() - used > seconds:
        return f"it ran past its deadline of {seconds:g} s"
    if elapsed > patience:
        return f"it ran past its deadline of {seconds:g} s, by waiting for over {patience:g} s"
    return ""


class Watchdog:
    """`call` is the one that runs now. Past `ready_until`, a call must `prepare` first.

    The wall clock less `idle` is then the processor time, or up to `READING_SECONDS` more.
    """

    def __init__(self) -> None:
        self.call: Call | None = None
        self.ready_until = self.idle = 0.0
        self._asleep = False
        self._raised_for: Call | None = None

    def prepare(self, now: float) -> None:
        if self._asleep:
            self._asleep = False
            signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
        self.idle, self.ready_until = now - thread_time(), now + READING_SECONDS

    @contextmanager
    def enforcing(self) -> Iterator[None]:
        """Outside this, an overrun is noticed only once the call returns."""
        if threading.current_thread() is not threading.main_thread() or sys.platform == "win32":
            yield
            return
        previous = signal.signal(signal.SIGALRM, self._tick)
        self._asleep, self.ready_until = True, 0
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._asleep = False
            signal.signal(signal.SIGALRM, previous)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For the engine's own work, when a plugin has called into it."""
        call, self.call = self.call, None
        start, used = perf_counter(), thread_time()
        try:
            yield
        finally:
            if call:
                self.call = (
                    call[0] + perf_counter() - start,
                    call[1] + thread_time() - used,
                    call[2],
                    call[3],
                )
                self.prepare(perf_counter())

    def _tick(self, _signal: int, frame: FrameType | None) -> None:
        if self.call is None:
            self._asleep, self.ready_until = True, 0
            signal.setitimer(signal.ITIMER_REAL, 0)
        elif problem := overrun_of(self.call):
            if self._raised_for is self.call:
                _trap(frame, problem)
            self._raised_for = self.call
            raise Overrun(problem)


def _trap(frame: FrameType | None, problem: str) -> None:
    """A bare `except:` swallowed the last `Overrun`. Raise the next one inside that handler."""

    def trace(_frame: FrameType, event: str, _argument: object) -> Any:
        if event == "line":
            raise Overrun(problem)
        return trace

    sys.settrace(lambda *_: None)
    while frame and not frame.f_code.co_filename.startswith(_OWN_CODE):
        frame.f_trace, frame = trace, frame.f_back


watchdog = Watchdog()
