"""Whatever arrives, leaves, times out or fails, no node is overfilled and nothing leaks."""

import asyncio
import contextlib
import gc
import os
import random
from collections import Counter
from contextvars import Context
from types import FunctionType, ModuleType

import pytest

from pilotage.engine.binding import BINDS_AT_ONCE
from pilotage.engine.errors import AttemptError
from pilotage.engine.history import History
from pilotage.engine.runtime.hooks import Hook
from pilotage.framework import ApiError
from pilotage.framework.policy import Policy
from pilotage.framework.profile import Profile
from pilotage.model.pod_spec import PodSpec
from pilotage.testing import node, pod
from tests.support.objects import RACK, gang, gpu_quota
from tests.support.rig import FlakyApi, Rig

GPUS = {"a": 4, "b": 4, "c": 2, "d": 2}
QUOTA = 9
TEARING_DOWN = {"Evictor": {"brokenGangSeconds": 5}}


def pods_known_to(parts):
    """Every string that can be reached from the engine's parts, and so every UID of a pod.

    The history is left out, which names pods on purpose, and so is the fake API server.
    """
    skipped = type, ModuleType, FunctionType, History, FlakyApi, Rig, Policy, Profile, Hook, PodSpec
    skipped += asyncio.AbstractEventLoop, Context, Machine
    seen, found, left = set(), set(), [parts]
    while left:
        each = left.pop()
        if isinstance(each, str):
            found.add(each)
        elif id(each) not in seen and not isinstance(each, skipped):
            seen.add(id(each))
            # The collector does not list a dict's keys if all of them are strings.
            left += gc.get_referents(each) + (list(each) if isinstance(each, dict) else [])
    return found


class Machine:
    """Plays kube-scheduler, badly: it forgets pods, binds late, and offers any nodes."""

    def __init__(self, seed):
        self.dice, self.count = random.Random(seed), 0
        nodes = [
            node(name, gpu=gpus, labels={"rack": str(i % 2)})
            for i, (name, gpus) in enumerate(GPUS.items())
        ]
        self.evicting = seed % 4 > 1
        capped = {"enabled": ["PoolQuota", "Evictor"], "args": gpu_quota(QUOTA) | TEARING_DOWN}
        self.rig = Rig(
            *nodes, mode=["advise", "decide"][seed % 2], **capped if self.evicting else {}
        )
        self.rig.cluster.observers.append(self.note_gone)
        self.rig.api.lagging = seed % 3 > 0
        self.chosen, self.binds, self.gone = {}, [], set()

    def note_gone(self, _kind, old, new):
        if new is None:
            self.gone.add(old.uid)

    def pending(self):
        return [each.name for each in self.rig.cluster.pods.values() if each.pending]

    async def arrive(self):
        d, self.count = self.dice, self.count + 1
        each = {"gpu": d.randint(1, 2), "priority": d.choice([0, 0, 5])}
        if d.random() < 0.5:
            self.rig.add(pod(f"p{self.count}", **each))
        else:
            size = d.randint(2, 4)
            notes = d.choice([RACK, None])
            self.rig.add(
                *gang(f"g{self.count}", size, size + d.randint(-1, 1), annotations=notes, **each)
            )

    async def filter(self):
        for name in self.pending()[-self.dice.randint(1, 6) :]:
            with contextlib.suppress(AttemptError):
                if kept := self.rig.filter(
                    name, self.dice.sample(list(GPUS), self.dice.randint(2, 4))
                ):
                    self.chosen[name] = self.dice.choice(kept)

    async def bind(self):
        d = self.dice
        for name in [each for each in self.chosen if d.random() < 0.8]:
            node_name = self.chosen.pop(name)
            if d.random() < 0.15:
                status = d.choice([403, 500, 0])
                self.rig.api.faults[name] = (
                    ApiError(status, "no"),
                    status != 403 and d.random() < 0.5,
                )
            if name in self.pending():
                self.binds.append(await self.rig.start_bind(name, node_name))

    async def preempt(self):
        if self.pending():
            name, nodes = self.dice.choice(self.pending()), self.rig.cluster.nodes
            urgency = self.rig.pod(name).priority + self.dice.choice([0, 9])
            proposed = {
                key: [each.name for each in info.pods if each.priority < urgency][:2]
                for key, info in nodes.items()
            }
            for victims in self.rig.preempt(name, **proposed).values():
                for victim in victims:
                    assert self.rig.pod(victim).priority < self.rig.pod(name).priority
                    assert (
                        f"default/{victim}" in self.rig.api.unseen or self.rig.pod(victim).node_name
                    )
                    self.terminate(victim)

    async def delete(self):
        for each in list(self.rig.cluster.pods.values()):
            if self.dice.random() < 0.2:
                self.terminate(each.name)

    def terminate(self, name):
        if self.rig.pod(name).node_name and self.dice.random() < 0.3:
            self.rig.change(name, terminating=True)
        else:
            self.rig.delete(name)

    async def stand_down(self):
        self.rig.engine.stand_down("a handover")

    async def wait(self):
        await self.rig.wait(self.dice.choice([0.2, 1, 5, 70]))

    async def catch_up(self):
        self.rig.api.catch_up()

    def check(self):
        rig, used = self.rig, Counter()
        firm = {
            each.pod.key: each.pod
            for each in rig.parts.ledger.claims.values()
            if not each.state.soft
        }
        stored = {
            key: each for key, each in rig.cluster.pods.items() if each.node_name
        } | rig.api.unseen
        for each in (firm | stored).values():
            used[each.node_name] += each.requests["nvidia.com/gpu"]
        assert all(used[name] <= gpus for name, gpus in GPUS.items())
        assert not self.evicting or used.total() <= QUOTA
        bound = {each.uid for each in rig.cluster.pods.values() if each.node_name}
        assert set(rig.cluster.placed) == bound | set(rig.parts.ledger.claims)
        assert {f"default/{name}" for name in rig.claims} <= set(rig.cluster.pods)
        for plan in rig.parts.planner.plans:
            assert plan.claims.items() <= rig.parts.ledger.claims.items()
            assert len(plan.claims) >= plan.needed
        for uid in rig.parts.ledger.soft:
            assert rig.parts.units.members[uid].plan in rig.parts.planner.plans
        if self.gone:
            known = pods_known_to(rig.parts)
            assert known >= rig.cluster.pods.keys()
            assert not known & self.gone
            self.gone.clear()


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(int(os.environ.get("MACHINE_SEEDS", 32))))
async def test_no_node_is_overfilled_and_no_claim_leaks(seed):
    machine = Machine(seed)
    rig = machine.rig
    steps = {
        "arrive": 3,
        "filter": 5,
        "bind": 5,
        "preempt": 1,
        "delete": 2,
        "wait": 2,
        "catch_up": 2,
        "stand_down": 0.2,
    }
    for step in machine.dice.choices(list(steps), list(steps.values()), k=200):
        await getattr(machine, step)()
        await rig.settle()
        machine.check()
    assert rig.engine.history.totals["bind", "bound"] > 0

    # kube-scheduler falls silent, and everything that was held must end by itself.
    rig.api.catch_up()
    for _ in range(25):
        await rig.wait(70)
        machine.check()
    assert rig.claims == rig.parts.planner.plans == {}
    assert rig.parts.binder._slots._value == BINDS_AT_ONCE
    assert not any(each.rejected or each.unit.declined for each in rig.parts.units.members.values())
    assert all(task.done() for task in machine.binds)
    outcomes = await asyncio.gather(*machine.binds, return_exceptions=True)
    assert all(each is None or isinstance(each, AttemptError) for each in outcomes)
