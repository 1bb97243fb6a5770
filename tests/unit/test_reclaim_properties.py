"""Random trees, priorities and arrivals, with victims that come back. `RECLAIM_SEEDS` runs more."""

import itertools
import os
import random
from collections import Counter
from dataclasses import replace

import pytest

from pilotage.framework.policy import parse_policy
from pilotage.model import NODE, POD
from pilotage.simulator.simulation import Simulation
from pilotage.testing import node, pod
from tests.support.objects import GATED
from tests.support.serving import policy
from tests.support.teams import GPU, team

NODES, SIZE = 4, 4


def random_tree(dice, amount, parent=None, depth=0):
    """Children's guarantees add up to no more than their parent's."""
    cuts = sorted(dice.randint(0, amount) for _ in range(dice.randint(2, 3)))
    for number, (low, high) in enumerate(itertools.pairwise([0, *cuts])):
        name, guarantee = f"{parent or 'q'}{number}", high - low
        limit = dice.choice([None, None, guarantee + dice.randint(0, 6)])
        queue = team(name, guarantee, limit, parent=parent, weight=dice.randint(1, 3))
        if depth < 2 and dice.random() < 0.35:
            yield queue | {"namespaces": []}
            yield from random_tree(dice, guarantee, name, depth + 1)
        else:
            yield queue


class World:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.queues = {each["name"]: each for each in self.random_queues()}
        self.sizes = dice.choice([[1], [1], [1, 2, 4], [1, 3]])
        args = {
            "queues": list(self.queues.values()),
            "reclaim": dice.choice(["Guarantee", "FairShare"]),
        }
        enabled = ["FairShare", *dice.choice([[], ["Backfill"]])]
        config = parse_policy(policy("decide", enabled, {"FairShare": args}))
        self.simulation = simulation = Simulation(config, seed, start=1.8e9)
        for i in range(NODES):
            made = node(f"n{i}", gpu=SIZE, cpu=8, labels={"new": str(i % 2)})
            simulation.cluster.put(NODE, NODE.parse(made))
        self.victims, self.names, self.evictions = [], itertools.count(), 0
        simulation.on_victim = self.victims.append
        simulation.engine.on_evicted(self.check_eviction)

    def random_queues(self):
        return random_tree(self.dice, NODES * SIZE)

    def random_requests(self):
        return {"gpu": self.dice.choice(self.sizes)}

    def amounts(self, bound):
        """By queue. A queue's name starts with its parent's."""
        found = Counter()
        for each in self.simulation.cluster.pods.values():
            for name in self.queues if bool(each.node_name) == bound else ():
                found[name] += each.requests[GPU] * each.namespace.startswith(name)
        return found

    def check_eviction(self, victim):
        self.evictions += 1
        held = self.amounts(bound=True)[victim.namespace] + victim.requests[GPU]
        assert held > self.queues[victim.namespace]["guarantee"][GPU], "it was within its guarantee"

    def submit(self, template):
        name = f"p{next(self.names)}"
        key, now = f"{template.namespace}/{name}", self.simulation.now
        fresh = {"node_name": "", "phase": "Pending", "scheduled": None, "started": None}
        self.simulation.submit(replace(template, name=name, key=key, uid=key, created=now, **fresh))

    def arrive(self):
        dice = self.dice
        leaf = dice.choice([name for each in self.queues.values() for name in each["namespaces"]])
        spec = {"priority": dice.choice([0, 0, 5]), "restartPolicy": "Never"}
        made = pod(
            "p", namespace=leaf, **self.random_requests(), **spec, **dice.choice([{}, GATED])
        )
        for _ in range(dice.randint(1, 6)):
            self.submit(POD.parse(made))

    async def come_to_rest(self):
        for _ in range(60):
            await self.simulation.run_until(self.simulation.now + 20)
            if not self.victims:
                return
            while self.victims:
                self.submit(self.victims.pop())
        pytest.fail("evictions do not come to an end")

    def check_rest(self):
        held, waiting = self.amounts(bound=True), self.amounts(bound=False)
        for name, queue in self.queues.items():
            assert held[name] <= queue.get("limit", {}).get(GPU, NODES * SIZE)
            # With pods of one GPU, and guarantees that fit the cluster, each can be met.
            if self.sizes == [1] and queue["namespaces"] and not self.is_capped(name, held):
                assert held[name] >= min(queue["guarantee"][GPU], held[name] + waiting[name]), name

    def is_capped(self, name, held):
        """Only a limit of its own. A parent's limit must not keep it from its guarantee."""
        return held[name] >= self.queues[name].get("limit", {}).get(GPU, NODES * SIZE)


class MixedWorld(World):
    """Queues guarantee GPUs, processors or both, and half of the nodes are in a second pool too."""

    def random_queues(self):
        dice = self.dice
        for queue in super().random_queues():
            amounts = queue["guarantee"] | {"cpu": dice.randint(0, 12)}
            named = dice.choice([[GPU], ["cpu"], [GPU, "cpu"]])
            yield queue | {"guarantee": {each: amounts[each] for each in named}}
            if queue["namespaces"] and dice.random() < 0.5:
                second = team(
                    f"also-{queue['name']}", dice.randint(0, 4), nodeSelector={"new": "1"}
                )
                yield second | {"namespaces": queue["namespaces"]}

    def random_requests(self):
        return {"gpu": self.dice.choice([0, 1, 1, 2]), "cpu": self.dice.randint(1, 4)}

    def check_eviction(self, _victim):
        self.evictions += 1


SEEDS = range(int(os.environ.get("RECLAIM_SEEDS", "25")))
# With these, a reclaimed pod of high priority has pods to preempt when it comes back.
PREEMPTING_BACK = (41, 52, 55, 248)


@pytest.mark.anyio
@pytest.mark.parametrize("seed", sorted({*SEEDS[::3], *PREEMPTING_BACK}))
async def test_evictions_end_with_several_resources_and_pools(seed):
    world = MixedWorld(seed)
    for _ in range(15):
        world.arrive()
        await world.come_to_rest()
    await world.simulation.run_until(world.simulation.now + 600)
    await world.come_to_rest()
    assert world.evictions < len(world.simulation.cluster.pods)


@pytest.mark.anyio
@pytest.mark.parametrize("seed", SEEDS)
async def test_evictions_end_and_guarantees_hold(seed):
    world = World(seed)
    for _ in range(20):
        world.arrive()
        running = [each for each in world.simulation.cluster.pods.values() if each.node_name]
        for each in world.dice.sample(running, min(len(running), world.dice.randint(0, 2))):
            world.simulation.remove(each)
        await world.come_to_rest()
        world.check_rest()
