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
from pilotage.engine.ledger import State
from pilotage.engine.notices import Notices
from pilotage.engine.queue.showing import AUTOSCALE_AFTER_SECONDS
from pilotage.engine.runtime.hooks import Hook
from pilotage.framework import ApiError, Plugin
from pilotage.framework.policy import Policy
from pilotage.framework.profile import Profile
from pilotage.model.pod_spec import PodSpec
from pilotage.testing import node, pod
from tests.support.objects import ENDS, GANG, GATED, RACK, SIZE, created, gang, gpu_quota
from tests.support.rig import FlakyApi, Rig

GPU = "nvidia.com/gpu"
GPUS = {"a": 4, "b": 4, "c": 2, "d": 2}
GPUS_A_RACK = 6
QUOTA = 9
SEEDS = int(os.environ.get("MACHINE_SEEDS", 32))
TEARING_DOWN = {"Evictor": {"brokenGangSeconds": 5}}
STEPS = {
    "arrive": 3,
    "filter": 5,
    "bind": 5,
    "preempt": 1,
    "delete": 2,
    "wait": 2,
    "catch_up": 2,
    "stand_down": 0.2,
}


def pods_known_to(parts):
    """Every string that can be reached from the engine's parts, and so every UID of a pod.

    The history and the Events to be sent name pods on purpose. They are left out, as is the API.
    """
    skipped = type, ModuleType, FunctionType, History, FlakyApi, Rig, Policy, Profile, Hook, PodSpec
    skipped += asyncio.AbstractEventLoop, Context, Machine, Notices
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

    def __init__(self, seed, enabled=(), args=None, plugins=()):
        self.dice, self.count = random.Random(seed), 0
        nodes = [
            node(name, gpu=gpus, labels={"rack": str(i % 2)})
            for i, (name, gpus) in enumerate(GPUS.items())
        ]
        self.evicting = seed % 4 > 1
        if self.evicting:
            enabled = [*enabled, "PoolQuota", "Evictor"]
            args = (args or {}) | gpu_quota(QUOTA) | TEARING_DOWN
        mode = ["advise", "decide"][seed % 2]
        self.rig = Rig(*nodes, mode=mode, enabled=enabled, args=args, plugins=plugins)
        self.rig.cluster.observers.append(self.note_gone)
        self.rig.api.lagging = seed % 3 > 0
        self.chosen, self.binds, self.gone = {}, [], set()

    def note_gone(self, _kind, old, new):
        if new is None:
            self.gone.add(old.uid)

    def pending(self):
        """Those that kube-scheduler sees."""
        pods = self.rig.cluster.pods.values()
        return [each.name for each in pods if each.pending and not each.spec.gates]

    def add(self, *pods):
        self.rig.add(*pods)

    async def run(self):
        for step in self.dice.choices(list(STEPS), list(STEPS.values()), k=200):
            await getattr(self, step)()
            await self.settle()
            self.check()

    async def settle(self):
        await self.rig.settle()

    async def arrive(self):
        d, self.count = self.dice, self.count + 1
        each = {"gpu": d.randint(1, 2), "priority": d.choice([0, 0, 5])}
        if d.random() < 0.5:
            self.add(pod(f"p{self.count}", **each))
        else:
            size = d.randint(2, 4)
            notes = d.choice([RACK, None])
            self.add(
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
            used[each.node_name] += each.requests[GPU]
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


class SmallestFirst(Plugin):
    def unit_key(self, unit):
        return unit.requests[GPU]


class QueueMachine(Machine):
    """With Backfill, and for some seeds an order that goes against priority."""

    def __init__(self, seed):
        order = [SmallestFirst] if seed % 8 > 3 else []
        backfill = {
            "reserveAfterSeconds": [0, 0, 20][seed % 3],
            "maxReservations": 1 + seed % 5 // 3,
        }
        enabled = ["Backfill", *(each.__name__ for each in order)]
        super().__init__(seed, enabled, {"Backfill": backfill}, order)
        self.rig.cluster.observers.append(self.note_ungated)
        self.reasons = Counter()

    def add(self, *pods):
        d = self.dice
        ends = d.choice([{}, ENDS, {"activeDeadlineSeconds": d.choice([30, 300])}])
        spec = ends | (GATED if d.random() < 0.6 else {})
        super().add(*created(self.rig.now, *(p | {"spec": p["spec"] | spec} for p in pods)))

    async def settle(self):
        """The queue lets go of a pod in the loop's next step, which may evict others."""
        gone = None
        while gone != self.gone:
            gone = set(self.gone)
            await self.rig.wait(0.1)

    def note_ungated(self, _kind, old, new):
        if old and new and old.spec.gates and not new.spec.gates:
            self.reasons[self.reason_to_ungate(new) or f"none for {new.name}"] += 1

    def reason_to_ungate(self, ungated):
        rig, name = self.rig, ungated.labels.get(GANG)
        if rig.claims.get(ungated.name, [""])[0] not in ("", State.HELD.value):
            return "a plan"
        others = [each for each in rig.cluster.pods.values() if each is not ungated]
        if name and any(each.labels.get(GANG) == name and not each.spec.gates for each in others):
            return "its gang"
        if not name and self.has_room(ungated):
            return None
        if any(each.priority < ungated.priority for each in rig.cluster.placed.values()):
            return "to preempt"
        return "for a node" if rig.now >= ungated.created + AUTOSCALE_AFTER_SECONDS else None

    def has_room(self, waiting):
        """Outside what is reserved for others."""
        used = Counter()
        for each in self.rig.cluster.placed.values():
            if each.uid != waiting.uid:
                used[each.node_name] += each.requests[GPU]
        asked = waiting.requests[GPU]
        within_quota = not self.evicting or used.total() + asked <= QUOTA
        return within_quota and any(used[name] + asked <= gpus for name, gpus in GPUS.items())

    def check(self):
        super().check()
        assert self.reasons.keys() <= {"a plan", "its gang", "to preempt", "for a node"}

    async def schedule_all(self):
        """As a sound kube-scheduler would, for longer than the longest back-off."""
        rig = self.rig
        for seconds in (1, 1, 70, 1, 2000, 1, 70, 1, 1):
            await rig.wait(seconds)
            for name in self.pending():
                if name in self.pending() and (kept := rig.filter(name)):
                    self.binds.append(await rig.start_bind(name, kept[0]))
        self.check()


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(SEEDS))
async def test_no_node_is_overfilled_and_no_claim_leaks(seed):
    machine = Machine(seed)
    rig = machine.rig
    await machine.run()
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


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(SEEDS // 2))
async def test_with_a_queue_nobody_is_stranded_either(seed):
    machine = QueueMachine(seed)
    rig, pods = machine.rig, machine.rig.cluster.pods
    await machine.run()

    rig.api.catch_up()
    rig.api.lagging, rig.api.faults = False, {}
    while True:
        await machine.schedule_all()
        lone = [each for each in pods.values() if each.pending and GANG not in each.labels]
        assert not [each.name for each in lone if machine.has_room(each)]
        if not rig.bound:
            break
        for name in rig.bound:
            rig.delete(name)
    assert machine.reasons["a plan"] > 0

    # The cluster is empty. What is left are gangs that lack members, or that no rack can hold.
    members = Counter(each.labels[GANG] for each in pods.values())
    for each in pods.values():
        size = int(each.labels[SIZE])
        too_wide = (
            RACK.items() <= each.annotations.items() and size * each.requests[GPU] > GPUS_A_RACK
        )
        assert too_wide or members[each.labels[GANG]] < size, rig.queue
    assert rig.claims == rig.parts.planner.plans == {}
