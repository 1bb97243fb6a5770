"""A gang that cannot fit is found out with little work, and one that can is never passed over."""

import random

import pytest

from pilotage.engine.placement import members as placing
from pilotage.engine.placement.bounds import Bounds
from pilotage.framework import Plugin, Reject
from pilotage.testing import node, pod
from tests.support.objects import GANG, RACK, affinity, member
from tests.support.rig import Rig
from tests.support.work import filter_runs

APART = affinity("podAntiAffinity", {GANG: "job"})
TOGETHER = affinity("podAffinity", {GANG: "job"}, "rack")
PORT = [{"name": "main", "ports": [{"hostPort": 80}]}]
NOWHERE = {"nodeSelector": {"pool": "none"}}


def racks(count, size=4):
    """No two have the same room."""
    return [
        node(f"n{i}", cpu=f"{8000 + i}m", labels={"rack": f"r{i // size}"})
        for i in range(count * size)
    ]


def job(*specs, annotations=RACK, indexed=False, **shared):
    return [
        member(
            f"job-{i}",
            len(specs),
            labels={"index": str(i * indexed)},
            annotations=annotations,
            **shared | spec,
        )
        for i, spec in enumerate(specs)
    ]


HOPELESS = {
    "a launcher that no node selects": lambda **more: job(NOWHERE, *[{"cpu": 1}] * 8, **more),
    "a launcher too large for any node": lambda **more: job({"cpu": 9}, *[{"cpu": 1}] * 8, **more),
    "a launcher with affinity too": lambda **more: job(
        NOWHERE | {"affinity": TOGETHER}, *[{"cpu": 1}] * 8, **more
    ),
    "one member a host": lambda **more: job(*[{"affinity": APART}] * 5, **more),
    "the same, each with its own label": lambda **more: job(
        *[{"affinity": APART}] * 5, indexed=True, **more
    ),
    "a host port": lambda **more: job(*[{"containers": PORT}] * 5, **more),
    "a rack by affinity": lambda **more: job(
        *[{"affinity": APART | TOGETHER}] * 5, annotations=None, **more
    ),
}


def runs_to_refuse(nodes, members, ask=lambda rig: rig.filter("job-0")):
    rig = Rig(*nodes, *members)
    assert not ask(rig)
    return filter_runs(rig)


@pytest.mark.parametrize("name", HOPELESS)
def test_the_work_does_not_grow_with_the_racks(name):
    assert runs_to_refuse(racks(40), HOPELESS[name]()) == runs_to_refuse(racks(4), HOPELESS[name]())


@pytest.mark.parametrize("name", HOPELESS)
def test_nor_does_that_of_a_search_for_victims(name):
    def runs(count):
        low = [pod(f"low-{i}", cpu=8, node=f"n{i}") for i in range(count * 4)]
        members = HOPELESS[name](priority=10)
        return runs_to_refuse(
            [*racks(count), *low],
            members,
            lambda rig: rig.engine.what_if.preemption(rig.pod("job-0")),
        )

    assert runs(40) < 1.5 * runs(4)


def test_like_racks_are_tried_once():
    """The room adds up, and each member fits, but no two large ones share a node."""

    def runs(count):
        nodes = [
            node(f"n{i}", labels={"rack": f"r{i // 5}"}, taints=["down"] * (i % 5 == 0))
            for i in range(count * 5)
        ]
        return runs_to_refuse(nodes, job(*[{"cpu": 5}] * 3, *[{"cpu": 6}] * 2))

    assert runs(40) == runs(4)


def test_the_reason_is_that_of_the_rack_that_takes_the_most():
    larger = [node(f"large-{i}", cpu=64, labels={"rack": "large"}) for i in range(5)]
    rig = Rig(*racks(5, size=2), *larger, *job(*[{"affinity": APART, "cpu": 1}] * 6))
    assert rig.filter("job-0") == []
    assert "5 of 6 members fit in one rack" in rig.reasons.pop()


class TwoARack(Plugin):
    """A rule that no estimate knows of. The rack `last` is exempt."""

    def filter(self, pod, node):
        rack = node.labels["rack"]
        there = (
            len(each.pods) for each in self.cluster.nodes.values() if each.labels["rack"] == rack
        )
        return Reject("the rack is full") if rack != "last" and sum(there) >= 2 else None


def test_a_rack_that_only_looks_the_same_is_still_tried():
    nodes = [node(name, labels={"rack": name}) for name in ("a", "b", "last")]
    rig = Rig(*nodes, *job({}, {}, {}), enabled=["TwoARack"], plugins=[TwoARack])
    assert rig.filter("job-0") == ["last"]


@pytest.mark.parametrize(("roomy", "kept"), [("r", []), ("last", ["roomy"])])
def test_the_budget_counts_work_and_keeps_some_for_the_roomiest(monkeypatch, roomy, kept):
    monkeypatch.setattr(placing, "BUDGET_TRIES", 10)
    nodes = [*racks(60, size=1), node("roomy", cpu=64, labels={"rack": roomy})]
    rig = Rig(*nodes, *job(*[{"cpu": 1}] * 3), enabled=["TwoARack"], plugins=[TwoARack])
    assert rig.filter("job-0") == kept
    assert filter_runs(rig) < 45


@pytest.mark.parametrize("seed", range(60))
def test_passing_over_racks_changes_no_outcome(monkeypatch, seed):
    dice = random.Random(seed)
    nodes = [
        node(
            f"n{i}",
            cpu=dice.choice([4, 8]),
            labels={"rack": f"r{dice.randrange(6)}", "pool": dice.choice("ab")},
        )
        for i in range(18)
    ]
    rules = [{}, {}, {"affinity": APART}, {"containers": PORT}, {"nodeSelector": {"pool": "a"}}]
    roles = [{"cpu": dice.randint(1, 5), **dice.choice(rules)} for _ in range(2)]
    members = job(*dice.choices(roles, k=dice.randint(3, 6)), indexed=dice.random() < 0.5)

    def outcome():
        rig = Rig(*nodes, *members)
        return rig.filter("job-0"), rig.claims

    pruned = outcome()
    monkeypatch.setattr(Bounds, "most", lambda *_: 99)
    monkeypatch.setattr(Bounds, "likeness", lambda *_: None)
    assert pruned == outcome()
