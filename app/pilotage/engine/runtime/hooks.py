"""Calling one method of one plugin, so that its mistakes stay its own."""

import asyncio
import inspect
import math
import types
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Iterable
from itertools import islice
from time import perf_counter
from typing import Any

import structlog

from pilotage.engine.errors import AttemptError, PluginError
from pilotage.engine.runtime.watchdog import Overrun, overrun_of, patience_for, watchdog
from pilotage.framework import SKIP
from pilotage.framework.profile import Enabled
from pilotage.framework.registry import describe
from pilotage.model import Pod
from pilotage.model.limits import clipped, excess

# A plugin that may be skipped, and overruns this often in a row, is rested instead of being
# allowed to stall every decision.
OVERRUNS_BEFORE_REST = 3
REST_SECONDS = 30.0
MAX_FIXES = 20

log = structlog.get_logger()


class NonsenseError(Exception):
    """A plugin returned something that its extension point cannot use."""


class UnfinishedError(Exception):
    """A method that may wait has waited for too long."""


class TooLargeError(PluginError):
    """A pod is past a limit, and no plugin is run for it. It fails as if one had."""

    def __init__(self, pod: Pod, problem: str) -> None:
        AttemptError.__init__(self, f"pod {pod.key} {problem}")
        self.plugin = "Pilotage"


def used_up(hook: str, results: Iterable[Any] | None) -> list[Any]:
    """Each fix is a copy of the pod, so only those are made that will be tried."""
    return list(islice(results or (), MAX_FIXES if hook == "fixes" else None))


def check_size(pod: Pod) -> None:
    """Before plugins judge a pod."""
    if problem := excess(pod):
        raise TooLargeError(pod, problem)


class Hook:
    """A call returns `SKIP` if the plugin fails and has `onError: skip`, and raises if not.

    While it is `blocked`, every call fails for that reason.
    """

    def __init__(self, enabled: Enabled, name: str, function: Callable[..., Any]) -> None:
        self.plugin = enabled.name
        self.name = name
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.timeout = enabled.timeout_seconds
        self.seconds = 0.0
        self.calls = 0
        self.failures: Counter[str] = Counter()
        self.blocked = ""
        self._skip = enabled.skip_on_error
        # Nothing depends on an audited plugin's answer, so it is not worth waiting for.
        self._patience = self.timeout if enabled.audited else patience_for(self.timeout)
        self._overruns_before_rest = 1 if enabled.audited else OVERRUNS_BEFORE_REST
        self._overruns = 0
        self._rests_until = 0.0

    def __call__(self, *args: Any) -> Any:
        if self._overruns and perf_counter() < self._rests_until:
            return SKIP
        if self.blocked:
            if self._skip:
                return SKIP
            raise PluginError(self.plugin, "refresh", self.blocked)
        self.calls += 1
        try:
            return self._timed(self.function, args)
        except (Exception, Overrun, SystemExit) as error:
            return self._failed(error)

    def quietly(self, *args: Any) -> Any:
        """For calls that belong to no attempt. A failure is logged and counted all the same."""
        try:
            return self(*args)
        except PluginError:
            return SKIP

    def callback(self, function: Callable[..., Any], *args: Any) -> Any:
        """As `quietly`, for a function that the method has returned."""
        own, self.function = self.function, function
        try:
            return self.quietly(*args)
        finally:
            self.function = own

    async def wait(self, seconds: float | None, *args: Any) -> Any:
        """Call a method that may be async. `seconds` limits its waiting, not its computing."""
        result = self(*args)
        if not inspect.isawaitable(result):
            return result
        timer = asyncio.timeout(seconds)
        try:
            async with timer:
                return await self._stepped(result)
        except (Exception, Overrun, SystemExit) as error:
            if timer.expired() and isinstance(error, TimeoutError):
                notes = getattr(error.__cause__, "__notes__", ())
                problem = ": ".join((f"it did not finish within {seconds:g} s", *notes))
                return self._failed(UnfinishedError(problem))
            return self._failed(error)

    @types.coroutine
    def _stepped(self, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Await it, with a deadline on each stretch between two of its own awaits."""
        steps: Any = awaitable.__await__()
        resume, value = steps.send, None
        while True:
            try:
                waiting_for = self._timed(resume, (value,))
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = steps.send, (yield waiting_for)
            except BaseException as thrown:
                resume, value = steps.throw, thrown

    def _timed(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        outer, start = watchdog.call, perf_counter()
        try:
            try:
                # Set first, so that the timer cannot stop between here and the call.
                watchdog.call = start, math.inf, self.timeout, self._patience
                if start > watchdog.ready_until:
                    watchdog.prepare(start)
                watchdog.call = start, start - watchdog.idle, self.timeout, self._patience
                result = function(*args)
            finally:
                call, watchdog.call = watchdog.call, outer
        finally:
            watchdog.call = outer  # Again, in case the signal came just before the first.
            elapsed = perf_counter() - start
            self.seconds += elapsed
        if elapsed > self.timeout and call and (problem := overrun_of(call)):
            raise Overrun(problem)
        self._overruns = 0
        return result

    def _failed(self, error: BaseException) -> Any:
        if isinstance(error, Overrun):
            cause, problem = "deadline", str(error)
            self._overruns += 1
            if self._skip and self._overruns >= self._overruns_before_rest:
                self._rests_until = perf_counter() + REST_SECONDS
        elif isinstance(error, NonsenseError):
            cause, problem = "result", str(error)
        elif isinstance(error, UnfinishedError):
            cause, problem = "deadline", str(error)
        else:
            cause, problem = "exception", describe(error)
        problem = clipped(problem)
        self.failures[cause] += 1
        log.error(
            "plugin failed", plugin=self.plugin, hook=self.name, error=problem, skipped=self._skip
        )
        if self._skip:
            return SKIP
        raise PluginError(self.plugin, self.name, problem) from error
