"""What listeners are told, and what a slow one costs."""

from pilotage.testing import node, pod
from tests.support.binaries import ROOT
from tests.support.objects import priority_class
from tests.support.processes import wait_for

LISTENERS = [str(ROOT / "tests/data/plugins/listeners.py")]


def start(stack, tmp_path, *others):
    path = tmp_path / "diary"
    path.touch()
    server = stack("advise", ["Diary", *others], {"Diary": {"path": str(path)}}, load=LISTENERS)
    return server, lambda: path.read_text().splitlines()


def test_every_kind_of_event_is_told(plane, stack, tmp_path):
    server, diary = start(stack, tmp_path, "Deaf")

    def told(line):
        wait_for(lambda: line in diary(), lambda: f"{line} in {diary()}")

    plane.create(node("a", cpu=2), priority_class("high", 1000))
    told("NodeAdded a")
    plane.create(pod("huge", cpu=100))
    told("SchedulingFailed huge")
    # kube-scheduler found no node itself, so it never asked.
    assert server.metric("decisions_total", verb="filter") == 0
    plane.create(pod("low", cpu=2))
    told("PodScheduled low")
    plane.create(pod("urgent", cpu=2, priorityClassName="high"))
    told("PodPreempted low")
    told("PodScheduled urgent")
    plane.delete(node("a"))
    told("NodeRemoved a")
    assert diary().count("PodPreempted low") == diary().count("PodScheduled low") == 1
    wait_for(lambda: server.metric("plugin_failures_total", plugin="Deaf") == len(diary()))


def test_a_slow_listener_loses_only_its_own_events(plane, stack, tmp_path):
    server, diary = start(stack, tmp_path, "Stuck")
    plane.create_many(node(f"n{i}") for i in range(1050))
    plane.create(pod("web"))
    plane.wait_bound(1)
    wait_for(lambda: "PodScheduled web" in diary())
    assert sum(line.startswith("NodeAdded") for line in diary()) == 1050
    taken = server.metric("plugin_calls_total", plugin="Stuck", hook="on_event")
    lost = server.metric("events_dropped_total", plugin="Stuck")
    assert len(diary()) - 1000 - taken <= lost <= len(diary()) - 1000
    assert lost > 0
    assert server.metric("events_dropped_total", plugin="Diary") == 0
