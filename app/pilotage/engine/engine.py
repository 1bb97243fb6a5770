"""The four verbs. Each decision is a plain function that runs to its end, so nothing is locked."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from pilotage.cluster import Cluster, Ints, Nodes
from pilotage.cluster.arrays import extremes
from pilotage.engine.attempts import Attempts
from pilotage.engine.binding import Binder, HangUp
from pilotage.engine.errors import AttemptError, PluginError
from pilotage.engine.gangs import Gangs
from pilotage.engine.history import BEST_KEPT, Decision, History
from pilotage.engine.judge import Choice, Judge
from pilotage.engine.ledger import End
from pilotage.engine.preemption import Preemption, Victims
from pilotage.engine.tasks import Tasks
from pilotage.engine.waiting import Waiting
from pilotage.framework import Api, Plugin
from pilotage.framework.policy import Policy
from pilotage.model import NODE, POD, Kind, Node, Pod
from pilotage.model.workloads import BUDGET, PRIORITY_CLASS

UNKNOWN_NODE = "node(s) were unknown to Pilotage"
MAX_SERVED = 64
MAX_REASONS_KEPT = 10


# The nodes that kube-scheduler offers: their names, or the nodes if all are known.
Offered = Sequence[str] | Nodes


class Rejected(NamedTuple):
    positions: Ints
    text: str
    unresolvable: bool


class Filtered(NamedTuple):
    """Nodes are given by their positions in the request."""

    kept: Ints
    rejected: list[Rejected]


class Engine:
    """Make it before the cluster is filled: its indexes are fed by the cluster's events."""

    def __init__(
        self,
        policy: Policy,
        cluster: Cluster,
        api: Api,
        seed: int | None = None,
        now: Callable[[], float] = time.time,
    ) -> None:
        self.policy, self.cluster, self.api, self.now = policy, cluster, api, now
        self.tasks, self.history, self.attempts = Tasks(), History(), Attempts()
        self.judge = Judge(policy, cluster, api, seed, now)
        self.ledger = self.judge.ledger
        self.gangs = Gangs(self.judge)
        self.preemption = Preemption(self.judge, self.gangs)
        self.binder = Binder(self.judge, self.gangs, self.attempts, api, self.tasks)
        self.waiting = Waiting(self.judge, self.gangs, self.preemption, api, self.tasks)
        self._resumed = False
        cluster.observers.append(self._observe)

    @property
    def plugins(self) -> list[Plugin]:
        return [each for line in self.judge.pipelines.values() for each in line.plugins.values()]

    @property
    def kinds(self) -> list[Kind[Any]]:
        """What to watch."""
        declared = (kind for plugin in self.plugins for kind in plugin.kinds)
        return list(dict.fromkeys((NODE, POD, BUDGET, PRIORITY_CLASS, *declared)))

    def filter(self, pod: Pod, names: Offered, strangers: Collection[Node] = ()) -> Filtered:
        """`strangers` are nodes that came with the request and are not in the cache."""
        with self._deciding("filter", pod.key) as decision, self.cluster.visited_by(strangers):
            self.attempts.note(pod, strangers, decision.time)
            nodes, known = self._offered(names)
            choice = self.place(pod, nodes, decide=self.policy.mode == "decide")
            verdicts = choice.verdicts
            kept = known[[choice.position]] if choice.placed else known
            if verdicts.found and not choice.placed:
                kept = known[verdicts.fits]
            failures = verdicts.failures() if verdicts.found else ()
            rejected = [
                Rejected(known[each.mask], each.text, each.unresolvable) for each in failures
            ]
            if (waiter := self.waiting.by_uid.get(pod.uid)) and waiter.spins:
                rejected = [each._replace(unresolvable=True) for each in rejected]
            if len(known) < len(names):
                rejected.append(
                    Rejected(np.delete(np.arange(len(names)), known), UNKNOWN_NODE, True)
                )
            _describe(decision, len(names), choice, rejected)
            return Filtered(kept, rejected)

    def place(self, pod: Pod, nodes: Nodes, *, decide: bool = True) -> Choice:
        """Filter these nodes, and reserve the best if the mode or a plugin calls for a decision."""
        self._prepare(pod)
        cached, claim = self.cluster.pods.get(pod.key), self.ledger.claims.get(pod.uid)
        if claim and claim.sent:
            raise AttemptError(f"an earlier bind of {pod.key} is still being confirmed")
        if cached and cached.uid == pod.uid and not cached.pending:
            return self.judge.choose(pod, nodes, pick=decide)  # A replay: there is nothing to hold.
        roster = self.gangs.rosters.enrol(pod)
        if claim and not claim.state.soft and not self.gangs.plan_of(pod):
            self.ledger.release(claim, End.REPLACED)
        if roster:
            roster.brought.add(pod.uid)
            choice = self.gangs.choose(roster, pod, nodes)
        else:
            choice = self.judge.choose(
                pod, nodes, pick=decide or self.judge.pipeline(pod).decides(pod)
            )
        if choice.placed:
            self.gangs.join(self.binder.reservations.reserve(choice.placed))
        if choice.verdicts.feasible:
            self.waiting.by_uid.pop(pod.uid, None)
        else:
            self.waiting.add(pod, nodes)
            self.preemption.note_offer(pod, nodes)
        return choice

    def prioritize(self, pod: Pod, names: Offered, strangers: Collection[Node] = ()) -> Ints:
        """The best nodes get 10, and the rest 0-9 by where their totals lie."""
        with self._deciding("prioritize", pod.key) as decision, self.cluster.visited_by(strangers):
            nodes, known = self._offered(names)
            try:
                scores = self.judge.score(pod, nodes)
            except PluginError as error:
                # kube-scheduler ignores an error here, so the bind will have to report it.
                if attempt := self.attempts.by_uid.get(pod.uid):
                    attempt.error = str(error)
                raise
            decision.outcome, decision.offered = "scored", len(names)
            decision.best = scores.best(BEST_KEPT)
            points = np.zeros(len(names), np.int64)
            if nodes:
                total, (lowest, highest) = scores.total, extremes(scores.total)
                tenths = np.minimum((total - lowest) * (10 / ((highest - lowest) or 1)), 9)
                points[known] = np.where(total == highest, 10, tenths)
            return points

    def preempt(self, pod: Pod, candidates: Mapping[str, Victims]) -> dict[str, Victims]:
        with self._deciding("preempt", pod.key) as decision:
            self._prepare(pod)
            free = self.waiting.can_go_without_victims(pod)
            answer = {} if free else self.preemption.answer(pod, candidates)
            decision.outcome, decision.offered = (
                "preempted" if answer else "declined",
                len(candidates),
            )
            for node_name, victims in answer.items():
                decision.node = node_name
                found = filter(None, map(self.cluster.placed.get, victims.uids))
                decision.victims = [victim.key for victim in found]
            return answer

    async def bind(self, key: str, uid: str, node_name: str, hang_up: HangUp | None = None) -> None:
        with self._deciding("bind", key) as decision:
            decision.node = node_name
            self._prepare(None)
            await self.binder.bind(key, uid, node_name, hang_up)
            decision.outcome = "bound"

    def tick(self) -> None:
        """Let time pass: end the claims and plans whose time is up."""
        now = self.now()
        self.gangs.tick(now)
        self.ledger.expire(now)
        self.preemption.plans.tick(now)
        self.binder.tick(now)
        self.attempts.expire(now)
        self.waiting.expire(now)

    def stand_down(self, why: str) -> None:
        """Drop all that is not sent yet, on losing the lead or before the exit."""
        for plan in list(self.gangs.plans.values()):
            self.gangs.cancel(plan, why, cool_down=False)
        for eviction in list(self.preemption.plans.by_key.values()):
            self.preemption.plans.cancel(eviction)
        for claim in list(self.ledger.claims.values()):
            if not claim.sent:
                self.ledger.release(claim, why=why)
        self.waiting.by_uid.clear()
        self._resumed = False

    def _prepare(self, pod: Pod | None) -> None:
        """Make the claims that come before this decision, from what the cluster shows."""
        served = self.judge.served
        if pod and pod.spec.scheduler_name not in served and len(served) < MAX_SERVED:
            served.add(pod.spec.scheduler_name)
            self._resumed = False
        search, self._resumed = not self._resumed, True
        self.preemption.plans.adopt_nominations(search=search)
        self.gangs.resume(search=search)

    def _offered(self, names: Offered) -> tuple[Nodes, Ints]:
        """The nodes that are known, and their positions among the names."""
        if isinstance(names, Nodes):
            return names, np.arange(len(names))
        rows = self.cluster.rows_of(names)
        known = np.flatnonzero(rows >= 0)
        return self.cluster.at(rows if len(known) == len(rows) else rows[known]), known

    @contextmanager
    def _deciding(self, verb: str, key: str) -> Iterator[Decision]:
        decision, start = Decision(self.now(), verb, key), perf_counter()
        try:
            yield decision
        except AttemptError as error:
            decision.error = str(error)
            raise
        finally:
            decision.seconds = perf_counter() - start
            self.history.add(decision)

    def _observe(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD and not (new and new.pending):
            uid = (new or old).uid
            self.waiting.by_uid.pop(uid, None)
            self.attempts.by_uid.pop(uid, None)
        elif kind is NODE:
            self.attempts.strangers.pop((new or old).name, None)


def _describe(decision: Decision, offered: int, choice: Choice, rejected: list[Rejected]) -> None:
    decision.offered, decision.feasible = offered, choice.verdicts.feasible
    decision.outcome = (
        "decided" if choice.placed else "advised" if decision.feasible else "rejected"
    )
    if rejected:
        counts: Counter[str] = Counter()
        for each in rejected:
            counts[each.text] += len(each.positions)
        decision.reasons = dict(counts.most_common(MAX_REASONS_KEPT))
    if choice.placed and choice.scores:
        decision.node, decision.best = choice.placed.node_name, choice.best(BEST_KEPT)
