"""Reservations: room that is held for a unit while the pods in it end by themselves."""

import math
import numbers
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.gangs.gangs import Gangs
from pilotage.engine.ledger import ALL_BUT_SYSTEM_CRITICAL, Ledger, State
from pilotage.engine.pacing import rest_until
from pilotage.engine.placement.evaluator import QUEUE, Evaluator
from pilotage.engine.placement.request import GangRequest
from pilotage.engine.placement.room import Need, RoomEstimates
from pilotage.engine.plan import Domain, Plan, Purpose
from pilotage.engine.planner import Planner
from pilotage.engine.queue.entries import Entry, Order
from pilotage.engine.queue.lanes import Lanes
from pilotage.engine.queue.soonest import NO_WAIT, Ends, Forecast, Wait, Waiting, soonest
from pilotage.engine.runtime.hooks import Hook, NonsenseError
from pilotage.engine.runtime.results import Verdicts
from pilotage.engine.unit import Unit
from pilotage.framework import SKIP, Rejection, WaitFor
from pilotage.model import Pod
from pilotage.model.errors import quoted

RESERVED = "node(s) were reserved for pods ahead in Pilotage's queue"
MAX_FORECASTS = 32
# How many of a gang's topology domains are laid out, best first, before the search gives up.
MAX_DOMAINS = 8


@dataclass(eq=False)
class Reservation:
    """It is also the `Hold` of its plan's claims. `start` is infinite if nobody knows it.

    `basis` is what it was worked out from. While that stays the same, so does the reservation.
    """

    entry: Entry
    rule: WaitFor
    ends: Ends
    gives_way: Callable[["Reservation", Pod], bool]
    plan: Plan = field(init=False)
    start: float = math.inf
    nodes: set[str] = field(default_factory=set)
    basis: Hashable = None
    rests_until: float = 0

    def yields_to(self, pod: Pod) -> bool:
        return self.gives_way(self, pod)


class Reservations:
    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        ledger: Ledger,
        evaluator: Evaluator,
        planner: Planner,
        gangs: Gangs,
        room: RoomEstimates,
        order: Order,
        lanes: Lanes,
    ) -> None:
        self._cluster, self._clock, self._ledger, self._evaluator = (
            cluster,
            clock,
            ledger,
            evaluator,
        )
        self._planner, self._gangs, self._room = planner, gangs, room
        self._order, self._lanes = order, lanes
        self._forecasts: dict[Hashable, Forecast] = {}

    @property
    def all(self) -> list[Reservation]:
        return [each for each in self._ledger.by_hold if isinstance(each, Reservation)]

    def of(self, unit: Unit) -> Reservation | None:
        return next((each for each in self.all if each.entry.unit is unit), None)

    def lets_pass(self, reservation: Reservation, entry: Entry) -> bool:
        """A unit may use the room if it is ahead, or will have ended by the planned start.

        So may the missing members of a running gang: the reservation may be waiting for its end.
        """
        holder = reservation.entry
        if (
            entry.completes
            or entry.unit is holder.unit
            or ALL_BUT_SYSTEM_CRITICAL.yields_to(entry.view.pods[0])
        ):
            return True
        if self._clock.now() < reservation.start < math.inf:
            ends = reservation.ends(entry.view.pods)
            if all(each is not None and each <= reservation.start for each in ends):
                return True
        return self._order.is_ahead(entry, holder)

    def contenders(self, entry: Entry) -> int:
        """How many units ahead hold nodes that this one could use."""
        ahead = [
            each.nodes
            for each in self.all
            if each.entry.unit is not entry.unit and self._order.is_ahead(each.entry, entry)
        ]
        if not ahead:
            return 0
        room = self._room
        usable = room.nodes.where(room.capacity(_largest(entry)[0]) > 0)
        return sum(bool(usable.pick(self._cluster.named(nodes)).any()) for nodes in ahead)

    def hold(self, entry: Entry, hook: Hook, rule: WaitFor) -> bool:
        """Make, move or keep the unit's reservation. It has none if no pods' end would do."""
        kept, started = self.of(entry.unit), self._clock.now()
        if kept and kept.entry is entry and started < kept.rests_until:
            return True
        reservation = kept or Reservation(entry, rule, _ends(hook, rule), self._gives_way)
        reservation.entry, reservation.rule, reservation.ends = entry, rule, _ends(hook, rule)
        found = self._work_out(reservation)
        reservation.rests_until = rest_until(started, self._clock.now())
        if not found:
            self.drop(entry.unit, "no pods that will end would make room for it")
        elif not kept:
            for other in self.all:
                if self.contenders(other.entry) >= other.rule.limit:
                    self.drop(other.entry.unit, "a unit that is ahead has reserved")
        return found

    def drop(self, unit: Unit, why: str) -> None:
        if reservation := self.of(unit):
            self._planner.cancel(reservation.plan, why)

    def blame(self, pod: Pod, verdicts: Verdicts) -> None:
        """Where a pod lacks only reserved room, say so: the node looks free to everyone else."""
        if not self._ledger.by_hold or verdicts.feasible or not self.all:
            return
        room, need = self._room, self._room.need_of(pod)
        column = np.zeros(len(self._cluster.present), np.bool_)
        column[room.nodes.rows] = (room.slots(need) == 0) & (room.slots(need, lent=True) > 0)
        holders = {
            name: each.entry.view.key
            for each in self.all
            if not each.yields_to(pod)
            for name in each.nodes
        }
        if (mask := verdicts.nodes.pick(column & self._cluster.named(holders))).any():
            detail = lambda node: f"it is reserved for {holders[node.name]}"  # noqa: E731
            verdicts.add(QUEUE, Rejection(mask, RESERVED, detail=detail, early=True))

    def note_bound(self, pod: Pod) -> None:
        """A pod that comes to reserved room may put the start off, or for ever."""
        if any(pod.node_name in each.nodes for each in self.all):
            self._clock.eased()

    def forget_forecasts(self) -> None:
        """A pod's end may have changed with nothing on its node, as when its Job was edited."""
        self._forecasts.clear()

    def _gives_way(self, reservation: Reservation, pod: Pod) -> bool:
        """A pod that was given a place there keeps it, though its deadline or key has moved on."""
        claim = self._ledger.claims.get(pod.uid)
        if claim and claim.state is not State.HELD and claim.pod.node_name in reservation.nodes:
            return True
        return self.lets_pass(reservation, self._lanes.entry_for(pod))

    def _work_out(self, reservation: Reservation) -> bool:
        entry, (need, count) = reservation.entry, _largest(reservation.entry)
        capacity, request = self._room.capacity(need), self._gangs.request_for(entry.pod)
        if capacity.sum() < count:
            return False
        usable, held = self._room.nodes.where(capacity > 0), reservation.nodes
        request = request._replace(members=[replace(p, reserved=True) for p in request.members])
        own = self._gangs.members_with(entry.pod)
        forecast_for = partial(self._forecast, reservation, request.needed)
        with self._evaluator.view(request.weakest):
            placer, forecast = self._gangs.placer(request), forecast_for(need)
            options = [
                (_total(places), {name for _, name in places}, domain)
                for domain, nodes in placer.domains(usable)
                if (places := soonest(forecast, nodes, count, held))
            ]
            options.sort(key=lambda each: (each[0], each[1].isdisjoint(held)))
            basis = self._basis(entry, options[0][0], options[0][1]) if options else None
            if basis is None or basis == reservation.basis:
                return basis is not None
            everywhere = dict(placer.domains(self._cluster.all_nodes()))
            for _, _, domain in options[:MAX_DOMAINS]:
                waiting = Waiting(
                    self._cluster, self._evaluator, self._room, forecast_for, held, own
                )
                if placed := self._lay_out(request, domain, everywhere[domain], waiting):
                    break
            else:
                return False
        reservation.start, reservation.nodes = waiting.cost.until, {p.node_name for p in placed}
        # If the filters had other ideas than the forecast, it says nothing of when to look again.
        reservation.basis = basis if options[0][1] <= reservation.nodes else None
        self._claim(reservation, placed)
        return True

    def _lay_out(
        self, request: GangRequest, domain: Domain | None, nodes: Nodes, waiting: Waiting
    ) -> list[Pod]:
        with self._cluster.trial():
            layout = self._gangs.placer(request).fill(domain, nodes, request.needed, room=waiting)
            fits = len(layout.placed) >= request.needed and self._fit_as_usage(layout.placed)
        return layout.placed if fits else []

    def _fit_as_usage(self, placed: list[Pod]) -> bool:
        """Reserved room counts against no share, so members that passed singly may not together."""
        for each in placed[:-1]:
            self._cluster.lift(each.uid)
            self._cluster.place(replace(each, reserved=False))
        return len(placed) == 1 or self._evaluator.fits_where_placed(placed[-1], recheck=True)

    def _basis(self, entry: Entry, wait: Wait, nodes: set[str]) -> Hashable:
        pods = frozenset(uid for name in nodes for uid in self._cluster.nodes[name].by_uid)
        versions = self._cluster.nodes_version, self._clock.outside_epoch
        return entry, wait, frozenset(nodes), pods, versions

    def _claim(self, reservation: Reservation, placed: list[Pod]) -> None:
        entry, kept = reservation.entry, reservation in self._ledger.by_hold
        if kept and _places(reservation.plan.placed) == _places(placed):
            return
        gang = entry.unit.gang if entry.together else ""
        if kept:
            self._planner.cancel(reservation.plan, "its reservation has moved")
        reservation.plan = Plan(
            Purpose.RESERVATION, needed=len(placed), gang=gang, hold=reservation
        )
        self._planner.start(reservation.plan, placed, displace=False)

    def _forecast(self, reservation: Reservation, most: int, need: Need) -> Forecast:
        key = reservation.rule.ends, need, most
        forecast = self._forecasts.pop(key, None) or Forecast(need, reservation.ends, most)
        self._forecasts[key] = forecast
        if len(self._forecasts) > MAX_FORECASTS:
            del self._forecasts[next(iter(self._forecasts))]
        return forecast


def _largest(entry: Entry) -> tuple[Need, int]:
    """The need that is hardest to meet, and how many pods have it at least."""

    def weight(each: tuple[Need, int]) -> tuple[bool, int, int]:
        requests = each[0].requests
        devices = sum(amount for name, amount in requests.items() if "/" in name)
        return entry.size.least(each[1]) > 0, devices, requests.get("cpu", 0)

    need, count = max(entry.size.counts, key=weight)
    return need, max(entry.size.least(count), 1)


def _total(places: list[tuple[Wait, str]]) -> Wait:
    return reduce(Wait.plus, (wait for wait, _ in places), NO_WAIT)


def _places(placed: list[Pod]) -> dict[str, str]:
    return {each.uid: each.node_name for each in placed}


def _ends(hook: Hook, rule: WaitFor) -> Ends:
    """The rule's function, under its plugin's deadline. If it fails, no pod is taken to end."""

    def checked(pods: Sequence[Pod]) -> list[Any]:
        times = list(map(rule.ends, pods))
        for each in times:
            if each is not None and not (isinstance(each, numbers.Real) and not math.isnan(each)):
                raise NonsenseError(f"`ends` returned {quoted(each)}, where a time is expected")
        return times

    def ends(pods: Sequence[Pod]) -> list[float | None]:
        times = hook.callback(checked, pods)
        return [None] * len(pods) if times is SKIP else times

    return ends
