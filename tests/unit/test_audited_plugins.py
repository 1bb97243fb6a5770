"""A plugin with `audit: true` is reported, and changes nothing."""

import asyncio
import time

import pytest

from pilotage import testing
from pilotage.engine import loop
from pilotage.framework import ApiError, Plugin, Reject
from pilotage.framework.points import AUDITED_HOOKS, HOOKS
from pilotage.framework.policy import parse_policy
from pilotage.framework.policy_warnings import warnings_about
from pilotage.model import BadInput
from pilotage.testing import node, pod
from tests.support.rig import Rig
from tests.support.serving import policy

pytestmark = pytest.mark.anyio

# The default scores prefer the larger one.
NODES = node("large", cpu=64), node("small", cpu=4)


class NoLarge(Plugin):
    def filter(self, _pod, node):
        return Reject("node(s) were large") if node.name == "large" else None


class LikesSmall(Plugin):
    def score(self, _pod, node):
        return node.name == "small"


class LikesLarge(Plugin):
    def score(self, _pod, node):
        return node.name == "large"


def entry(name, **more):
    return {"name": name, "audit": True, **more}


def rig_with(*plugins, mode="decide", pods=("web",)):
    enabled = [entry(each.name) for each in plugins]
    made = (pod(name, cpu=1) for name in pods)
    return Rig(*NODES, *made, mode=mode, enabled=enabled, plugins=plugins)


@pytest.mark.parametrize("mode", ["advise", "decide"])
async def test_refusals_and_other_choices_are_counted_once_a_bound_pod(mode):
    rig = rig_with(NoLarge, LikesSmall, LikesLarge, mode=mode)
    for _ in range(2):
        kept = rig.filter("web")
    assert kept == (["large"] if mode == "decide" else ["large", "small"])
    assert list(rig.engine.prioritize(rig.pod("web"), ["large", "small"])) == [10, 0]
    history = rig.engine.history
    assert not history.objections
    for _ in range(2):
        await rig.bind("web", "large")
    assert history.objections == {("NoLarge", "refused"): 1, ("LikesSmall", "differed"): 1}
    assert [each.instead for each in history.recent_objected[0].objections] == ["small", "small"]
    assert not history.rejections


async def test_an_audited_cap_objects_to_just_the_pods_beyond_it():
    quota = {"name": "q", "namespaces": ["default"], "nodeSelector": {}, "limits": {"pods": 2}}
    names, args = ["a", "b", "c", "d"], {"PoolQuota": {"quotas": [quota]}}
    rig = Rig(*NODES, *map(pod, names), enabled=[entry("PoolQuota")], args=args)
    assert len(await rig.schedule(*names)) == 4
    objected = rig.engine.history.recent_objected
    assert [(each.pod, each.objections[0].instead) for each in objected] == [
        ("default/c", ""),
        ("default/d", ""),
    ]


async def test_no_hook_has_a_say():
    called = set()

    def failing(name):
        def hook(*_):
            called.add(name)
            raise RuntimeError(name)

        return hook

    body = {name: failing(name) for name in HOOKS if name != "refresh"}
    everything = type("Everything", (Plugin,), {**body, "resources": ["cpu"], "recheck": True})
    rig = rig_with(everything, mode="advise")
    rig.add(pod("huge", cpu=100))
    assert (rig.filter("web"), rig.filter("huge"), rig.claims) == (["large", "small"], [], {})
    await rig.wait(10)
    await rig.bind("web", "small")
    assert (rig.bound, rig.queue) == ({"web": "small"}, {})
    assert {"pre_filter", "add_pod"} <= called <= set(AUDITED_HOOKS)


async def test_an_index_that_fails_for_a_new_pod_spoils_nothing():
    def first_of(pod):
        return {"web": 1}[pod.name]

    class Indexed(Plugin):
        def filter(self, _pod, _node):
            self.cluster.pods.having(first_of, 1)

    rig = rig_with(Indexed)
    await rig.schedule("web")
    rig.add(pod("big", cpu=63, node="large"), pod("next", cpu=1))
    await rig.schedule("next")
    assert rig.bound["next"] == "small"


async def test_it_cannot_write_to_the_cluster():
    rig = rig_with(NoLarge)
    await rig.schedule("web")
    plugin = rig.engine.plugins[-1]
    with pytest.raises(ApiError, match="may only read"):
        await plugin.api.evict(rig.pod("web"))
    assert rig.bound == {"web": "large"}


def test_it_shares_no_state_with_the_plugins_that_enforce():
    world = testing.TestCluster(policy("decide", ["GPUShare", entry("GPUPacking")]))
    assert world.plugin("GPUShare")._fleet.chooser is None


class Loops(Plugin):
    def filter(self, _pod, _node):
        while True:
            pass


class Sleeps(Plugin):
    def score(self, _pod, _node):
        time.sleep(600)


class LoopsInItsTally(NoLarge):
    def __init__(self):
        self.cluster.tally(lambda _: iter(lambda: ("seat", 1), None))


class SaysNothing(Plugin):
    def pre_filter(self, _pod):
        return Reject(None)


class NeverHasData(NoLarge):
    async def refresh(self):
        await asyncio.Event().wait()


@pytest.mark.parametrize("plugin", [Loops, Sleeps, LoopsInItsTally, SaysNothing, NeverHasData])
def test_one_that_hangs_or_talks_nonsense_holds_up_no_pod(plugin, monkeypatch):
    monkeypatch.setattr(loop, "AUDITED_REFRESH_SECONDS", 0.01)
    config = policy("decide", [entry(plugin.name, timeoutSeconds=0.05)])
    world = testing.TestCluster(config, [plugin])
    world.add(*NODES)
    world.refresh()
    assert world.schedule(pod("a", cpu=1), pod("b", cpu=1)) == ["large", "large"]
    if plugin is not LoopsInItsTally:
        assert world.explain(pod("c", cpu=1))["notes"] == []


STUCK = """
import time
from pilotage.framework import Plugin, Reject

class NoData(Plugin):
    def refresh(self):
        time.sleep(600)

    def filter(self, pod, node):
        return Reject("no")

class Sleeps(Plugin):
    def filter(self, pod, node):
        time.sleep(600)
"""


def test_a_server_waits_for_neither_its_data_nor_its_answer(serve, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    enabled = [entry("NoData"), entry("Sleeps", timeoutSeconds=600)]
    server = serve("--demo", config=policy("decide", enabled, load=["stuck.py"]))
    for name in "ab":
        asked = {"Pod": pod(name), "NodeNames": ["cpu-c2"]}
        assert server.post("filter", asked)["NodeNames"] == ["cpu-c2"]
    assert server.metric("plugin_failures_total", plugin="Sleeps") == 1
    # Its first refresh has not even timed out.
    assert server.metric("plugin_failures_total", plugin="NoData") == 0
    assert server.metric("plugin_calls_total", plugin="NoData") == 1


def test_explain_says_what_it_would_do():
    world = testing.TestCluster(policy("decide", [entry("NoLarge")]), [NoLarge])
    world.add(*NODES)
    found = world.explain(pod("web", cpu=1))
    assert found["chosen"] == "large"
    assert found["notes"] == [
        "NoLarge is audited, and would refuse that node and send it to small: node(s) were large"
    ]


@pytest.mark.parametrize(
    ("points", "problem"),
    [
        ({"multiPoint": [entry("NodePorts")]}, "kube-scheduler's own plugin"),
        ({"multiPoint": [{"name": "LoadAware"}], "score": [entry("LoadAware")]}, "as a whole"),
        ({"filter": [{"name": "LoadAware"}], "score": [entry("LoadAware")]}, "as a whole"),
        ({"permit": [entry("Coscheduling")]}, "as a whole"),
    ],
)
def test_what_cannot_be_audited_is_an_error(points, problem):
    plugins = {point: {"enabled": each} for point, each in points.items()}
    with pytest.raises(BadInput, match=problem):
        parse_policy({"profiles": [{"plugins": plugins}]})


def test_check_notes_what_an_audit_leaves_out():
    enabled = [entry("Evictor"), entry("GPUShare"), entry("PoolQuota")]
    assert list(warnings_about(parse_policy(policy("decide", enabled, {"PoolQuota": {}})))) == [
        "Evictor is audited but has no filter or score, so it is off and reports nothing.",
        "GPUShare is audited, so these are neither called nor reported: "
        "assign, unreserve, pre_bind.",
    ]
