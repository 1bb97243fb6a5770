"""`serve`, `simulate` and `pilotage.testing` run one loop."""

import asyncio
import math

import pytest

from pilotage.framework import Plugin, Reject
from pilotage.framework.policy import parse_policy
from pilotage.model import NODE, POD
from pilotage.simulator.simulation import Simulation
from pilotage.testing import PluginError, cluster, node, pod
from tests.support.objects import gang
from tests.support.rig import Rig
from tests.support.serving import policy


def simulation_of(*nodes, plugins=()):
    config = policy("decide", [each.name for each in plugins])
    simulation = Simulation(parse_policy(config, plugins=plugins), seed=0, start=0)
    for each in nodes:
        simulation.cluster.put(NODE, NODE.parse(each))
    return simulation


@pytest.mark.anyio
async def test_a_simulated_pod_is_woken_by_the_engine():
    """Only the engine knows that a gang's cool-down has ended."""

    class Once(Plugin):
        refused = False

        def permit(self, pod, node_name):
            before, self.refused = self.refused, True
            return None if before else Reject("not now")

    simulation = simulation_of(node("a"), plugins=[Once])
    for each in gang("job", 2):
        simulation.submit(POD.parse(each))
    await simulation.settle()
    assert [3 <= each.waited < 10 for each in simulation.placed.values()] == [True, True]
    assert simulation.engine.history.actions["wake"] == 2


@pytest.mark.anyio
async def test_a_simulation_ends_although_a_plugin_retries_for_ever():
    class Undecided(Plugin):
        def post_filter(self, pod, room):
            room.plan()
            room.cancel()

        def filter(self, pod, node):
            return Reject("taken") if node.pods else None

    simulation = simulation_of(node("a"), plugins=[Undecided])
    for each in (pod("low"), pod("urgent", priority=9)):
        simulation.submit(POD.parse(each))
        await simulation.settle()
    assert (list(simulation.pending), simulation.preempted) == (["default/urgent"], [])


@pytest.mark.anyio
async def test_the_loop_says_when_it_next_has_work():
    rig = Rig(node("a", cpu=1), pod("first", cpu=1), pod("second", cpu=1))
    loop, start, times = rig.engine.loop, rig.now, []
    assert loop.next_due == math.inf
    rig.add(node("full", cpu=0))
    rig.filter("first"), rig.filter("second", ["a"])
    while loop.next_due < math.inf:
        await rig.wait(loop.next_due - rig.now)
        times.append(round(rig.now - start, 1))
    assert (times, rig.api.patches) == ([0.1, 30], [("default/second", None)])


@pytest.mark.anyio
async def test_like_pods_share_a_no_unless_something_outside_has_changed():
    class Listed(Plugin):
        allowed, asked = (), 0

        def filter(self, pod, node):
            self.asked += 1
            return None if pod.name in self.allowed else Reject("not listed")

    rig = Rig(node("a"), *(pod(f"p{i}") for i in range(20)), enabled=["Listed"], plugins=[Listed])
    listed = rig.engine.plugins[-1]
    for i in range(20):
        rig.filter(f"p{i}")
    await rig.wait(1)
    listed.asked = 0
    rig.add(pod("other", node="a"))
    await rig.wait(1)
    assert listed.asked == 1
    listed.allowed = ["p19"]
    listed.changed()
    await rig.wait(1)
    assert rig.api.patches == [("default/p19", None)]


class Fetching(Plugin):
    failures = 1

    async def refresh(self):
        await asyncio.sleep(0)
        self.failures -= 1
        if self.failures in (0, -2):
            raise OSError("no route")

    def filter(self, pod, node):
        return Reject("it is forbidden") if node.name == "b" else None


def test_a_queue_rule_admits_nobody_without_its_data():
    class Admitting(Fetching):
        filter = None

        def admit(self, unit):
            return None

    world = cluster(node("a"), plugins=[Admitting])
    world.refresh()
    with pytest.raises(PluginError, match="it has no data yet"):
        world.fits(pod("p"))
    world.refresh()
    assert world.fits(pod("p")) == ["a"]


def test_a_plugin_fails_until_it_has_had_its_data_once():
    world = cluster(node("a"), node("b"), plugins=[Fetching])
    world.refresh()
    with pytest.raises(PluginError, match="Fetching failed in refresh: it has no data yet"):
        world.schedule(pod("p"))
    for _ in range(2):
        world.refresh()
        assert world.fits(pod("p")) == ["a"]


@pytest.mark.anyio
async def test_a_plugin_without_its_data_is_left_out_if_it_may_be():
    enabled = [{"name": "Fetching", "onError": "skip"}]
    rig = Rig(node("a"), node("b"), pod("p"), mode="advise", enabled=enabled, plugins=[Fetching])
    for kept in (["a", "b"], ["a"]):
        await rig.engine.loop.refresh()
        assert rig.filter("p") == kept


def test_a_new_pod_of_a_test_is_created_at_the_clusters_time():
    class OldEnough(Plugin):
        def filter(self, pod, node):
            return None if self.now() - pod.created >= 60 else Reject("too young")

    world = cluster(node("a"), plugins=[OldEnough])
    assert (world.fits(pod("p")), world.schedule(pod("p"))) == ([], [None])
    world.now += 60
    assert world.schedule(pod("p"), pod("q")) == ["a", None]


@pytest.mark.parametrize(("builder", "keyword"), [(pod, "extra"), (pod, "gpus"), (node, "cpus")])
def test_a_builder_warns_of_a_keyword_that_would_do_nothing(builder, keyword):
    with pytest.warns(UserWarning, match=f"'{keyword}' is neither its argument nor a field"):
        builder("x", **{keyword: 1})


def test_a_test_clusters_pods_go_in_order_and_one_that_was_left_does_not_return():
    world = cluster(node("a", cpu=1))
    assert world.schedule(pod("low", cpu=1), pod("high", cpu=1, priority=9)) == ["a", None]
    world.delete(pod("low"))
    world.now += 60
    assert world.schedule(pod("late", cpu=1)) == ["a"]


def test_a_gang_may_be_scheduled_a_member_at_a_time():
    world, members = cluster(node("a")), gang("job", 2)
    assert [world.schedule(each) for each in members] == [[None], ["a"]]
