"""What a replay counts as a change, on the cluster as it was at each call."""

import json

import pytest

from pilotage.engine.errors import AttemptError
from pilotage.framework import Plugin, Reject, filter_plugin, score_plugin
from pilotage.model import CONFIG_MAP, POD
from pilotage.offline.loader import Loader
from pilotage.testing import node, pod
from tests.support.devices import ask, device_class, gpu_node, template, using
from tests.support.objects import ENDS, GATED, budget, created, gang, gpu_quota, manifest, running
from tests.support.recording import RecordedRig

pytestmark = pytest.mark.anyio
GPUS = [node("a", gpu=2), node("b", gpu=2)]


@filter_plugin
def not_a(_pod, node):
    return Reject("it is a") if node.name == "a" else None


@score_plugin
def likes_b(_pod, node):
    return int(node.name == "b")


NOT_A = {"enabled": ["NotA"], "plugins": [not_a]}
LIKES_B = {"enabled": [{"name": "LikesB", "weight": 100}], "plugins": [likes_b]}


@pytest.fixture
def recorded(tmp_path):
    return lambda *objects, **more: RecordedRig(tmp_path, *objects, **more)


async def test_a_decision_changes_only_if_its_node_is_refused_or_beaten(recorded):
    rig = recorded(
        node("a", cpu=16),
        node("b"),
        pod("p", cpu=4),
        pod("q", nodeSelector={"kubernetes.io/hostname": "b"}),
    )
    assert await rig.schedule("p", "q") == {"p": "a", "q": "b"}
    assert await rig.changes("decide", **NOT_A) == {"p": ("a", "b", "NotA")}
    assert await rig.changes("decide", **LIKES_B) == {"p": ("a", "b", "LikesB")}
    assert await rig.changes("advise") == {}


async def test_a_rule_that_is_dropped_is_named_and_so_is_one_that_shadow_mode_stops(recorded):
    rig = recorded(node("a", cpu=16), node("b"), pod("p", cpu=4), **NOT_A)
    await rig.schedule("p")
    assert await rig.changes("decide") == {"p": ("b", "a", "NotA")}
    assert await rig.changes("shadow", **NOT_A) == {"p": ("b", "a, b", "NotA")}


async def test_a_pod_that_is_ahead_of_the_watch_keeps_the_gpus_of_its_claims(recorded):
    objects = device_class(), template("x2", ask(2)), *gpu_node("a", 4)
    rig = recorded(*objects, enabled=["PoolQuota"], args=gpu_quota(1))
    sent = pod("p", **using("x2"))
    rig.journal.sent(POD.parse(sent), sent)
    kept, _ = rig.engine.filter(POD.parse(sent), ["a"])
    assert not len(kept)
    assert await rig.changes("decide") == {"p": ("no node", "a", "PoolQuota")}


async def test_a_tie_is_no_change(recorded):
    names = [f"p{i}" for i in range(20)]
    rig = recorded(*(node(f"n{i}") for i in range(30)), *(pod(name, cpu=1) for name in names))
    rig.parts.evaluator.random.seed(99)
    await rig.schedule(*names)
    assert await rig.changes("decide", ["PoolQuota"]) == {}


async def test_a_new_favourite_among_tied_nodes_is_a_change_unless_the_pod_went_there(recorded):
    rig = recorded(node("a"), node("b"), pod("p"), pod("q"), mode="advise")
    for name in "pq":
        rig.filter(name)
        rig.prioritize(name)
    await rig.bind("p", "a")
    await rig.bind("q", "b")
    assert await rig.changes("advise", **LIKES_B) == {"p": ("a, b", "b", "LikesB")}


async def test_a_cap_counts_what_was_then_reserved_and_not_what_came_later(recorded):
    pods = [pod(name, gpu=1) for name in "pqrs"]
    rig = recorded(*GPUS, *pods, enabled=["PoolQuota"], args=gpu_quota(3))
    for name in "pqr":
        assert rig.filter(name)
    rig.delete("p")
    rig.delete("q")
    assert rig.filter("s")
    assert list(await rig.changes("decide", ["PoolQuota"], gpu_quota(2))) == ["r"]
    # The room of q and r stays taken, although this policy would not have given it to them.
    assert list(await rig.changes("decide", ["PoolQuota"], gpu_quota(1))) == ["q", "r", "s"]


async def test_a_new_cap_refuses_the_bind_that_would_exceed_it(recorded):
    rig = recorded(*GPUS, pod("p", gpu=1), pod("q", gpu=1), mode="advise")
    await rig.schedule("p", "q")
    (change,) = (await rig.replay("advise", ["PoolQuota"], gpu_quota(1)))["changed"]
    assert (change["pod"], change["verb"], change["plugin"]) == ("default/q", "bind", "PoolQuota")


async def test_a_restarted_server_holds_nothing_of_the_last_one(recorded):
    rig = recorded(node("a", cpu=1), pod("p", cpu=1))
    assert rig.filter("p")
    rig.folder.close()
    rig = recorded(node("a", cpu=1), pod("q", cpu=1))
    assert rig.filter("q")
    assert list(await rig.changes("decide", **NOT_A)) == ["p", "q"]


async def test_a_gang_that_would_not_fit_changes_as_a_whole(recorded):
    rig = recorded(*GPUS, *gang("job", 2, gpu=2))
    await rig.schedule("job-0", "job-1")
    changes = await rig.changes("decide", **NOT_A)
    assert {name: each[1] for name, each in changes.items()} == {
        "job-0": "no node",
        "job-1": "no node",
    }


async def test_only_the_members_of_a_gang_that_would_move_change(recorded):
    rig = recorded(
        node("a", gpu=2, cpu=64),
        node("b", gpu=2, cpu=32),
        node("c", gpu=2),
        *gang("job", 2, gpu=2, cpu=4),
    )
    bound = await rig.schedule("job-0", "job-1")
    (on_a,) = (name for name in bound if bound[name] == "a")
    assert await rig.changes("decide", **NOT_A) == {on_a: ("a", "c", "NotA")}


async def test_a_gang_that_was_refused_would_start(recorded):
    rig = recorded(*GPUS, *gang("job", 2, gpu=2), **NOT_A)
    assert await rig.schedule("job-0", "job-1") == {}
    assert list(await rig.changes("decide")) == ["job-0", "job-1"]


async def test_a_gang_that_was_cooling_down_keeps_its_answer(recorded):
    rig = recorded(*GPUS, *gang("job", 2, gpu=2, timeout="5s"))
    bind = await rig.start_bind("job-0", rig.filter("job-0")[0])
    await rig.wait(6)
    with pytest.raises(AttemptError):
        await bind
    assert not rig.filter("job-1")
    found = await rig.replay()
    assert found["changed"] == []
    assert "1 call came while a gang was cooling down" in found["notes"][0]


async def test_a_guard_changes_a_preemption(recorded):
    low = running(pod("low", cpu=8, node="a", labels={"app": "db"}))
    rig = recorded(node("a"), low, budget("db", {"app": "db"}, 0), pod("high", cpu=8, priority=9))
    assert rig.preempt("high", 1, a=["low"]) == {"a": ["low"]}
    assert await rig.changes("decide", ["PreemptionGuard"]) == {
        "high": ("evict default/low on a", "evict nobody", "PreemptionGuard")
    }


async def test_reserved_room_stays_reserved_and_is_lent_as_it_was(recorded):
    backfill = {"enabled": ["Backfill"], "args": {"Backfill": {"reserveAfterSeconds": 1}}}
    ends = pod("ends", cpu=4, node="a", activeDeadlineSeconds=600, **ENDS)
    rig = recorded(node("a"), running(ends, "2027-01-15T08:00:00Z"), **backfill)
    rig.add(*created(rig.now - 60, pod("large", cpu=8)))
    await rig.wait(2)
    rig.add(*created(rig.now, pod("long", cpu=1), pod("short", cpu=1, activeDeadlineSeconds=5)))
    assert rig.claims == {"large": ("held", "a")}
    assert await rig.schedule("long", "short") == {"ends": "a", "short": "a"}
    assert await rig.changes("decide", **backfill) == {}
    assert "are as recorded" in (await rig.replay())["notes"][0]


async def test_a_queued_pod_is_judged_where_its_node_was_chosen(recorded):
    def limited(gpus):
        queue = {"name": "team", "namespaces": ["default"], "limit": {"nvidia.com/gpu": gpus}}
        return {"FairShare": {"queues": [queue]}}

    nodes = node("a", gpu=4, cpu=64), node("b", gpu=4)
    rig = recorded(*nodes, enabled=["FairShare"], args=limited(2))
    for name in "pq":
        rig.add(pod(name, gpu=1, cpu=2, **GATED))
        await rig.wait(1)
        await rig.schedule(name)
    assert await rig.changes("decide", ["FairShare"], limited(1)) == {
        "q": ("a", "no node", "FairShare")
    }
    enabled = ["FairShare", *LIKES_B["enabled"]]
    assert await rig.changes("decide", enabled, limited(2), [likes_b]) == dict.fromkeys(
        "pq", ("a", "b", "LikesB")
    )


async def test_a_rule_reads_the_time_of_the_call(recorded):
    class Curfew(Plugin):
        def pre_filter(self, _pod):
            return Reject("too late") if self.now() > 1.8e9 + 50 else None

    rig = recorded(node("a"), pod("early"), pod("late"))
    await rig.schedule("early")
    await rig.wait(100)
    await rig.schedule("late")
    assert list(await rig.changes("decide", ["Curfew"], plugins=[Curfew])) == ["late"]


async def test_a_plugin_that_would_fail_is_a_change(recorded):
    broken = filter_plugin(lambda _pod, _node: 1 / 0)
    broken.name = "Broken"
    rig = recorded(node("a"), pod("p"))
    await rig.schedule("p")
    assert await rig.changes("decide", ["Broken"], plugins=[broken]) == {
        "p": ("a", "an error", "Broken")
    }


class Closed(Plugin):
    closed = ()

    async def refresh(self):
        pass

    def filter(self, _pod, node):
        return Reject("closed") if node.name in self.closed else None


class ClosedOnRecord(Closed):
    def data_to_record(self):
        return self.closed

    def use_recorded_data(self, data):
        self.closed = data


@pytest.mark.parametrize(("plugin", "lacking"), [(Closed, True), (ClosedOnRecord, False)])
async def test_outside_data_is_replayed_or_said_to_be_lacking(recorded, plugin, lacking):
    rig = recorded(node("a"), pod("p"), pod("q"), enabled=[plugin.name], plugins=[plugin])
    (running_plugin,) = (each for each in rig.engine.plugins if isinstance(each, Closed))
    assert rig.filter("p")
    running_plugin.closed = ["a"]
    running_plugin.changed()
    assert not rig.filter("q")
    found = await rig.replay()
    assert len(found["changed"]) == lacking
    for note in ("lacks the outside data of Closed", "This policy made the recording"):
        assert any(note in each for each in found["notes"]) == lacking


async def test_what_a_plugin_has_learnt_is_no_change_of_policy(recorded):
    class Habit(Plugin):
        learns, favourite = True, "b"

        def score(self, _pod, node):
            return int(node.name == self.favourite)

    rig = recorded(node("a"), node("b"), pod("p"), enabled=["Habit"], plugins=[Habit])
    next(each for each in rig.engine.plugins if each.name == "Habit").favourite = "a"
    assert await rig.schedule("p") == {"p": "a"}
    assert "1 choice came out otherwise" in (await rig.replay())["notes"][0]
    for plugin in (not_a, likes_b):
        changes = await rig.changes("decide", ["Habit", plugin.name], plugins=[Habit, plugin])
        assert changes == {"p": ("a", "b", plugin.name)}


async def test_a_kind_that_was_not_recorded_is_named_and_can_come_from_a_snapshot(recorded):
    class Switch(Plugin):
        kinds = (CONFIG_MAP.only(name="off"),)

        def pre_filter(self, _pod):
            return Reject("off") if self.cluster.objects(self.kinds[0]) else None

    async def fill(cluster, kinds):
        Loader(cluster, kinds).add(manifest("v1", "ConfigMap", "off"), "test")

    rig = recorded(node("a"), pod("p"))
    await rig.schedule("p")
    found = await rig.replay("decide", ["Switch"], plugins=[Switch])
    assert found["changed"] == []
    assert "lacks configmaps with name off, which Switch would read" in found["notes"][0]
    assert list(await rig.changes("decide", ["Switch"], plugins=[Switch], fill=fill)) == ["p"]


async def test_what_cannot_be_written_ends_the_recording_and_fails_no_call(recorded):
    class Odd(Plugin):
        def data_to_record(self):
            return object()

    rig = recorded(node("a"), pod("p"), enabled=["Odd"], plugins=[Odd])
    assert await rig.schedule("p") == {"p": "a"}
    assert "stopped early, as something could not be written" in (await rig.replay())["notes"][0]


async def test_a_journal_replays_up_to_any_cut_or_damage(recorded, tmp_path):
    rig = recorded(node("a"), pod("p"), pod("q"))
    await rig.schedule("p")
    await rig.schedule("q")
    assert (await rig.replay())["complete"]
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    ends = [whole.index(b"\n", whole.index(b'"pod":"default/%s"' % each)) for each in (b"p", b"q")]
    for size in range(whole.index(b"\n") + 1, len(whole) - 1, 97):
        for rest in (b"", b"\0\xff\n" + whole[size:]):
            path.write_bytes(whole[:size] + rest)
            found = await rig.replay("decide", **NOT_A)
            assert not found["complete"]
            assert "as far as it goes" in found["notes"][-1]
            assert len(found["changed"]) == sum(size >= end for end in ends)
    path.write_bytes(whole[:50])
    with pytest.raises(ValueError, match="cut off or damaged before its first line ended"):
        await rig.replay()
    path.write_text(json.dumps({"type": "start", "version": "pilotage/v9"}))
    with pytest.raises(ValueError, match="'pilotage/v9' needs a later release"):
        await rig.replay()
