"""A deadline counts processor time, and a plugin that blocks leaks nothing."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from pilotage.engine.errors import PluginError
from pilotage.engine.runtime import hooks, watchdog
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.threads import in_thread

ENABLED = SimpleNamespace(name="Mine", timeout_seconds=1, skip_on_error=False, audited=False)


class Clocks:
    wall, used, readings = 100.0, 7.0, 0

    def spend(self, wall, used):
        self.wall, self.used = self.wall + wall, self.used + used
        return "done"

    def read(self):
        self.readings += 1
        return self.used


@pytest.fixture
def clocks(monkeypatch):
    made = Clocks()
    for module in (hooks, watchdog):
        monkeypatch.setattr(module, "perf_counter", lambda: made.wall)
    monkeypatch.setattr(watchdog, "thread_time", made.read)
    monkeypatch.setattr(hooks, "watchdog", watchdog.Watchdog())
    return made


def test_a_plugin_that_waited_for_the_processor_has_not_failed(clocks):
    hook = Hook(ENABLED, "filter", clocks.spend)
    for _ in range(3):
        assert hook(4, 0.9) == "done"
        clocks.spend(5, 5)  # What the engine used is not the plugin's.


@pytest.mark.parametrize(
    ("wall", "used", "words"), [(1.1, 1.1, "deadline of 1 s$"), (6, 0, "by waiting for over 5 s")]
)
def test_one_that_computes_or_waits_for_too_long_has(clocks, wall, used, words):
    with pytest.raises(PluginError, match=words):
        Hook(ENABLED, "filter", clocks.spend)(wall, used)


def test_the_engines_work_for_a_plugin_is_not_counted(clocks):
    def post_filter():
        with hooks.watchdog.paused():
            clocks.spend(9, 9)
        return clocks.spend(2, 0.5)

    assert Hook(ENABLED, "post_filter", post_filter)() == "done"


def test_quick_calls_share_a_reading_of_the_processor_time(clocks):
    hook = Hook(ENABLED, "filter", clocks.spend)
    for _ in range(1000):
        hook(1e-5, 1e-5)
    assert clocks.readings <= 11


@pytest.mark.anyio
async def test_a_blocked_method_keeps_one_thread_and_is_named():
    released, threads = threading.Event(), []

    def refresh():
        threads.append(threading.current_thread())
        released.wait()
        return "fresh"

    hook = Hook(ENABLED, "refresh", in_thread(refresh))
    try:
        with pytest.raises(PluginError):
            await hook.wait(0.01)
        while not threads:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        for _ in range(5):
            with pytest.raises(
                PluginError, match=r"within 0.01 s: its thread is at test_deadlines.py, line \d+, "
            ):
                await hook.wait(0.01)
        assert len(threads) == 1
    finally:
        released.set()
    assert await hook.wait(30) == "fresh"


@pytest.mark.anyio
async def test_a_plugins_own_time_out_is_told_as_its_own():
    async def refresh():
        raise TimeoutError("the feed is slow")

    with pytest.raises(PluginError, match="the feed is slow"):
        await Hook(ENABLED, "refresh", refresh).wait(30)
