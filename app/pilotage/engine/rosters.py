"""Who is in which gang, and how many of them still have to start together."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from pilotage.engine.errors import PluginError
from pilotage.engine.hooks import Hook
from pilotage.engine.judge import Domain, Judge
from pilotage.engine.ledger import State
from pilotage.framework import SKIP, Gang, Reject
from pilotage.model import POD, Kind, Pod

# How long a member counts that kube-scheduler has named and the watch has not shown.
HEARSAY_SECONDS = 120.0
MAX_TIMEOUT_SECONDS = 600.0


@dataclass(eq=False)
class Roster:
    """`key` is `namespace/name`. `hook` is the `gang` method of the plugin that named it.

    `brought` are the members that kube-scheduler's own filters have let through to /filter.
    """

    key: str
    hook: Hook
    members: dict[str, Pod] = field(default_factory=dict)
    brought: set[str] = field(default_factory=set)
    running: set[str] = field(default_factory=set)
    most_running: int = 0


@dataclass(frozen=True)
class Standing:
    """`needed` of the `waiting` members must start together. At 0, each is placed singly."""

    roster: Roster
    gang: Gang
    placed: list[Pod]
    waiting: list[Pod]
    needed: int
    domain: Domain | None

    @property
    def weakest(self) -> Pod:
        """The gang can count only on the room that this member may take."""
        return min(self.waiting, key=lambda each: each.priority)


class Rosters:
    def __init__(self, judge: Judge) -> None:
        self.by_key: dict[str, Roster] = {}
        self.by_member: dict[str, Roster] = {}
        self._hearsay: dict[str, float] = {}
        self._judge = judge
        judge.cluster.observers.append(self._observe)

    def enrol(self, pod: Pod) -> Roster | None:
        """The gang of a pod that kube-scheduler asks about. The watch may not have shown it yet."""
        roster = self.by_member.get(pod.uid)
        if roster is None or pod.uid in self._hearsay:
            before = roster and roster.members[pod.uid]
            if roster := self._file(pod):
                self._hearsay[pod.uid] = self._judge.now() + HEARSAY_SECONDS
                if before != pod:
                    self._judge.changed()
        return roster

    def would_join(self, pod: Pod) -> Roster | None:
        """The gang that a pod names, which may have no members. The pod is not enrolled."""
        pipeline = self._judge.pipeline(pod)
        for hook in pipeline.hooks("gang"):
            name = pipeline.all_hooks[hook.plugin, "gang_name"](pod)
            if name and name is not SKIP:
                key = f"{pod.namespace}/{name}"
                return self.by_key.get(key) or Roster(key, hook)
        return None

    def standing(self, roster: Roster, pod: Pod) -> Standing | Reject | None:
        """Where the gang stands for one of its pending members. `None` if its plugin is skipped."""
        members = roster.members | {pod.uid: pod}
        if (known := roster.members.get(pod.uid)) and known.spec != pod.spec:
            # A what-if about one member is a what-if about the template that it came from.
            alike = (each for each in members.values() if each.pending and each.spec == known.spec)
            members |= {each.uid: replace(each, spec=pod.spec) for each in alike}
        present = [each for each in members.values() if not (each.terminating or each.finished)]
        gang = roster.hook(pod, present or [pod])
        if not isinstance(gang, Gang):
            return gang if isinstance(gang, Reject) else None
        gang = replace(gang, timeout_seconds=min(gang.timeout_seconds, MAX_TIMEOUT_SECONDS))
        placed, waiting = [], []
        for each in present:
            claim = self._judge.ledger.claims.get(each.uid)
            if each.node_name:
                placed.append(each)
            elif claim and claim.state is State.BINDING and each is not pod:
                placed.append(claim.pod)
            elif not each.spec.gates:
                waiting.append(each)
        # A Job's members that have done their work are not made again.
        done = sum(m.phase == "Succeeded" and m.owner == pod.owner for m in members.values())
        started = len(placed) + (done if pod.owner else 0)
        needed = max(gang.size - started, 0)
        if started and (len(waiting) < needed or self._replaces(roster, gang, pod, placed)):
            needed = 0
        return Standing(roster, gang, placed, waiting, needed, self._domain(roster, gang, placed))

    def forget(self, uid: str) -> None:
        """Drop a member that is known by hearsay alone."""
        if uid in self._hearsay:
            self._strike(uid)
            self._judge.changed()

    def expire(self, now: float) -> None:
        for uid in [uid for uid, until in self._hearsay.items() if until <= now]:
            if uid not in self._judge.ledger.claims:
                self.forget(uid)

    def _replaces(self, roster: Roster, gang: Gang, pod: Pod, placed: list[Pod]) -> bool:
        """Tell a replacement from the remainder of a gang whose binds were cut short."""
        bound_at = [each.scheduled for each in placed]
        later = all(moment is not None and pod.created > moment for moment in bound_at)
        return later or roster.most_running >= gang.size

    def _domain(self, roster: Roster, gang: Gang, placed: list[Pod]) -> Domain | None:
        nodes = filter(None, (self._judge.cluster.nodes.get(each.node_name) for each in placed))
        values = Counter(
            node.labels[gang.topology] for node in nodes if gang.topology in node.labels
        )
        if not values:
            return None
        return Domain(roster.hook.plugin, gang.topology, values.most_common(1)[0][0])

    def _observe(self, kind: Kind[Any], old: Pod | None, new: Pod | None) -> None:
        if kind is not POD:
            return
        if new is None:
            self._strike(old.uid if old else "")
            return
        self._hearsay.pop(new.uid, None)
        try:
            self._file(new)
        except PluginError:
            self._strike(new.uid)  # Its own attempts will meet the same error, and report it.

    def _file(self, pod: Pod) -> Roster | None:
        roster = self.would_join(pod)
        if self.by_member.get(pod.uid, roster) is not roster:
            self._strike(pod.uid)
        if roster is None:
            return None
        self.by_key[roster.key] = roster
        self.by_member[pod.uid], roster.members[pod.uid] = roster, pod
        _count(roster, pod.uid, bool(pod.node_name) and not (pod.terminating or pod.finished))
        return roster

    def _strike(self, uid: str) -> None:
        self._hearsay.pop(uid, None)
        if roster := self.by_member.pop(uid, None):
            del roster.members[uid]
            roster.brought.discard(uid)
            _count(roster, uid, running=False)
            if not roster.members:
                del self.by_key[roster.key]


def _count(roster: Roster, uid: str, running: bool) -> None:
    (roster.running.add if running else roster.running.discard)(uid)
    roster.most_running = max(roster.most_running, len(roster.running)) if roster.running else 0
