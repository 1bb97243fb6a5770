"""The engine on a cluster in memory, with a clock and an API server that a test controls."""

import asyncio
import copy
from dataclasses import replace

from pilotage.cluster import Cluster
from pilotage.engine.engine import Engine, Victims
from pilotage.engine.placement.shapes import SAVED_MOVE, SAVED_PLAN
from pilotage.framework import Plugin
from pilotage.framework.policy import parse_policy
from pilotage.model import POD
from pilotage.offline.loader import Loader
from pilotage.offline.memory import MemoryApi
from tests.support.serving import policy


class FlakyApi(MemoryApi):
    """Stands in for answers that the real API server cannot be made to give on cue.

    `faults` maps a pod's name to the error of its next bind, and whether that bind lands anyway.
    With `lagging`, a bind is stored but the watch shows it only on `catch_up`.
    """

    live = True

    def __init__(self, cluster, now):
        super().__init__(cluster, now)
        self.faults, self.unseen, self.patches = {}, {}, []
        self.patch_errors, self.events, self.event_error = {}, [], None
        self.lagging, self.read_error = False, None

    async def bind(self, pod, node_name, annotations, *, dry_run=False):
        error, lands = (None, True) if dry_run else self.faults.pop(pod.name, (None, True))
        if lands and self.lagging and not dry_run:
            self.unseen[pod.key] = pod.on(node_name, annotations)
        elif lands:
            await super().bind(pod, node_name, annotations, dry_run=dry_run)
        if error:
            raise error

    async def evict(self, pod, *, dry_run=False):
        await super().evict(pod, dry_run=dry_run)
        if not dry_run:
            self.unseen.pop(pod.key, None)

    async def record_event(self, pod, reason, message):
        if self.event_error:
            raise self.event_error
        self.events.append((pod.name, reason, message))

    async def read(self, kind, key):
        if self.read_error:
            raise self.read_error
        return self.unseen.get(key) or await super().read(kind, key)

    async def patch(self, kind, key, patch, subresource=""):
        if error := self.patch_errors.pop(key.partition("/")[2], None):
            raise error
        written = patch.get("metadata", {}).get("annotations", {})
        if "spec" in patch or SAVED_PLAN in written or SAVED_MOVE in written:
            await super().patch(kind, key, patch, subresource)
            return
        self.patches.append((key, patch.get("status", {}).get("nominatedNodeName")))

    def catch_up(self):
        while self.unseen:
            self._cluster.put(POD, self.unseen.popitem()[1])


class Rig:
    """Pods go by their names, all in the default namespace."""

    def __init__(self, *objects, mode="decide", enabled=(), args=None, plugins=(), **more):
        self.now, self._policy = 1.8e9, (policy(mode, enabled, args, **more), plugins)
        self._start()
        self.add(*objects)

    def _start(self):
        self.cluster = Cluster()
        self.api = FlakyApi(self.cluster, lambda: self.now)
        config = parse_policy(self._policy[0], plugins=self._policy[1])
        self.engine = Engine(config, self.cluster, self.api, 0, lambda: self.now)
        self.parts = self.engine._parts

    def restart(self):
        """A new engine, which lists the cluster as it is."""
        old, kinds = self.cluster, self.engine.kinds
        self._start()
        for kind in kinds:
            for each in old.objects(kind).values():
                self.cluster.put(kind, each)

    def add(self, *objects):
        loader = Loader(self.cluster, self.engine.kinds)
        for each in objects:
            loader.add(copy.deepcopy(each), "test")
        loader.finish()

    def pod(self, name):
        return self.cluster.pods[f"default/{name}"]

    def delete(self, name):
        self.api.unseen.pop(f"default/{name}", None)
        self.cluster.delete(POD, f"default/{name}")

    def change(self, name, **fields):
        self.cluster.put(POD, replace(self.pod(name), **fields))

    async def schedule(self, *names):
        """Filter the pods, then bind all that got a node. Gives the nodes of all bound pods."""
        chosen = {name: kept[0] for name in names if (kept := self.filter(name))}
        await asyncio.wait_for(asyncio.gather(*(self.bind(*each) for each in chosen.items())), 30)
        return self.bound

    def filter(self, name, offered=None):
        """The nodes that are kept. `self.reasons` gets the texts for the others."""
        names = offered or list(self.cluster.nodes)
        kept, rejected = self.engine.filter(self.pod(name), names)
        self.reasons = {each.text for each in rejected}
        return [names[i] for i in kept]

    async def bind(self, name, node):
        await self.engine.bind(f"default/{name}", self.pod(name).uid, node)

    async def start_bind(self, name, node):
        task = asyncio.create_task(self.bind(name, node))
        await self.settle()
        return task

    def preempt(self, name, violations=0, **candidates):
        """`candidates` and the answer give victims' names by node."""
        given = {
            node: Victims([f"default/{each}" for each in names], violations)
            for node, names in candidates.items()
        }
        self.answer = self.engine.preempt(self.pod(name), given)
        return {
            node: sorted(uid.partition("/")[2] for uid in each.uids)
            for node, each in self.answer.items()
        }

    async def settle(self):
        for _ in range(30):
            await asyncio.sleep(0)

    async def wait(self, seconds):
        """Let time pass, with the work that a server does between requests."""
        self.now += seconds
        await self.engine.loop.step()
        await self.settle()

    @property
    def claims(self):
        return {
            each.pod.name: (each.state.value, each.pod.node_name)
            for each in self.parts.ledger.claims.values()
        }

    @property
    def queue(self):
        """The units in order, by name."""
        return {each.key.partition("/")[2]: each for each in self.engine.status.queue()}

    @property
    def gated(self):
        return sorted(each.name for each in self.cluster.pods.values() if each.spec.gates)

    @property
    def bound(self):
        return {each.name: each.node_name for each in self.cluster.pods.values() if each.node_name}


def slow_rig(*objects, enabled=(), **more):
    """Judging a pod named `job-…` on a node takes a tenth of a second, and adds to `rig.judged`."""

    class Slow(Plugin):
        def filter(self, pod, node):
            if pod.name.startswith("job"):
                rig.now, rig.judged = rig.now + 0.1, rig.judged + 1

    rig = Rig(*objects, enabled=["Slow", *enabled], plugins=[Slow], **more)
    rig.judged = 0
    return rig
