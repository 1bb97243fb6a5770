"""What plans and waiting gangs cost the pods that have nothing to do with them."""

import pytest

from pilotage.testing import node, pod
from tests.support.objects import GANG, affinity, gang
from tests.support.rig import Rig
from tests.support.work import calls, filter_runs

pytestmark = pytest.mark.anyio


def with_a_plan(members):
    rig = Rig(*(node(f"n{i}", cpu=1) for i in range(640)), *gang("job", members, cpu=1))
    rig.filter("job-0")
    assert len(rig.claims) == members
    return rig


@pytest.mark.parametrize("verb", ["filter", "prioritize"])
def test_a_large_plan_costs_a_pod_of_higher_priority_no_more_than_a_small_one(verb):
    work = []
    for members in (40, 600):
        rig = with_a_plan(members)
        rig.add(pod("urgent", cpu=1, priority=9))
        call, names = getattr(rig.engine, verb), list(rig.cluster.nodes)
        work.append(calls(lambda: call(rig.pod("urgent"), names)))  # noqa: B023
    assert work[1] < 1.5 * work[0]


async def test_it_still_takes_the_plan_s_room_if_there_is_no_other():
    rig = with_a_plan(640)
    rig.add(pod("urgent", cpu=1, priority=9))
    assert list(await rig.schedule("urgent")) == ["urgent"]
    assert rig.claims == {}


async def waiting_gangs(**spec):
    gangs = [gang(f"job{i}", 3, **spec) for i in range(50)]
    rig = Rig(node("a", gpu=1), node("b", gpu=1), pod("other", node="a"), *sum(gangs, []))  # noqa: RUF017
    for i in range(50):
        assert rig.filter(f"job{i}-0") == []
    await rig.wait(1)
    return rig, filter_runs(rig)


async def test_gangs_that_lack_resources_are_not_laid_out_again():
    rig, before = await waiting_gangs(gpu=1)
    rig.delete("other")
    await rig.wait(1)
    assert filter_runs(rig) == before
    rig.add(node("c", gpu=1))
    await rig.wait(1)
    assert len(rig.claims) == 3


async def test_other_gangs_are_laid_out_again_only_when_room_is_freed():
    apart = affinity("podAntiAffinity", {})
    apart["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0][
        "labelSelector"
    ] = {"matchExpressions": [{"key": GANG, "operator": "Exists"}]}
    rig, before = await waiting_gangs(affinity=apart)
    rig.change("other", ready=False)
    rig.add(pod("new"), pod("bound", node="b"))
    await rig.wait(1)
    assert filter_runs(rig) == before
    rig.add(node("c"))
    await rig.wait(1)
    assert len(rig.claims) == 3
