"""Filtering and scoring a pod against the cluster as it stands for that pod, claims included."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import numpy as np

from pilotage.cluster import Cluster, Ints, Mask, NodeInfo, Nodes
from pilotage.cluster.arrays import extremes
from pilotage.engine.history import BEST_KEPT
from pilotage.engine.ledger import Ledger, State, UpTo
from pilotage.engine.plan import Domain
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.runtime.results import Ranked, Scores, Verdicts
from pilotage.engine.units import Units, follows_binds
from pilotage.framework import Rejection
from pilotage.framework.upstream import DEVICES
from pilotage.model import Pod
from pilotage.model.wanted_devices import Verdict

# With more soft claims than this to lift, a pod first tries to fit beside them.
MANY_CLAIMS = 32
# What stands for a plugin's name in the queue's own rejections.
QUEUE = "Queue"
NOT_ITS_PLACE = "node(s) were not the one that the pod is being moved to"


@dataclass(slots=True)
class Choice:
    """`placed` is the pod on the best node. Nothing is scored where there was no need."""

    verdicts: Verdicts
    scores: Scores | None = None
    position: int = -1
    placed: Pod | None = None
    _leaders: list[Ranked] | None = None

    @property
    def leaders(self) -> list[Ranked]:
        """The few best nodes that the history and the pod's annotation keep."""
        if self._leaders is None:
            self._leaders = self.best(BEST_KEPT)
        return self._leaders

    def best(self, count: int) -> list[Ranked]:
        """The chosen node, and then the best of the others."""
        if not self.scores:
            return []
        chosen = int(np.count_nonzero(self.verdicts.fits[: self.position]))
        return self.scores.best(count, first=chosen)


class Evaluator:
    """Answers where a pod fits and where it is best placed. It never claims anything."""

    def __init__(
        self, cluster: Cluster, profiles: Profiles, ledger: Ledger, units: Units, seed: int | None
    ) -> None:
        self.random = random.Random(seed)  # noqa: S311 - it breaks ties
        self._cluster, self._profiles, self._ledger, self._units = cluster, profiles, ledger, units

    @contextmanager
    def view(self, pod: Pod, *, beside_claims: bool = False) -> Iterator[None]:
        """A trial without the pod itself, and without the soft claims that give way to it.

        All give way to a pinned pod. They have left room for it, and may count on pods that leave.
        """
        with self._cluster.trial():
            self._cluster.lift(pod.uid)
            for hold, claims in () if beside_claims else self._ledger.by_hold.items():
                for uid in claims if self._pinned_to(pod) or hold.yields_to(pod) else ():
                    if not (isinstance(hold, UpTo) and self.same_gang(pod, uid)):
                        self._cluster.lift(uid)
            yield

    def tries_beside_claims(self, pod: Pod) -> bool:
        """Whether to look for room beside the claims that give way, before lifting them all."""
        if self._pinned_to(pod):  # It must not pick a device that is held for another pod.
            return True
        if len(self._ledger.soft) <= MANY_CLAIMS or follows_binds(pod):
            return False
        groups = self._ledger.by_hold.items()
        yielding = sum(len(claims) for hold, claims in groups if hold.yields_to(pod))
        return yielding + len(self._ledger.nominated) > MANY_CLAIMS

    def same_gang(self, pod: Pod, uid: str) -> bool:
        """Pending members never take room from each other, whatever their priorities."""
        gang = self._units.gang_of(pod.uid)
        return bool(gang) and gang == self._units.gang_of(uid)

    def filter(
        self, pod: Pod, nodes: Nodes, domain: Domain | None = None, *, exhaustive: bool = False
    ) -> Verdicts:
        """Call it inside a `view`."""
        verdicts = self._profiles.of(pod).filter(pod, nodes, exhaustive=exhaustive)
        if domain:
            rejection = Rejection(
                ~self.inside(domain, nodes),
                f"node(s) were outside the gang's {domain.key}",
                detail=lambda _: f"the gang is in {domain.key}={domain.value}",
                unresolvable=True,
            )
            verdicts.add(domain.plugin, rejection)
        if name := self._pinned_to(pod):
            elsewhere = ~nodes.pick(self._cluster.named([name]))
            verdicts.add(QUEUE, Rejection(elsewhere, NOT_ITS_PLACE, unresolvable=True))
        return verdicts

    def inside(self, domain: Domain, nodes: Nodes) -> Mask:
        columns = (self._cluster.label(key).among([value]) for key, value in domain.path)
        return nodes.pick(reduce(np.logical_and, columns))

    def fits(self, pod: Pod, node: NodeInfo, *, recheck: bool = False) -> bool:
        """Call it inside a `view`. With `recheck`, only the filters that /bind runs again count."""
        nodes = self._cluster.only(node)
        return not self._profiles.of(pod).filter(pod, nodes, recheck=recheck).found

    def fits_where_placed(self, placed: Pod, *, recheck: bool = False) -> bool:
        """Whether a pod would still be let onto the node that it names. Call it inside a `view`."""
        with self._cluster.trial():
            self._cluster.lift(placed.uid)
            node = self._cluster.nodes.get(placed.node_name)
            return node is not None and self.fits(placed, node, recheck=recheck)

    def unknown_on(self, pod: Pod, nodes: Nodes) -> Mask:
        """Where kube-scheduler may refuse the pod its devices, whatever the filters here say."""
        if DEVICES in self._profiles.of(pod).filtering:
            return self._cluster.devices.unknown_on(pod, nodes)
        return np.full(len(nodes), self._cluster.devices.wanted_by(pod))

    def vouched_for(self, pod: Pod, nodes: Nodes, offered: Ints) -> Mask:
        """The offered nodes, except where devices that are not understood seem to be taken.

        Such an offer is out of date, or that of a simulation, which offers every node.
        """
        vouched, devices = np.isin(nodes.rows, offered), self._cluster.devices
        if DEVICES in self._profiles.of(pod).filtering and (wanted := devices.wanted(pod)):
            free = devices.verdicts(wanted, nodes) < Verdict.TAKEN
            vouched &= free | ~devices.unknown_on(pod, nodes)
        return vouched

    def counted(self, pod: Pod) -> set[str]:
        return self._profiles.of(pod).counted

    def assign(self, pod: Pod, node: NodeInfo) -> Pod:
        return self._profiles.of(pod).assign(pod, node)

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
        if not exhaustive and self.tries_beside_claims(pod):
            with self.view(pod, beside_claims=True):
                verdicts = self.filter(pod, nodes, domain)
                planned = self._cluster.nodes.get(prefer)
                rows = nodes.rows[verdicts.fits]
                if planned.row in rows if planned and planned.row in nodes.rows else len(rows):
                    return self.pick(pod, verdicts, prefer) if pick else Choice(verdicts)
        pipeline = self._profiles.of(pod)
        with self.view(pod):
            verdicts = self.filter(pod, nodes, domain, exhaustive=exhaustive)
            if not verdicts.feasible:
                return Choice(verdicts)
            with self._cluster.trial():
                if self._lift_uncertain(pod):
                    # A nominated pod may never come, so the pod must fit without it as well.
                    for plugin, each in pipeline.filter(pod, nodes).found:
                        each.mask = each.mask & verdicts.fits
                        verdicts.add(plugin, each)
                if not (pick and verdicts.feasible):
                    return Choice(verdicts)
                scores = pipeline.score(pod, nodes.where(verdicts.fits))
            return self.pick(pod, verdicts, prefer, scores)

    def choose_among(self, pod: Pod, feasible: Nodes) -> NodeInfo:
        """The first of the best. Call it inside a `view`."""
        return feasible[int(self._profiles.of(pod).score(pod, feasible).total.argmax())]

    def depends_on_other_nodes(self, pod: Pod, nodes: Nodes) -> bool:
        """Whether a rejection may end when pods leave other nodes than the rejected one."""
        plugins, verdicts = self._profiles.of(pod).plugins, self.filter(pod, nodes, exhaustive=True)
        reasons = (plugins.get(name) for name, each in verdicts.found if not each.unresolvable)
        return any(plugin and plugin.recheck != "node" for plugin in reasons)

    def score(self, pod: Pod, nodes: Nodes) -> Scores:
        beside_claims = self.tries_beside_claims(pod)
        with self.view(pod, beside_claims=beside_claims):
            if not beside_claims:
                self._lift_uncertain(pod)
            return self._profiles.of(pod).score(pod, nodes)

    def pick(
        self, pod: Pod, verdicts: Verdicts, prefer: str, scores: Scores | None = None
    ) -> Choice:
        """The best of the nodes that fit, or the one to `prefer`. Call it inside a `view`."""
        pipeline, nodes = self._profiles.of(pod), verdicts.nodes
        scores = scores or pipeline.score(pod, nodes.where(verdicts.fits))
        preferred = self._cluster.nodes.get(prefer)
        best = np.flatnonzero(scores.nodes.rows == preferred.row) if preferred else ()
        if not len(best):
            best = (scores.total == extremes(scores.total)[1]).nonzero()[0]
        position = int(verdicts.fits.nonzero()[0][best[self.random.randrange(len(best))]])
        return Choice(verdicts, scores, position, pipeline.assign(pod, nodes[position]))

    def _pinned_to(self, pod: Pod) -> str:
        member = self._units.members.get(pod.uid)
        return member.pinned_to if member else ""

    def _lift_uncertain(self, pod: Pod) -> bool:
        """Lift the nominated pods, and those in reserved room if they could satisfy this one."""
        uids = set(self._ledger.nominated)
        if follows_binds(pod):
            uids.update(uid for uid, each in self._ledger.soft.items() if each.state is State.HELD)
        present = sorted(uid for uid in uids if uid in self._cluster.placed)
        for uid in present:
            self._cluster.lift(uid)
        return bool(present)
