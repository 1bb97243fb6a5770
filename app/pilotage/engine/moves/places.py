"""Holding a place for each pod that is to move, and handing it to the pod's replacement."""

import math
from dataclasses import dataclass, field, replace

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.ledger import ALL_BUT_SYSTEM_CRITICAL, Claim, End
from pilotage.engine.moves.movable import controller_key
from pilotage.engine.moves.trials import Relocation, placeholder
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.plan import Plan, Purpose
from pilotage.engine.planner import Planner
from pilotage.engine.unit import Member
from pilotage.engine.units import Units
from pilotage.model import Pod


@dataclass(eq=False)
class Place:
    """One move of a `plan`. `claim` is the placeholder's, until the `replacement` takes over.

    From the eviction on it has a `deadline`, and outlasts its plan. `known` has the UIDs of the
    controller's pods before that. `problem` says why the replacement did not get the place.
    """

    pod: Pod
    node: str
    plan: Plan | None
    claim: Claim | None = None
    deadline: float = math.inf
    known: frozenset[str] = frozenset()
    replacement: Pod | None = None
    steering: Plan | None = None
    problem: str = ""
    arrived: bool = False

    @property
    def begun(self) -> bool:
        return self.deadline < math.inf

    @property
    def state(self) -> str:
        return "done" if self.arrived else "moving" if self.begun else "planned"


@dataclass(eq=False)
class Places:
    """`open` has the places whose pods were evicted, and that await a replacement."""

    _cluster: Cluster
    _clock: Clock
    _units: Units
    _evaluator: Evaluator
    _planner: Planner
    open: list[Place] = field(default_factory=list)

    def hold(self, move: Relocation, plan: Plan | None = None) -> Place:
        place = Place(move.pod, move.place.node_name, plan)
        self._claim(place, move.place)
        return place

    def begin(self, place: Place, deadline: float) -> None:
        """Call it before the eviction, since the watch may be quicker than its answer."""
        siblings = self._cluster.pods.having(controller_key, controller_key(place.pod))
        place.known, place.deadline = frozenset(each.uid for each in siblings), deadline
        self.open.append(place)
        if place.claim:
            self._claim(place, place.claim.pod)

    def release(self, place: Place, why: str = "") -> None:
        if place in self.open:
            self.open.remove(place)
        self._let_go(place, why)

    def offer(self, member: Member) -> None:
        """Give a pending pod the place that waits for it, if one does."""
        pod = member.pod
        for place in list(self.open):
            if self._is_for(place, pod) and not (member.on_its_way or self._is_claimed(pod)):
                place.replacement = pod
                if not pod.spec.foreign_gates:
                    self._hand_over(place, member)
                return

    def review(self) -> None:
        for place in list(self.open):
            if (now := self._replacement_of(place)) and now.node_name:
                place.replacement, place.arrived = now, True
                if now.node_name != place.node:
                    place.problem = f"{now.key} went to {now.node_name}"
                self.release(place)
            elif self._clock.now() >= place.deadline:
                place.problem = f"{place.pod.key} was not replaced in time"
                self.release(place, place.problem)
            elif member := self._units.members.get(now.uid) if now else None:
                self._check_offers(place, member)
                self.offer(member)
            elif place.replacement or not place.claim or place.claim.end:
                self._go_back(place, f"the place of {place.pod.key} was lost")

    def _claim(self, place: Place, placed: Pod) -> None:
        """A queue's usage has the pod until it is evicted, and the placeholder from then on."""
        place.claim = self._planner.hold_place(replace(placed, reserved=not place.begun))

    def _check_offers(self, place: Place, member: Member) -> None:
        """kube-scheduler counts the old pod until it is gone, and may offer the node only then."""
        tried = member.rejected.tried if member.rejected else set()
        if place.pod.uid in self._cluster.placed:
            tried.discard(place.node)
        elif place.node in tried:
            self._go_back(place, f"kube-scheduler does not offer {place.node}")

    def _replacement_of(self, place: Place) -> Pod | None:
        siblings = self._cluster.pods.having(controller_key, controller_key(place.pod))
        found = (each for each in siblings if self._is_for(place, each) and not each.terminating)
        # A call may have named a pod that the watch has yet to show.
        member = self._units.members.get(place.replacement.uid) if place.replacement else None
        return next(found, member.pod if member else None)

    def _is_for(self, place: Place, pod: Pod) -> bool:
        """The first new pod of the controller is the replacement. Replicas cannot be told apart."""
        if place.replacement:
            return place.replacement.uid == pod.uid
        if pod.owner != place.pod.owner or pod.namespace != place.pod.namespace:
            return False
        named = bool(pod.owner and pod.owner.kind == "StatefulSet")
        taken = any(each.replacement and each.replacement.uid == pod.uid for each in self.open)
        return not (pod.uid in place.known or taken or (named and pod.name != place.pod.name))

    def _is_claimed(self, pod: Pod) -> bool:
        placed = self._cluster.placed.get(pod.uid)
        return placed is not None and not placed.reserved

    def _hand_over(self, place: Place, member: Member) -> None:
        self._let_go(place, "")
        if (placed := self._on_its_node(place, member.pod)) is None:
            self._go_back(place, f"{member.pod.key} does not fit on {place.node}")
            if place in self.open:
                self._hand_over(place, member)
            return
        plan = Plan(Purpose.ADMISSION, needed=1, hold=ALL_BUT_SYSTEM_CRITICAL)
        place.steering, member.pinned_to = plan, place.node
        self._planner.start(plan, [placed], displace=False)

    def _go_back(self, place: Place, why: str) -> None:
        """Hold the pod's old room in place of the new, before the unit that waits can take it."""
        gone_back, place.problem = place.node == place.pod.node_name, place.problem or why
        self._let_go(place, why)
        place.node = place.pod.node_name
        if place.replacement and place.replacement.uid not in self._units.members:
            place.replacement = None
        if place.plan:
            self._planner.cancel(place.plan, why)
        if gone_back or (placed := self._on_its_node(place, placeholder(place.pod))) is None:
            self.release(place, why)
        else:
            self._claim(place, placed)

    def _on_its_node(self, place: Place, pod: Pod) -> Pod | None:
        """The pod in the place, if it fits there once all that are leaving or moving have gone."""
        if (node := self._cluster.nodes.get(place.node)) is None:
            return None
        try:
            with self._planner.after_departures([pod.on(place.node, {})]):
                for each in (place.pod, *self._planner.waiting_for_room()):
                    self._cluster.lift(each.uid)
                return (
                    self._evaluator.assign(pod, node) if self._evaluator.fits(pod, node) else None
                )
        except PluginError:
            return None

    def _let_go(self, place: Place, why: str) -> None:
        if place.claim:
            self._planner.release_place(place.claim, End.FAILED if why else End.REPLACED, why)
        if place.steering:
            self._planner.cancel(place.steering, why)
        if member := self._units.members.get(place.replacement.uid) if place.replacement else None:
            member.pinned_to = ""
        place.claim = place.steering = None
