"""On random clusters, the search is judged by plain arithmetic over GPUs and one quota."""

import itertools
import os
import random
from collections import Counter
from dataclasses import replace

import pytest

from pilotage.model import POD
from pilotage.testing import node, pod
from tests.support.objects import gang, gpu_quota
from tests.support.rig import Rig

GPU = "nvidia.com/gpu"


def random_case(seed):
    dice, objects = random.Random(seed), []
    sizes = {name: dice.choice([2, 4]) for name in "abcd"}
    for name, free in sizes.items():
        objects.append(node(name, gpu=free))
        while free and dice.random() < 0.9:
            free -= (gpus := dice.randint(1, min(free, 2)))
            each = {
                "namespace": dice.choice(["default", "other"]),
                "priority": dice.choice([0, 5, 9]),
            }
            objects.append(pod(f"{name}{free}", gpu=gpus, node=name, **each))
    count, gpus, quota = dice.randint(1, 3), dice.randint(1, 2), dice.randint(3, 9)
    asking = (
        gang("job", count, gpu=gpus, priority=9)
        if count > 1
        else [pod("job-0", gpu=gpus, priority=9)]
    )
    rig = Rig(*objects, *asking, enabled=["PoolQuota", "Evictor"], args=gpu_quota(quota))
    for each in list(rig.cluster.placed.values()):
        if dice.random() < 0.1:
            rig.cluster.put(POD, replace(each, terminating=True))
    return rig, sizes, quota, count, gpus


def fits(pods, nodes, sizes, quota, gpus):
    """Whether one pod of `gpus` on each of these nodes would fit beside the `pods`."""
    used = Counter({name: gpus * nodes.count(name) for name in nodes})
    for each in pods:
        used[each.node_name] += each.requests[GPU]
    held = sum(each.requests[GPU] for each in pods if each.namespace == "default")
    return held + gpus * len(nodes) <= quota and all(used[name] <= sizes[name] for name in nodes)


@pytest.mark.parametrize("first", range(0, int(os.environ.get("SEARCH_SEEDS", 200)), 100))
def test_victims_are_found_if_any_would_do_and_each_is_needed(first):
    outcomes = Counter()
    for seed in range(first, first + 100):
        rig, sizes, quota, count, gpus = random_case(seed)
        staying = [each for each in rig.cluster.placed.values() if not each.terminating]
        layouts = list(itertools.combinations_with_replacement(sizes, count))

        def fits_beside(pods, among=layouts, limits=(sizes, quota, gpus)):
            return any(fits(pods, nodes, *limits) for nodes in among)

        if fits_beside(list(rig.cluster.placed.values())):
            continue
        found = rig.parts.preemption.propose(rig.pod("job-0"), evicting=True)
        victims = found.victims if found else []
        possible = fits_beside([each for each in staying if each.priority == 9])
        assert bool(victims) == (possible and not fits_beside(staying)), seed
        if victims:
            places = [[each.node_name for each in found.placed]]
            left = [each for each in staying if each not in victims]
            assert all(each.priority < 9 for each in victims), seed
            assert fits_beside(left, places), seed
            assert not any(fits_beside([*left, each], places) for each in victims), seed
        outcomes[bool(victims)] += 1
    assert min(outcomes[True], outcomes[False]) > 5
