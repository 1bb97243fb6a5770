"""What /preempt answers."""

from unittest.mock import patch

import pytest

from pilotage.framework import ApiError
from pilotage.testing import node, pod
from tests.support.objects import GANG, budget, gang, priority_class, running
from tests.support.rig import Rig
from tests.support.serving import RULES

URGENT = pod("urgent", cpu=8, priority=100)
SLOT = {"resources": {"example.com/slot": 1}}
DB = {"labels": {"app": "db"}}
TOLERATION = "preemption-toleration.scheduling.x-k8s.io"


def test_an_unchanged_node_keeps_its_violations():
    rig = Rig(node("a"), pod("low", cpu=8, node="a"), URGENT)
    assert rig.preempt("urgent", violations=3, a=["low"]) == {"a": ["low"]}
    assert rig.answer["a"].violations == 3


@pytest.mark.parametrize(
    ("cheap", "dear"),
    [
        ([pod("x", cpu=8, priority=50)], [pod("y", cpu=8, **DB)]),
        ([pod("x", cpu=4), pod("z", cpu=4)], [pod("y", cpu=8, priority=1)]),
        ([pod("x", cpu=8)], [pod("y", cpu=4), pod("z", cpu=4)]),
        ([running(pod("x", cpu=8), "2026-06-01T00:00:00Z")], [running(pod("y", cpu=8))]),
    ],
    ids=["violations", "priority", "pods", "work"],
)
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_the_cheapest_node_is_chosen(cheap, dear, names):
    placed = dict(zip(names, (cheap, dear), strict=True))
    pods = [
        each | {"spec": each["spec"] | {"nodeName": name}}
        for name in names
        for each in placed[name]
    ]
    rig = Rig(node("a"), node("b"), budget("db", DB["labels"], 0), URGENT, *pods)
    answer = rig.preempt(
        "urgent", **{name: [each["metadata"]["name"] for each in placed[name]] for name in names}
    )
    assert list(answer) == [names[0]]


def test_victims_are_added_for_our_own_rules_and_no_more():
    objects = [
        pod("big", cpu=8, node="a"),
        pod("holder", node="a", **SLOT),
        pod("bystander", node="a"),
    ]
    urgent = pod("urgent", cpu=8, priority=100, **SLOT)
    rig = Rig(node("a", labels={"slots": "1"}), urgent, *objects, enabled=["Slots"], load=RULES)
    assert rig.preempt("urgent", a=["big"]) == {"a": ["big", "holder"]}
    rig.add(pod("holder", node="a", priority=100, **SLOT))
    assert rig.preempt("urgent", a=["big"]) == {}


def test_no_victim_has_equal_priority_and_never_means_never():
    shy = pod("shy", cpu=8, priority=200, preemptionPolicy="Never")
    rig = Rig(node("a"), pod("peer", cpu=8, node="a", priority=100), URGENT, shy)
    assert rig.preempt("urgent", a=["peer"]) == rig.preempt("shy", a=["peer"]) == {}


def test_a_lone_neighbour_is_taken_in_place_of_a_gang_member():
    members = gang("job", 2, cpu=2, node="a")
    rig = Rig(node("a"), *members, pod("lone", cpu=4, node="a"), pod("urgent", cpu=2, priority=100))
    assert rig.preempt("urgent", a=["job-0"]) == {"a": ["lone"]}


def test_the_guard_counts_all_victims_against_a_budget():
    pods = [pod(f"db-{i}", cpu=2, node="a", **DB) for i in range(2)] + [
        pod("web", cpu=2, node="a", priority=9)
    ]
    objects = (
        node("a", cpu=6),
        budget("db", DB["labels"], 1),
        *pods,
        pod("urgent", cpu=4, priority=100),
    )
    assert Rig(*objects).preempt("urgent", a=["db-0", "db-1"]) == {"a": ["db-0", "db-1"]}
    guarded = Rig(*objects, enabled=["PreemptionGuard"])
    assert guarded.preempt("urgent", a=["db-0", "db-1"]) == {"a": ["db-0", "web"]}


def test_two_preemptors_cannot_spend_one_disruption():
    pods = [pod(f"db-{name}", cpu=8, node=name, **DB) for name in "ab"]
    second = pod("second", cpu=8, priority=100)
    rig = Rig(
        node("a"),
        node("b"),
        budget("db", DB["labels"], 1),
        *pods,
        URGENT,
        second,
        enabled=["PreemptionGuard"],
    )
    assert rig.preempt("urgent", a=["db-a"]) == {"a": ["db-a"]}
    rig.delete("db-a")
    assert rig.preempt("second", b=["db-b"]) == {}


@pytest.mark.parametrize(
    ("minimum", "seconds", "spared"),
    [
        ("101", "-1", True),
        ("100", "-1", False),
        ("101", "60", False),
        ("101", "999999999", True),
        ("high", "0", True),
        ("101", "9" * 400, True),
        ("1_0", "0", True),
    ],
)
def test_preemption_toleration(minimum, seconds, spared):
    notes = {
        f"{TOLERATION}/minimum-preemptable-priority": minimum,
        f"{TOLERATION}/toleration-seconds": seconds,
    }
    low = running(pod("low", cpu=8, node="a", priorityClassName="tough"))
    rig = Rig(
        node("a"),
        priority_class("tough", 1, annotations=notes),
        low,
        URGENT,
        enabled=["PreemptionGuard"],
    )
    assert rig.preempt("urgent", a=["low"]) == ({} if spared else {"a": ["low"]})


def test_a_pod_has_one_plan_while_its_victims_terminate():
    low = pod("low", cpu=8, node="a")
    rig = Rig(node("a"), node("b"), low, pod("other", cpu=8, node="b"), URGENT)
    rig.preempt("urgent", a=["low"])
    low["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    rig.add(low)
    assert rig.preempt("urgent", b=["other"]) == {}
    assert rig.claims == {"urgent": ("nominated", "a")}


@pytest.mark.parametrize("sign", ["offered", "nominated"])
def test_nobody_else_dies_while_the_watch_has_yet_to_show_the_first_victim_go(sign):
    objects = node("a"), node("b"), pod("low", cpu=8, node="a"), pod("other", cpu=8, node="b")
    rig = Rig(*objects, URGENT)
    rig.preempt("urgent", a=["low"])
    if sign == "offered":
        rig.filter("urgent", ["a"])
    else:
        rig.add(URGENT | {"status": {"nominatedNodeName": "a"}})
    assert rig.preempt("urgent", b=["other"]) == {}
    assert rig.preempt("urgent", a=["low"], b=["other"]) == {"a": ["low"]}


def test_a_pod_that_is_not_bound_loses_its_claim_instead():
    rig = Rig(node("a"), pod("low", cpu=8), URGENT)
    rig.filter("low")
    assert rig.preempt("urgent", a=["low"]) == {}
    assert rig.claims == {"urgent": ("nominated", "a")}


def test_a_gangs_members_share_out_one_plan():
    lows = [pod(f"low-{name}", gpu=1, node=name, priority=i) for i, name in enumerate("abc")]
    rig = Rig(*(node(name, gpu=1) for name in "abc"), *lows, *gang("job", 2, gpu=1, priority=9))
    answers = [rig.preempt(f"job-{i % 2}", c=["low-c"]) for i in range(4)]
    assert answers[0] | answers[1] == {"a": ["low-a"], "b": ["low-b"]}
    assert answers[2:] == [{}, {}]


@pytest.mark.anyio
@pytest.mark.parametrize(("allowed", "left"), [(2, []), (1, ["db-0", "db-1"])])
async def test_the_evictor_takes_a_gangs_victims_all_or_none(allowed, left):
    holders = [pod(f"db-{i}", node="a", **SLOT, **DB) for i in range(2)]
    objects = node("a", labels={"slots": "2"}), budget("db", DB["labels"], allowed), *holders
    rig = Rig(
        *objects, *gang("job", 2, priority=9, **SLOT), enabled=["Slots", "Evictor"], load=RULES
    )
    rig.filter("job-0")
    await rig.wait(1)
    assert sorted(rig.bound) == left


def test_a_large_gang_breaks_few_gangs_and_weighs_each_victim_only_a_few_times():
    # The nodes of one gang are far apart, so that taking them in order would break all 40.
    lows = [gang(f"low{i % 40}", 4, gpu=1, node=f"n{i:03}")[i // 40] for i in range(160)]
    rig = Rig(*(node(f"n{i:03}", gpu=1) for i in range(160)), *lows)
    rig.add(*gang("job", 32, gpu=1, priority=9))
    with patch.object(rig.cluster, "budgets", wraps=rig.cluster.budgets) as weighed:
        victims = rig.engine.what_if.preemption(rig.pod("job-0")).victims
    assert (len(victims), len({each.labels[GANG] for each in victims})) == (32, 8)
    assert weighed.call_count < 10 * len(lows)


def test_a_gang_spends_a_budget_and_then_looks_elsewhere():
    dbs = [pod(f"db-{name}", gpu=1, node=name, **DB) for name in "abc"]
    web = pod("web", gpu=1, node="d", priority=5)
    rig = Rig(*(node(name, gpu=1) for name in "abcd"), budget("db", DB["labels"], 1), *dbs, web)
    rig.add(*gang("job", 2, gpu=1, priority=9))
    proposal = rig.engine.what_if.preemption(rig.pod("job-0"))
    assert sorted(each.name for each in proposal.victims) == ["db-a", "web"]
    assert (proposal.cost.violations, proposal.cost.top_priority, proposal.cost.pods) == (0, 5, 2)


@pytest.mark.anyio
@pytest.mark.parametrize("obstacle", ["two budgets", "admission"])
async def test_the_evictor_passes_over_victims_that_cannot_be_evicted(obstacle):
    dbs = [running(pod(f"db-{i}", node="a", **SLOT, **DB)) for i in range(15)]
    objects = node("a", labels={"slots": "16"}), *dbs, pod("web", node="a", priority=5, **SLOT)
    rig = Rig(*objects, pod("urgent", priority=9, **SLOT), enabled=["Slots", "Evictor"], load=RULES)
    if obstacle == "two budgets":
        rig.add(budget("one", DB["labels"], 1), budget("two", DB["labels"], 1))
    evict, refused = rig.api.evict, []

    async def all_but_dbs(victim, *, dry_run):
        if victim.name != "web":
            refused.append(victim.name)
            raise ApiError(403, "denied")
        await evict(victim, dry_run=dry_run)

    rig.api.evict = all_but_dbs
    rig.filter("urgent")
    for _ in range(16):
        await rig.wait(6)
    assert "web" not in rig.bound
    assert len(refused) == (0 if obstacle == "two budgets" else 15)
