"""Seeded runs in which pods come and go around plans of moves, and what must hold throughout."""

import itertools
import os
import random
from collections import Counter

import pytest
from structlog.testing import capture_logs

from pilotage.model import NODE
from pilotage.testing import node, pod
from tests.support.objects import GATED, budget, created, gang, made_by
from tests.support.rig import Rig
from tests.unit.test_defragment import GPU, fixed, served

pytestmark = pytest.mark.anyio

SEEDS = range(int(os.environ.get("MACHINE_SEEDS", "5")))
ENDS = {"restartPolicy": "Never", "activeDeadlineSeconds": 10**5}
ARGS = {
    "Defragmenter": {"afterSeconds": 0, "minRuntimeSeconds": 0, "coolDownSeconds": 100},
    "Backfill": {"reserveAfterSeconds": 10},
}


class World(Rig):
    """It plays kube-scheduler, and controllers that take their time. `due` has what is to come."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.due, self.moved, self.planned = [], [], {}
        enabled = ["Defragmenter", *self.random.choice([[], ["Backfill"]])]
        mode = self.random.choice(["advise", "decide"])
        super().__init__(mode=mode, enabled=enabled, args={each: ARGS[each] for each in enabled})
        for name in "abcde":
            self.add(node(name, gpu=8))
            for size in self.random.choice([(1, 2), (3, 2), (1, 1, 4), (3, 3), (5,), (2, 2, 1)]):
                self.add(self.small(name, size))

    def _start(self):
        super()._start()
        self.api.evict = self.evict
        self.engine.on_moved(self.replace)

    def name(self, kind):
        return f"{kind}-{next(self.numbers)}"

    def small(self, on, size):
        if self.random.random() < 0.1:
            return fixed(self.name("bare"), on, size)
        of = f"size{size}-{self.random.randrange(3)}"
        return served(self.name(of), on, size, of=of, labels={"app": of})

    def later(self, act, *args):
        self.due.append((self.now + self.random.choice([0, 0, 10, 25]), act, args))

    async def evict(self, victim, *, dry_run=False):
        assert not self.pod(victim.name).terminating
        if not dry_run:
            self.change(victim.name, terminating=True)
            self.later(self.delete, victim.name)

    def replace(self, old, node_name):
        self.moved.append(old.uid)
        name, gates = self.name(old.owner.name), self.random.choice([{}, GATED])
        new = pod(name, gpu=old.requests[GPU], labels=dict(old.labels), **gates)
        self.planned[name] = node_name
        self.later(self.add, *created(self.now, *made_by("ReplicaSet", old.owner.name, new)))

    def some(self, kind):
        names = sorted(e.name for e in self.cluster.pods.values() if e.name.startswith(kind))
        return self.random.sample(names, min(len(names), 1))

    def stir(self):
        """Nothing here is a reason for a replacement to miss its place."""
        roll, gates = self.random.random(), self.random.choice([{}, GATED])
        if roll < 0.15 and not self.some("big"):
            members = gang(self.name("big"), 2, gpu=self.random.choice([6, 7]), **gates)
            lone = [pod(self.name("big"), gpu=self.random.choice([7, 8]), **gates)]
            self.add(*created(self.now, *self.random.choice([members, lone])))
        elif roll < 0.22:
            for name in [e.name for e in self.cluster.pods.values() if e.name.startswith("big")]:
                self.delete(name)
        elif roll < 0.35:
            size, age = self.random.randint(1, 4), self.random.choice([0, 1000])
            self.add(*created(self.now - age, pod(self.name("other"), gpu=size, **ENDS)))
        elif roll < 0.5:
            for name in self.some("other"):
                self.delete(name)

    def upset(self):
        roll, name = self.random.random(), self.random.choice("abcde")
        if roll < 0.04:
            self.restart()
        elif roll < 0.07:
            self.engine.stand_down("the Lease was lost")
        elif roll < 0.15:
            self.add(node(name, gpu=8, unschedulable=self.random.random() < 0.4))
        elif roll < 0.18 and name in self.cluster.nodes:
            self.cluster.delete(NODE, name)
        elif roll < 0.24:
            for each in self.some("size"):
                self.delete(each)
        elif roll < 0.28 and self.due:
            self.due = [each for each in self.due if each[1] != self.add]
        elif roll < 0.33:
            of = f"size{self.random.randint(1, 3)}-{self.random.randrange(3)}"
            self.add(budget(of, {"app": of}, self.random.randrange(2)))

    async def tick(self, seconds=5):
        self.now += seconds
        due, self.due = self.due, [each for each in self.due if each[0] > self.now]
        for _, act, args in (each for each in due if each[0] <= self.now):
            act(*args)
        for _ in range(2):
            await self.wait(0)
            await self.engine.finish(10)
        names = [e.name for e in self.cluster.pods.values() if e.pending and not e.spec.gates]
        await self.schedule(*self.random.sample(names, len(names)))
        used = Counter()
        for name, node_name in self.bound.items():
            used[node_name] += self.pod(name).requests[GPU]
        assert max(used.values(), default=0) <= 8


@pytest.mark.parametrize("rough", [False, True], ids=["calm", "rough"])
@pytest.mark.parametrize("seed", SEEDS)
async def test_every_move_has_its_place_and_nothing_is_held_for_ever(seed, rough):
    world, landed = World(seed), {}
    with capture_logs() as logs:
        for _ in range(80):
            world.stir()
            if rough:
                world.upset()
            await world.tick()
            landed |= world.bound
        for name in [e.name for e in world.cluster.pods.values() if e.name[:3] in ("big", "oth")]:
            world.delete(name)
        for seconds in [5] * 10 + [200] * 2:
            await world.tick(seconds)
            landed |= world.bound
    assert [each for each in logs if each["log_level"] == "error"] == []
    assert len(set(world.moved)) == len(world.moved)
    assert world.engine.status.moves() == []
    assert {state for state, _ in world.claims.values()} <= {"held"}
    if not rough:
        assert {name: landed.get(name) for name in world.planned} == world.planned
        ends = {each["why"] for each in logs if each["event"] == "plan of moves ended"}
        assert all("deleted" in each or each == "room has come free" for each in ends), ends
