"""Who may be made to leave. The search is given one of these rules, and knows no other."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.gangs.membership import PodGroups
from pilotage.engine.ledger import Ledger, State
from pilotage.engine.preemption.costs import VictimCost
from pilotage.engine.preemption.shared_claims import joined_by_gpus
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.profiles import Profiles
from pilotage.framework import SKIP, Evict
from pilotage.model import Pod


class Rule(Protocol):
    # A gang that loses more than its spare members is evicted whole.
    takes_whole_gangs: bool

    def promising(self, pod: Pod, nodes: Nodes) -> Nodes:
        """The nodes that have pods which may go, those likely to be cheapest first."""

    def may_go(self, pod: Pod, victim: Pod, /) -> bool:
        """A quick test of one victim."""

    def allows(self, pod: Pod, victims: Sequence[Pod], going: Sequence[Pod], /) -> bool:
        """Whether victims that each `may_go` may all go, on top of those that are `going`."""


def by_priority(pod: Pod) -> list[tuple[int, int]]:
    return [(pod.spec.priority, 1)]


class LowerPriority:
    """Preemption's rule: pods of lower priority may go, unless a plugin `protects` them.

    A pod never takes a member of its own gang, nor one that is `barred`.
    """

    takes_whole_gangs = False

    def __init__(
        self,
        cluster: Cluster,
        profiles: Profiles,
        ledger: Ledger,
        groups: PodGroups,
        barred: Callable[[Pod], bool] = lambda _: False,
    ) -> None:
        self._profiles, self._ledger, self._groups, self._barred = profiles, ledger, groups, barred
        self._priorities = cluster.tally(by_priority)

    def promising(self, pod: Pod, nodes: Nodes) -> Nodes:
        lowest = np.full(len(nodes), pod.priority)
        for priority in sorted(
            (p for p in self._priorities.keys if p < pod.priority), reverse=True
        ):
            lowest[nodes.pick(self._priorities.column(priority)) > 0] = priority
        hopeful = np.flatnonzero(lowest < pod.priority)
        return nodes.at(hopeful[np.argsort(lowest[hopeful], kind="stable")])

    def may_go(self, pod: Pod, victim: Pod) -> bool:
        # A search has lifted the pods that are leaving, so one that still terminates is stuck.
        if victim.spec.priority >= pod.spec.priority or victim.terminating or self._barred(victim):
            return False
        # The soft claims that give way to the pod are lifted. A turn in the queue stands.
        if (claim := self._ledger.soft.get(victim.uid)) and claim.state is not State.HELD:
            return False
        group = self._groups.by_member.get(pod.uid)
        return not (group and victim.uid in group.members)

    def allows(self, pod: Pod, victims: Sequence[Pod], going: Sequence[Pod]) -> bool:
        own = {victim.uid for victim in victims}
        for hook in self._profiles.of(pod).hooks("protects"):
            others = list({each.uid: each for each in going if each.uid not in own}.values())
            for victim in filter(self._is_bound, victims):
                if (protected := hook(pod, victim, others)) is not SKIP and protected:
                    return False
                others.append(victim)
        return True

    def _is_bound(self, pod: Pod) -> bool:
        claim = self._ledger.claims.get(pod.uid)
        return claim is None or claim.sent


class PluginRule:
    """What a plugin's `Evict` allows, within the budgets. It is made for one search.

    Only pods that Pilotage schedules go, and a gang that is broken goes whole. If one of the
    plugin's functions fails, nobody may.
    """

    takes_whole_gangs = True

    def __init__(
        self, hook: Hook, rule: Evict, cost: VictimCost, barred: Callable[[Pod], bool]
    ) -> None:
        self._hook, self._rule, self._cost, self._barred = hook, rule, cost, barred
        self._may_go: dict[str, bool] = {}
        self._penalties: dict[tuple[str, ...], float] = {}

    def promising(self, pod: Pod, nodes: Nodes) -> Nodes:
        """The emptiest first, since the least must leave them."""
        asked = ((name, amount) for name, amount in pod.requests.items() if amount)
        parts = [np.minimum(nodes.free(name) / amount, 1) for name, amount in asked]
        return nodes.at(np.argsort(-np.sum(parts, axis=0), kind="stable")) if parts else nodes

    def may_go(self, _pod: Pod, victim: Pod) -> bool:
        if victim.terminating or victim.reserved or self._barred(victim):
            return False
        if (known := self._may_go.get(victim.uid)) is None:
            answer = self._hook.callback(lambda: bool(self._rule.may_go(victim)))
            known = self._may_go[victim.uid] = answer is True
        return known

    def allows(self, pod: Pod, victims: Sequence[Pod], _going: Sequence[Pod]) -> bool:
        groups = self._cost.grouped([*self._cost.taken, *victims])
        everyone = [each for group in groups for each in group]
        if not all(self.may_go(pod, each) for each in everyone) or self._cost.violating(everyone):
            return False
        joined = joined_by_gpus(groups)
        return self._hook.callback(lambda: bool(self._rule.allows(joined))) is True

    def penalty(self, victims: Sequence[Pod]) -> float:
        uids = tuple(each.uid for each in victims)
        if (known := self._penalties.get(uids)) is None:
            answer = self._hook.callback(lambda: float(self._rule.cost(victims)))
            known = self._penalties[uids] = math.inf if answer is SKIP else max(0, answer)
        return known
