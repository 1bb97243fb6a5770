"""Judging a pod against the cluster as it stands for that pod, claims included."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pilotage.cluster import Cluster, NodeInfo, Nodes
from pilotage.cluster.arrays import extremes
from pilotage.engine.errors import PluginError
from pilotage.engine.ledger import Claim, Ledger, State
from pilotage.engine.pipeline import Pipeline
from pilotage.engine.results import Ranked, Scores, Verdicts
from pilotage.framework import Api, Rejection
from pilotage.framework.plugin import Host
from pilotage.framework.policy import Policy
from pilotage.model import POD, Kind, Pod


class Domain(NamedTuple):
    """The value of a node label that a gang must stay within, and the plugin that says so."""

    plugin: str
    key: str
    value: str


@dataclass(slots=True)
class Choice:
    """`placed` is the pod on the best node. Nothing is scored where there was no need."""

    verdicts: Verdicts
    scores: Scores | None = None
    position: int = -1
    placed: Pod | None = None

    def best(self, count: int) -> list[Ranked]:
        """The chosen node, and then the best of the others."""
        if not self.scores:
            return []
        chosen = int(np.count_nonzero(self.verdicts.fits[: self.position]))
        return self.scores.best(count, first=chosen)


class Judge:
    def __init__(
        self,
        policy: Policy,
        cluster: Cluster,
        api: Api,
        seed: int | None = None,
        now: Callable[[], float] = time.time,
    ) -> None:
        self.cluster = cluster
        self.ledger = Ledger(cluster)
        self.now = now
        self.random = random.Random(seed)  # noqa: S311 - it breaks ties
        self._changes = 0
        self.pipelines = {
            profile.name: Pipeline(profile, Host(cluster, api, now, self.changed, set()), cluster)
            for profile in policy.profiles
        }
        self._first = next(iter(self.pipelines.values()))
        # The schedulers whose pods are Pilotage's business: its profiles, and whoever has called.
        self.served = set(self.pipelines)
        cluster.observers.append(self._observe)

    @property
    def epoch(self) -> int:
        """Grows whenever a verdict might have changed."""
        return self._changes + self.ledger.version

    def stamp(self, placed: Pod) -> int:
        """Stays the same for as long as checking the pod's place again could show nothing new."""
        if not self.pipeline(placed).rechecks_only_the_node:
            return self.epoch
        node = self.cluster.nodes.get(placed.node_name)
        return node.generation if node else 0

    def changed(self) -> None:
        self._changes += 1

    def pipeline(self, pod: Pod) -> Pipeline:
        return self.pipelines.get(pod.spec.scheduler_name, self._first)

    @contextmanager
    def view(self, pod: Pod) -> Iterator[None]:
        """A trial without the pod itself, and without the claims that it outranks."""
        with self.cluster.trial():
            self.cluster.lift(pod.uid)
            for uid, claim in self.ledger.soft.items():
                if claim.pod.spec.priority < pod.spec.priority:
                    self.cluster.lift(uid)
            yield

    def filter(
        self, pod: Pod, nodes: Nodes, domain: Domain | None = None, *, exhaustive: bool = False
    ) -> Verdicts:
        """Call it inside a `view`."""
        verdicts = self.pipeline(pod).filter(pod, nodes, exhaustive=exhaustive)
        if domain:
            outside = ~nodes.pick(self.cluster.label(domain.key).among([domain.value]))
            rejection = Rejection(
                outside,
                f"node(s) were outside the gang's {domain.key}",
                detail=lambda _: f"the gang is in {domain.key}={domain.value}",
                unresolvable=True,
            )
            verdicts.add(domain.plugin, rejection)
        return verdicts

    def fits(self, pod: Pod, node: NodeInfo) -> bool:
        """Call it inside a `view`."""
        return not self.pipeline(pod).filter(pod, self.cluster.only(node)).found

    def choose(
        self,
        pod: Pod,
        nodes: Nodes,
        domain: Domain | None = None,
        *,
        prefer: str = "",
        pick: bool = True,
        exhaustive: bool = False,
    ) -> Choice:
        """Filter the nodes, and `pick` the best or the one to `prefer`. Nothing is claimed."""
        pipeline = self.pipeline(pod)
        with self.view(pod):
            verdicts = self.filter(pod, nodes, domain, exhaustive=exhaustive)
            if not verdicts.feasible:
                return Choice(verdicts)
            with self.cluster.trial():
                if self._lift_nominated():
                    # A nominated pod may never come, so the pod must fit without it as well.
                    for plugin, each in pipeline.filter(pod, nodes).found:
                        each.mask = each.mask & verdicts.fits
                        verdicts.add(plugin, each)
                if not (pick and verdicts.feasible):
                    return Choice(verdicts)
                scores = pipeline.score(pod, nodes.where(verdicts.fits))
            preferred = self.cluster.nodes.get(prefer)
            best = np.flatnonzero(scores.nodes.rows == preferred.row) if preferred else ()
            if not len(best):
                best = (scores.total == extremes(scores.total)[1]).nonzero()[0]
            position = int(verdicts.fits.nonzero()[0][best[self.random.randrange(len(best))]])
            return Choice(verdicts, scores, position, pipeline.assign(pod, nodes[position]))

    def score(self, pod: Pod, nodes: Nodes) -> Scores:
        with self.view(pod):
            self._lift_nominated()
            return self.pipeline(pod).score(pod, nodes)

    def claim(self, placed: Pod, state: State, expires: float) -> Claim:
        """Make a claim, and cancel the lower ones on that node which it leaves no room for."""
        claim = self.ledger.make(placed, state, expires)
        outranked = [
            other
            for other in self.ledger.soft.values()
            if other.pod.node_name == placed.node_name and other.pod.priority < placed.priority
        ]
        for other in sorted(outranked, key=lambda each: each.pod.priority):
            if not other.end and not self._still_fits(other.pod):
                self.ledger.release(other, why=f"{placed.key} has a higher priority")
        return claim

    def _still_fits(self, placed: Pod) -> bool:
        node = self.cluster.nodes.get(placed.node_name)
        try:
            with self.view(placed):
                return node is not None and self.fits(placed, node)
        except PluginError:
            return False

    def _lift_nominated(self) -> bool:
        nominated = [
            uid
            for uid, claim in self.ledger.soft.items()
            if claim.state is State.NOMINATED and uid in self.cluster.placed
        ]
        for uid in nominated:
            self.cluster.lift(uid)
        return bool(nominated)

    def _observe(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD:
            self.ledger.observe(old, new)
            if old and new and not new.node_name and _same_wishes(old, new):
                return  # The scheduler's own notes on a pending pod change no verdict.
        self._changes += 1


def _same_wishes(old: Pod, new: Pod) -> bool:
    return (old.spec, old.labels, old.annotations, old.pending) == (
        new.spec,
        new.labels,
        new.annotations,
        new.pending,
    )
