"""After any changes, the cache says of devices what one that was filled afresh would."""

import random

import pytest

from pilotage.model import POD
from pilotage.testing import node, pod
from tests.support.devices import (
    GPU,
    OF_GPU,
    allocated,
    ask,
    claim,
    device_class,
    gpus,
    naming,
    resource_slice,
    template,
    using,
)
from tests.support.objects import gpu_quota
from tests.support.rig import Rig

NODES, CLAIMS = "abc", ["c0", "c1", "c2"]
POLICY = {"mode": "advise", "enabled": ["PoolQuota"], "args": gpu_quota(7)}


def random_object(dice):
    on, name = dice.choice(NODES), dice.choice(CLAIMS)
    asked = dice.choice([ask(1), ask(2), ask("All"), [ask(3), ask(1)], ask(1, f"{OF_GPU}.big")])
    wants = dice.choice([using("t"), naming(name), naming(name, "c0"), {"gpu": 1}])
    listed = gpus(dice.randint(0, 3), big=False) + gpus(
        1, 3, big=True, type=dice.choice(["gpu", "mig"])
    )
    return dice.choice(
        [
            node(on, gpu=dice.choice([None, None, 2])),
            resource_slice(
                on, listed, name=f"{on}-{dice.randrange(2)}", generation=dice.randrange(2)
            ),
            device_class(**dice.choice([{}, {"extendedResourceName": GPU}])),
            template("t", asked),
            claim(name, asked),
            # Its user never runs, or the cache would remember that it has left.
            allocated(name, on, dice.sample(range(4), 2), ["someone"]),
            pod(f"run-{dice.randrange(4)}", node=on, **wants),
            pod(f"new-{dice.randrange(4)}", **wants),
        ]
    )


def state(rig):
    cluster, what_if = rig.cluster, rig.engine.what_if
    nodes, verdicts = cluster.all_nodes(), {}
    for each in cluster.pods.values():
        with what_if.trial(each):
            fits = what_if.filter(each.unbound(), nodes).fits
            verdicts[each.key] = sorted(info.name for info in nodes.where(fits))
    offered = {info.name: int(n) for info, n in zip(nodes, nodes.allocatable(GPU), strict=True)}
    asked = sum(each.requests.get(GPU, 0) for each in cluster.pods.values())
    return verdicts, offered, asked, gauges(rig)


def gauges(rig):
    return next(each for each in rig.engine.plugins if each.name == "PoolQuota").gauges()


@pytest.mark.parametrize("seed", range(8))
def test_changes_come_to_the_same_as_a_fresh_start(seed):
    dice = random.Random(seed)
    objects = {}
    for each in (device_class(), template("t", ask(1)), *map(node, NODES)):
        objects[each["kind"], each["metadata"]["name"]] = each
    rig = Rig(*objects.values(), **POLICY)
    kinds = {kind.name: kind for kind in rig.engine.kinds} | {"Pod": POD}
    for step in range(120):
        made = random_object(dice)
        key, kind = (made["kind"], made["metadata"]["name"]), kinds[made["kind"]]
        if dice.random() < 0.15 and made["kind"] != "Node":
            objects.pop(key, None)
            rig.cluster.delete(kind, kind.key_of(made))
        else:
            objects[key] = made
            rig.add(made)
        found = state(rig)
        if step % 10 == 9:
            assert found == state(Rig(*objects.values(), **POLICY)), step
