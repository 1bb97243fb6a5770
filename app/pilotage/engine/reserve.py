"""Firm claims: the Reserve point, and checking the room again when a bind arrives."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.errors import AttemptError, PluginError
from pilotage.engine.gangs.gangs import Gangs
from pilotage.engine.gangs.partly_bound import PartlyBoundGangs
from pilotage.engine.ledger import Claim, End, Ledger, State
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.planner import Planner
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.runtime.results import Verdicts
from pilotage.engine.tasks import Tasks
from pilotage.engine.uncached import UncachedNodes
from pilotage.engine.unit import Member
from pilotage.framework import Reject
from pilotage.model import Pod

RESERVED_SECONDS = 30.0
# Between /filter and /bind, kube-scheduler may wait ten minutes for a pod's volumes or devices.
RESERVED_WITH_VOLUMES_SECONDS = 630.0
UNRESERVE_SECONDS = 30.0


class Reserver:
    """`observers` are told what the filters said when a bind had them run again."""

    def __init__(
        self,
        cluster: Cluster,
        profiles: Profiles,
        clock: Clock,
        ledger: Ledger,
        uncached: UncachedNodes,
        evaluator: Evaluator,
        planner: Planner,
        gangs: Gangs,
        partly_bound: PartlyBoundGangs,
        tasks: Tasks,
    ) -> None:
        self._cluster, self._profiles, self._clock, self._ledger = cluster, profiles, clock, ledger
        self._uncached, self._evaluator, self._planner = uncached, evaluator, planner
        self._gangs, self._partly_bound, self._tasks = gangs, partly_bound, tasks
        self.observers: list[Callable[[Pod, Verdicts], None]] = []

    def reserve(self, member: Member, placed: Pod) -> Claim:
        waits = placed.claims or self._cluster.devices.may_wait_for_devices(placed)
        seconds = RESERVED_WITH_VOLUMES_SECONDS if waits else RESERVED_SECONDS
        claim = self._planner.reserve(member, placed, self._clock.now() + seconds)
        pipeline = self._profiles.of(placed)
        if undo := pipeline.hooks("unreserve"):
            claim.on_end.append(partial(self._unreserve, undo))
        try:
            for hook in pipeline.hooks("reserve"):
                if isinstance(refusal := hook(placed, placed.node_name), Reject):
                    raise AttemptError(f"{hook.plugin} refused {placed.node_name}: {refusal.text}")
        except AttemptError as error:
            self._ledger.release(claim, why=str(error))
            raise
        claim.checked = self._stamp(placed)
        if member.unit.gang:
            self._gangs.join(member)
        return claim

    def claim_for_bind(self, member: Member, pod: Pod, node_name: str) -> Claim:
        """All in one step, so that nothing changes between the check and the claim."""
        earlier = self._ledger.claims.get(pod.uid)
        if earlier and earlier.sent:
            raise AttemptError(f"an earlier bind of {pod.key} is still being confirmed")
        try:
            if member.unit.gang:
                self._check_gang(member, pod, node_name)
            claim = self._ledger.claims.get(pod.uid)
            if not claim or (claim.state, claim.pod.node_name) != (State.RESERVED, node_name):
                claim = None
            if not claim or claim.checked != self._stamp(claim.pod):
                placed = self._recheck(pod, node_name)
                if not claim or claim.pod != placed:
                    claim = self.reserve(member, placed)
        except AttemptError as error:
            if held := self._ledger.claims.get(pod.uid):
                self._ledger.release(held, why=str(error))
            raise
        if member.unit.gang:
            # If the gang's plan ends while this member waits for a permit, the claim must end too.
            self._gangs.join(member)
            claim.on_end.append(self._partly_bound.note_bind_ended)
        claim.state, claim.expires, member.rejected = State.BINDING, math.inf, None
        return claim

    def _check_gang(self, member: Member, pod: Pod, node_name: str) -> None:
        """A member whose plan is gone, say after a restart, must not be bound alone."""
        placement = self._gangs.place(member, pod)
        if isinstance(placement, Reject):
            raise AttemptError(placement.text)
        node, domain = self._cluster.nodes.get(node_name), placement.domain
        if node and domain and not self._evaluator.inside(domain, self._cluster.only(node)).all():
            raise AttemptError(f"node {node_name} is outside the gang's {domain.key}")
        if node and placement.node not in ("", node_name):
            self._gangs.swap_onto(member, self._cluster.only(node))

    def _recheck(self, pod: Pod, node_name: str) -> Pod:
        if self._evaluator.tries_beside_claims(pod):
            with suppress(AttemptError):
                return self._place_on(pod, node_name, beside_claims=True)
        return self._place_on(pod, node_name, beside_claims=False)

    def _place_on(self, pod: Pod, node_name: str, *, beside_claims: bool) -> Pod:
        with self._evaluator.view(pod, beside_claims=beside_claims):
            if node_name not in self._cluster.nodes and (sent := self._uncached.get(node_name)):
                self._cluster.set_node(node_name, sent)
            if (node := self._cluster.nodes.get(node_name)) is None:
                raise AttemptError(f"node {node_name} is unknown to Pilotage")
            pipeline = self._profiles.of(pod)
            verdicts = pipeline.filter(pod, self._cluster.only(node), recheck=True)
            for tell in () if beside_claims and verdicts.found else self.observers:
                tell(pod, verdicts)
            if verdicts.found:
                reasons = next(verdicts.failures()).text
                raise AttemptError(f"pod {pod.key} no longer fits on {node_name}: {reasons}")
            return pipeline.assign(pod, node)

    def _stamp(self, placed: Pod) -> int:
        """Stays the same for as long as checking the pod's place again could show nothing new."""
        if not self._profiles.of(placed).rechecks_only_the_node:
            return self._clock.epoch
        node = self._cluster.nodes.get(placed.node_name)
        return node.generation if node else 0

    def _unreserve(self, hooks: list[Hook], claim: Claim) -> None:
        if claim.end is End.BOUND:
            return
        left = hooks.copy()
        # As far as possible this happens at once, and so before the pod's next Reserve.
        while left and not left[-1].is_async:
            left.pop().quietly(claim.pod, claim.pod.node_name)
        if left:
            self._tasks.start(_unreserve_later(left, claim.pod))


async def _unreserve_later(hooks: list[Hook], pod: Pod) -> None:
    for hook in reversed(hooks):
        with suppress(PluginError):
            await hook.wait(UNRESERVE_SECONDS, pod, pod.node_name)
