"""Trying moves on the cache, with every filter. Nothing here outlasts its trial."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pilotage.cluster import Cluster, Floats, Mask, Nodes
from pilotage.engine.placement.domains import Domains
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.placement.gang_layout import GangPlacer
from pilotage.engine.placement.request import GangLayout, GangRequest
from pilotage.engine.placement.room import RoomEstimates, checked
from pilotage.engine.runtime.profiles import Profiles
from pilotage.framework.upstream import RESOURCE_FIT
from pilotage.model import Pod

# Begins the UID of a placeholder, and is followed by that of its pod.
PLACEHOLDER = "place-for/"


def placeholder(pod: Pod) -> Pod:
    """What stands for the pod's replacement."""
    return replace(pod.unbound(), uid=PLACEHOLDER + pod.uid)


class Relocation(NamedTuple):
    """A running `pod`, and its placeholder on the node that it is to go to."""

    pod: Pod
    place: Pod


class Proven(NamedTuple):
    """The `moves` work in this order, each after the one before, and the `placed` pods then fit."""

    moves: list[Relocation]
    placed: list[Pod]


class Trials:
    """But for `after`, call its methods in a trial. `count` is a measure of the work so far."""

    def __init__(
        self,
        cluster: Cluster,
        profiles: Profiles,
        evaluator: Evaluator,
        room: RoomEstimates,
        placer: Callable[[GangRequest], GangPlacer],
    ) -> None:
        self.cluster, self.evaluator, self.placer = cluster, evaluator, placer
        self.count, self._profiles, self._room = 0, profiles, room

    @property
    def domains(self) -> Domains:
        return Domains(self.cluster, self._profiles)

    @contextmanager
    def after(
        self, lifted: Iterable[Pod], moves: Iterable[Relocation] = (), placed: Iterable[Pod] = ()
    ) -> Iterator[None]:
        """A trial in which those pods are gone, moved and placed."""
        self.count += 1
        with self.cluster.trial():
            for each in lifted:
                self.cluster.lift(each.uid)
            self.apply(moves, placed)
            yield

    def apply(self, moves: Iterable[Relocation], placed: Iterable[Pod] = ()) -> None:
        for pod, place in moves:
            self.cluster.lift(pod.uid)
            self.cluster.place(place)
        for each in placed:
            self.cluster.place(each)

    def amounts(self, pod: Pod) -> dict[str, int]:
        """What NodeResourcesFit holds against a node for it."""
        return dict(checked(self._room.need_of(pod)))

    def slots(self, pod: Pod, nodes: Nodes, *, empty: bool = False) -> Floats:
        """How many such pods each node takes, by resources, selectors and taints."""
        allowed = np.zeros(len(self.cluster.present))
        allowed[self._room.nodes.rows] = self._room.allowed(self._room.need_of(pod)) * 2**20
        slots: Floats = nodes.pick(allowed)
        for resource, amount in self.amounts(pod).items():
            room = nodes.allocatable(resource) if empty else nodes.free(resource)
            slots = np.minimum(slots, np.maximum(room, 0) // amount)
        return slots

    def shares_devices(self, pod: Pod) -> bool:
        """Whether a plugin counts what it asks for, so that sums do not say where it fits."""
        return not self.evaluator.counted(pod).isdisjoint(pod.requests)

    def would_take(self, pod: Pod, nodes: Nodes) -> Mask:
        """The nodes that would take a running pod's replacement, given the resources."""
        with self.after([pod]):
            found = self.evaluator.filter(placeholder(pod), nodes, exhaustive=True).found
        takes = np.ones(len(nodes), np.bool_)
        for plugin, each in found:
            takes &= plugin == RESOURCE_FIT or ~each.mask
        return takes

    def taking(self, pod: Pod, nodes: Nodes) -> Nodes:
        """The other nodes that take the replacement of a pod that has been lifted."""
        new = placeholder(pod)
        fits = self.evaluator.filter(new, nodes).fits & ~self.evaluator.unknown_on(new, nodes)
        return nodes.where(fits & ~nodes.pick(self.cluster.named([pod.node_name])))

    def move(self, pod: Pod, nodes: Nodes) -> Relocation | None:
        """Move it to the fullest of these nodes that takes it, if one does."""
        rewind, new = self.cluster.checkpoint(), placeholder(pod)
        self.cluster.lift(pod.uid)
        if not (feasible := self.taking(pod, nodes)):
            rewind()
            return None
        node = feasible[int(self.spare(pod, feasible).argmin())]
        self.cluster.place(place := self.evaluator.assign(new, node))
        return Relocation(pod, place)

    def spare(self, pod: Pod, nodes: Nodes) -> Floats:
        """The free part of each node, in what the pod asks for. Devices count most."""
        spare = np.zeros(len(nodes))
        for name in self.amounts(pod).keys() - {"pods"}:
            part = nodes.free(name) / np.maximum(nodes.allocatable(name), 1)
            spare += np.round(part * (1e9 if "/" in name else 1e6))
        return spare

    def in_order(self, wanted: Sequence[tuple[Pod, str]]) -> list[Relocation]:
        """Make as many of these moves as can be, each once its node has the room."""
        done: list[Relocation] = []
        while wanted:
            waiting = []
            for pod, name in wanted:
                node, there = self.cluster.nodes.get(name), pod.uid in self.cluster.placed
                if node and there and (made := self.move(pod, self.cluster.only(node))):
                    done.append(made)
                else:
                    waiting.append((pod, name))
            wanted = waiting if len(waiting) < len(wanted) else ()
        return done

    def lay_out(self, request: GangRequest, nodes: Nodes | None = None) -> GangLayout:
        """Where the unit would go, among these nodes or all."""
        with self.cluster.trial():
            placer = self.placer(request)
            if nodes is None:
                return placer.best()
            layout = GangLayout(None)
            for domain, part in placer.domains(nodes):
                for pack in (True, False):
                    with self.cluster.trial():
                        layout = placer.fill(domain, part, request.needed, pack=pack)
                    if len(layout.placed) >= request.needed:
                        return layout
            return layout

    def all_fit(self, placed: Sequence[Pod]) -> bool:
        """Whether each would be let in beside all the others, which are in their places."""
        return all(self.evaluator.fits_where_placed(e) and self._is_sure(e) for e in placed)

    def _is_sure(self, placed: Pod) -> bool:
        """Nothing is moved on a guess about devices."""
        if not self.cluster.devices.wanted_by(placed):
            return True
        with self.after([placed]):
            return not self.evaluator.unknown_on(
                placed, self.cluster.known([placed.node_name])
            ).any()
