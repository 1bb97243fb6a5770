"""The four verbs. Each decision is a plain function that runs to its end, so nothing is locked."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from pilotage.cluster import Cluster, Ints, Nodes
from pilotage.cluster.arrays import extremes
from pilotage.engine.binding import HangUp
from pilotage.engine.calls import Call
from pilotage.engine.errors import AttemptError, PluginError
from pilotage.engine.events import dispatch
from pilotage.engine.history import BEST_KEPT, Decision
from pilotage.engine.loop import Loop
from pilotage.engine.parts import Parts
from pilotage.engine.placement.evaluator import QUEUE, Choice
from pilotage.engine.preemption.proposals import Victims
from pilotage.engine.rerun import Rerun
from pilotage.engine.runtime.results import Verdicts
from pilotage.engine.status import Status
from pilotage.engine.what_if import WhatIf
from pilotage.engine.witness import Guard, Witness
from pilotage.framework import Api, Plugin
from pilotage.framework.policy import Policy
from pilotage.model import NODE, POD, Kind, Node, Pod
from pilotage.model.version import VERSION
from pilotage.model.workloads import BUDGET, PRIORITY_CLASS

__all__ = ["Engine", "Filtered", "HangUp", "Offered", "Rejected", "Victims"]

UNKNOWN_NODE = "node(s) were unknown to Pilotage"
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
    """Make it before the cluster is filled: its indexes are fed by the cluster's events.

    Outer layers call the verbs, drive the `loop`, read the `status`, and ask `what_if`.
    `wakes` says whether a scheduler heeds patches to pods. By default only a live one does.
    """

    holds_room = True

    def __init__(
        self,
        policy: Policy,
        cluster: Cluster,
        api: Api,
        seed: int | None = None,
        now: Callable[[], float] = time.time,
        *,
        wakes: bool | None = None,
    ) -> None:
        self.policy, self.cluster, self.api, self.now = policy, cluster, api, now
        wakes = api.live if wakes is None else wakes
        parts = Parts(policy, cluster, api, seed, now, wakes=wakes, holds_room=self.holds_room)
        self.profiles, self.history, self.lead = parts.profiles, parts.history, parts.lead
        self.loop, self.status, self.what_if = Loop(parts), Status(parts), WhatIf(parts)
        self._parts = parts
        self._witness: Witness | None = None
        cluster.observers.append(partial(dispatch, parts))

    @property
    def plugins(self) -> list[Plugin]:
        """The audited ones too."""
        return [each for line in self.profiles.with_audited for each in line.plugins.values()]

    @property
    def kinds(self) -> list[Kind[Any]]:
        """What to watch."""
        declared = (kind for plugin in self.plugins for kind in plugin.kinds)
        return list(dict.fromkeys((NODE, POD, BUDGET, PRIORITY_CLASS, *declared, VERSION)))

    def filter(self, pod: Pod, names: Offered, uncached: Collection[Node] = ()) -> Filtered:
        """`uncached` are nodes that came with the request, and that the watch has not shown."""
        pod = self.cluster.resolved(pod)
        with self._deciding("filter", pod.key) as decision, self.cluster.visited_by(uncached):
            if uncached:
                self._parts.uncached.add(uncached, decision.time)
            nodes, known = self._offered(names)
            try:
                choice = self.place(pod, nodes, decide=self.policy.mode == "decide")
            except PluginError as error:
                if self._witness:
                    self._witness.failed("filter", pod, nodes, error)
                raise
            verdicts = choice.verdicts
            kept = known[[choice.position]] if choice.placed else known
            if verdicts.found and not choice.placed:
                kept = known[verdicts.fits]
            failures = verdicts.failures() if verdicts.found else ()
            rejected = [
                Rejected(known[each.mask], each.text, each.unresolvable) for each in failures
            ]
            member = self._parts.units.members.get(pod.uid) if rejected else None
            if member and member.rejected and member.rejected.hot_loop:
                rejected = [each._replace(unresolvable=True) for each in rejected]
            if len(known) < len(names):
                rejected.append(
                    Rejected(np.delete(np.arange(len(names)), known), UNKNOWN_NODE, True)
                )
            _describe(decision, len(names), choice, rejected)
            return Filtered(kept, rejected)

    def place(
        self, pod: Pod, nodes: Nodes, *, decide: bool = True, filtered: bool = True
    ) -> Choice:
        """Filter these nodes, and reserve the best if the mode or a plugin calls for a decision.

        They are `filtered` if kube-scheduler has run its own filters on them.
        """
        parts, pod = self._parts, self.cluster.resolved(pod)
        self._prepare(pod)
        if (claim := parts.ledger.claims.get(pod.uid)) and claim.sent:
            raise AttemptError(f"an earlier bind of {pod.key} is still being confirmed")
        if parts.units.is_settled(pod):
            choice = parts.evaluator.choose(pod, nodes, pick=decide)  # A replay holds nothing.
            if self._witness:
                self._witness.filtered(pod, choice)
            return choice
        member = parts.units.track(pod)
        member.attempted, member.error, member.absent = pod, "", False
        parts.planner.begin_attempt(member)
        if parts.places.open:
            parts.places.offer(member)
        dry_run = filtered and parts.native_groups.takes(member)
        if refusal := parts.queue.turn(member, pod):
            choice = Choice(Verdicts(nodes))
            choice.verdicts.reject_all(QUEUE, refusal)
        elif dry_run:
            choice = parts.native_groups.choose(pod, nodes, pick=decide)
        else:
            # A turn counts against shares and later units at once, so the node is chosen here.
            pick = decide or member.unit.queued or parts.profiles.of(pod).decides(pod)
            choice = parts.gangs.choose(member, pod, nodes, pick=pick)
            parts.reservations.blame(pod, choice.verdicts)
        if self._witness:
            self._witness.filtered(pod, choice, refusal)
        parts.rankings.note_choice(member, pod, choice)
        if choice.placed and not dry_run:
            parts.reserver.reserve(member, choice.placed)
        if choice.verdicts.feasible:
            member.rejected = None
            member.clear_declined()
        else:
            parts.waker.note_rejection(member, pod, nodes)
            parts.preempt_verb.note_offer(member, nodes)
        return choice

    def prioritize(self, pod: Pod, names: Offered, uncached: Collection[Node] = ()) -> Ints:
        """The best nodes get 10, and the rest 0-9 by where their totals lie."""
        pod = self.cluster.resolved(pod)
        with self._deciding("prioritize", pod.key) as decision, self.cluster.visited_by(uncached):
            nodes, known = self._offered(names)
            member = self._parts.units.members.get(pod.uid)
            try:
                scores = self._parts.evaluator.score(pod, nodes)
            except PluginError as error:
                # kube-scheduler ignores an error here, so the bind will have to report it.
                if member:
                    member.error = str(error)
                if self._witness:
                    self._witness.failed("prioritize", pod, nodes, error)
                raise
            decision.outcome, decision.offered = "scored", len(names)
            decision.best = scores.best(BEST_KEPT)
            if member:
                self._parts.rankings.note_scores(member, scores, decision.best)
            points = np.zeros(len(names), np.int64)
            if nodes:
                total, (lowest, highest) = scores.total, extremes(scores.total)
                tenths = np.minimum((total - lowest) * (10 / ((highest - lowest) or 1)), 9)
                points[known] = np.where(total == highest, 10, tenths)
            decision.points = np.bincount(points).tolist()
            if self._witness:
                self._witness.scored(pod, nodes, points[known])
            return points

    def preempt(self, pod: Pod, candidates: Mapping[str, Victims]) -> dict[str, Victims]:
        """Await `save_plan` before passing the answer on."""
        pod = self.cluster.resolved(pod)
        with self._deciding("preempt", pod.key) as decision:
            parts, answer = self._parts, {}
            self._prepare(pod)
            claim = parts.ledger.claims.get(pod.uid)
            too_late = parts.units.is_settled(pod) or (claim and claim.sent)
            member = None if too_late else parts.units.track(pod)
            if member and not parts.waker.can_go_without_victims(member):
                parts.queue.file_all()
                admitted = parts.admission.may_preempt(member)
                witness = self._witness
                with witness.preempting(member, candidates) if witness else nullcontext():
                    answer = parts.preempt_verb.answer(member, pod, candidates, admitted=admitted)
                parts.units.follow_up(member)
            decision.outcome, decision.offered = (
                "preempted" if answer else "declined",
                len(candidates),
            )
            for node_name, victims in answer.items():
                decision.node = node_name
                found = filter(None, map(self.cluster.placed.get, victims.uids))
                decision.victims = [victim.key for victim in found]
            return answer

    async def save_plan(self, pod: Pod) -> bool:
        """Write the plan that `preempt` has answered from on the pod. Says whether it stands."""
        if plan := self._parts.preemption.plan_of(pod):
            await self._parts.saved_plans.save(plan, pod)
        return bool(plan and not plan.ended)

    def preempt_anywhere(self, pod: Pod, accept: Callable[[Sequence[Pod]], bool]) -> list[Pod]:
        """For a scheduler that has no candidates of its own: hold room, and name all who leave."""
        parts, member = self._parts, self._parts.units.track(pod)
        if plan := parts.preemption.plan_of(pod):
            parts.planner.cancel(plan, "the pod still does not fit")
        proposal = parts.preemption.find(member)
        if not (proposal and parts.admission.may_preempt(member) and accept(proposal.placed)):
            return []
        plan = parts.preemption.start(member, proposal)
        plan.requested.update(plan.victims)
        return plan.leaving

    async def bind(self, key: str, uid: str, node_name: str, hang_up: HangUp | None = None) -> None:
        with self._deciding("bind", key) as decision:
            decision.node = node_name
            self._prepare(None)
            decision.objections = await self._parts.binder.bind(key, uid, node_name, hang_up)
            decision.outcome = "bound"

    def add_gang_member(self, pod: Pod) -> str:
        """Count a pod that the cluster does not have towards its gang, and give the gang's key."""
        if not self._parts.units.is_settled(pod):
            self._parts.units.track(self.cluster.resolved(pod))
        return self.status.gang_of(pod)

    def on_evicted(self, observer: Callable[[Pod], None]) -> None:
        """Be told of each pod that a plugin evicts."""
        self._parts.evictions.observers.append(observer)

    def on_moved(self, observer: Callable[[Pod, str], None]) -> None:
        """Be told, after `on_evicted`, of each pod that has a place held on that node."""
        self._parts.moves.observers.append(observer)

    def record(self, write: Callable[[Call], None], guard: Guard) -> None:
        """Be told of each call, with all that `rerun` needs beside the cluster."""
        self._witness = Witness(self._parts, write, guard)

    def stop_recording(self) -> None:
        if self._witness:
            self._witness.close()
        self._witness = None

    def rerun(self) -> Rerun:
        """Give this engine over to answering recorded calls."""
        return Rerun(self._parts, shadow=self.policy.mode == "shadow")

    def cancel_plans(self, why: str) -> None:
        """Release the gangs that are held and stop all evictions. Other binds go on."""
        for plan in list(self._parts.planner.plans):
            self._parts.planner.cancel(plan, why)

    def stand_down(self, why: str) -> None:
        """Drop all that is not sent yet, on losing the lead or before the exit."""
        self.cancel_plans(why)
        self._parts.moves.stand_down(why)
        self._parts.planner.release_unsent(why)
        self._parts.units.end_waits()
        self._parts.recovery.start_over()
        self._parts.queue.start_over()

    async def finish(self, seconds: float) -> None:
        """Give the work that is under way that long, and then cancel it."""
        await asyncio.gather(
            *(each.finish(seconds) for each in (self._parts.tasks, self._parts.after_binds))
        )

    def _prepare(self, pod: Pod | None) -> None:
        """Make the claims that come before this decision, from what the cluster shows."""
        parts = self._parts
        if pod and parts.profiles.note_caller(pod):
            parts.recovery.start_over()
        parts.recovery.catch_up()
        parts.partly_bound.plan()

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
        decision.rejected_by = choice.verdicts.by_plugin()
    if choice.placed and choice.scores:
        decision.node, decision.best = choice.placed.node_name, choice.leaders
