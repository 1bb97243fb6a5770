"""When /bind checks a reserved place again."""

import pytest

from pilotage.engine.errors import AttemptError
from pilotage.framework import Plugin, Reject
from pilotage.testing import node, pod
from tests.support.rig import Rig

pytestmark = pytest.mark.anyio


class Alone(Plugin):
    recheck = True

    def filter(self, pod, _node):
        if any(
            other.name != pod.name for each in self.cluster.nodes.values() for other in each.pods
        ):
            return Reject("it is not alone")
        return None


def reserved(**options):
    rig = Rig(node("a", cpu=1), node("b"), pod("p", cpu=1), **options)
    assert rig.filter("p", ["a"]) == ["a"]
    return rig


async def test_a_change_to_another_node_costs_no_check():
    rig = reserved()
    hook = rig.engine.profiles.of(rig.pod("p")).all_hooks["NodeResourcesFit", "filter_nodes"]
    rig.add(pod("elsewhere", node="b"))
    await rig.bind("p", "a")
    assert (hook.calls, rig.bound["p"]) == (1, "a")


@pytest.mark.parametrize("change", [pod("static", cpu=1, node="a"), node("a", cpu="500m")])
async def test_a_change_to_the_node_is_noticed(change):
    rig = reserved()
    rig.add(change)
    with pytest.raises(AttemptError, match="no longer fits on a: Insufficient cpu"):
        await rig.bind("p", "a")


async def test_a_rule_that_reads_more_than_the_node_notices_a_change_anywhere():
    rig = reserved(enabled=["Alone"], plugins=[Alone])
    rig.add(pod("elsewhere", node="b"))
    with pytest.raises(AttemptError, match="it is not alone"):
        await rig.bind("p", "a")
