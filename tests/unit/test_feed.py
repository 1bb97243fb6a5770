"""A feed is built once for all pages, only while one is open, and never holds up the loop."""

import asyncio

import pytest

from pilotage.server.dashboard import feed as module
from pilotage.server.dashboard.feed import Feed


class World:
    """A clock that moves only by work and by sleep. Each step of a build takes 0.4 ms."""

    def __init__(self):
        self.now, self.steps, self.builds, self.worked, self.sleeps = 1000.0, 10, 0, 0, []
        self.busy = self.broken = False
        self.feed = Feed(self.build, lambda: self.busy)

    def build(self):
        self.builds += 1
        for _ in range(self.steps):
            self.now += 0.0004
            self.worked += 1
            yield
        if self.broken:
            raise RuntimeError
        return b"%d" % self.builds

    def poll(self, pages=1):
        async def ask():
            return await asyncio.gather(*(self.feed.latest() for _ in range(pages)))

        return [each and each.body for each in asyncio.run(ask())]


@pytest.fixture
def world(monkeypatch):
    made, real_sleep = World(), asyncio.sleep

    async def sleep(seconds):
        made.sleeps.append(seconds)
        made.now += seconds
        await real_sleep(0)

    monkeypatch.setattr(module, "monotonic", lambda: made.now)
    monkeypatch.setattr(module, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    return made


def test_pages_share_one_build_until_it_is_due_again(world):
    assert world.poll(pages=5) == [b"1"] * 5
    assert world.poll() == [b"1"]
    world.now += 2
    assert world.poll() == [b"2"]


@pytest.mark.parametrize(("busy", "first", "later"), [(False, 0.5, 0.5), (True, 0.1, 0.01)])
def test_work_is_sliced_and_gives_way_to_scheduling(world, busy, first, later):
    world.busy, world.steps = busy, 30
    for share in (first, later):
        world.sleeps.clear()
        world.now += 2
        world.poll()
        assert world.sleeps == pytest.approx([0.0012 / share - 0.0012] * 10)


def test_work_stops_when_no_page_asks(world):
    world.steps = 1_000_000
    assert world.poll() == [None]
    assert world.worked * 0.0004 < module.CLOSED_SECONDS


def test_a_page_that_opens_later_is_not_shown_the_old_document(world):
    world.poll()
    world.now += 3600
    world.steps = 1_000_000
    assert world.poll() == [None]


def test_a_failed_build_is_told_and_tried_again(world):
    world.broken = True
    assert (world.poll(), world.feed.failed) == ([None], True)
    world.broken, world.now = False, world.now + 2
    assert (world.poll(), world.feed.failed) == ([b"2"], False)


def test_a_panels_feed_gets_no_more_for_its_first_document(world):
    world.busy, world.steps = True, 3
    world.feed = Feed(world.build, lambda: True, module.BUSY_SHARE)
    world.poll()
    assert world.sleeps == pytest.approx([0.0012 * 99])
