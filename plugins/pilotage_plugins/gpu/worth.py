"""What the GPUs that are left on a node are worth to the pods that are likely to come."""

from collections.abc import Sequence

import numpy as np

from pilotage.framework import Floats, Ints, Mask
from pilotage_plugins.gpu.devices import Gpu
from pilotage_plugins.gpu.fleet import DeviceState
from pilotage_plugins.gpu.mix import Shape
from pilotage_plugins.gpu.needs import Need

# How much of a GPU's worth rests on there being CPU and memory to use it with.
BALANCE = 0.4
# A shape gains weight as the GPUs that it can use become few among the free ones.
SCARCITY_POWER = 1.8
SCARCITY_DAMPING = 50


class Usable:
    """For each device state and need: the free GPU that could serve it, and what one takes.

    A pod with several containers is represented by the largest of them.
    """

    def __init__(self, needs: Sequence[Need]) -> None:
        self.index = {need: number for number, need in enumerate(needs)}
        self._asks = [
            (need, max(need.asks, key=lambda ask: (ask.devices, ask.percent, ask.mib)))
            for need in needs
        ]
        self._devices = np.array([ask.devices for _, ask in self._asks])
        self._by_gpu: dict[Gpu, Floats] = {}
        self._rows: dict[DeviceState, int] = {}
        self._table = np.zeros((64, 2, len(needs)))

    def of(self, states: Sequence[DeviceState]) -> Floats:
        known = self._rows
        if new := [devices for devices in dict.fromkeys(states) if devices not in known]:
            self._add(new)
        return self._table.take([known[devices] for devices in states], axis=0)

    def _add(self, states: list[DeviceState]) -> None:
        start, end = len(self._rows), len(self._rows) + len(states)
        if end > len(self._table):
            self._table = np.resize(self._table, (2 * end, *self._table.shape[1:]))
        nothing = np.zeros((3, len(self._asks)))
        parts: list[Floats] = []
        starts = []
        for row, devices in enumerate(states, start):
            self._rows[devices] = row
            starts.append(len(parts))
            parts += [self._one(gpu) for gpu in devices.gpus if gpu.used_mib < gpu.mib] or [nothing]
        fitting, free, taken = np.add.reduceat(np.array(parts), starts).transpose(1, 0, 2)
        self._table[start:end, 0] = free * (fitting >= self._devices)
        self._table[start:end, 1] = taken * self._devices / np.maximum(fitting, 1)

    def _one(self, gpu: Gpu) -> Floats:
        if (found := self._by_gpu.get(gpu)) is None:
            found = self._by_gpu[gpu] = np.zeros((3, len(self._asks)))
            for number, (need, ask) in enumerate(self._asks):
                if gpu.suits(need, ask) and not gpu.lacks(ask):
                    found[:, number] = 1, gpu.free, gpu.part(gpu.mib_for(ask), ask.cores)
        return found


class Worth:
    """`allowed` has a row for each region of nodes, which says what shapes may go there."""

    def __init__(self, shapes: Sequence[Shape], allowed: Mask, usable: Usable) -> None:
        self.weights: Floats = np.zeros(len(shapes))
        self._allowed, self._usable = allowed, usable
        self._needs: Ints = np.array([usable.index[each.need] for each in shapes], np.int64)
        # A hair over, so that a pod which fits exactly is not lost to rounding.
        self._per_cpu = np.array([(1 + 1e-12) / (each.cpu or 1e-9) for each in shapes])
        self._per_memory = np.array([(1 + 1e-12) / (each.memory or 1e-9) for each in shapes])

    def by_shape(self, states: Sequence[DeviceState], spare: Floats, regions: Ints) -> Floats:
        """For nodes with these device states, this spare CPU and memory, and in these regions."""
        table = self._usable.of(states)
        usable = table[:, 0].take(self._needs, axis=1)
        spare = np.maximum(spare, 0) + 1e-6  # A node can hold more than it offers.
        pods: Floats = spare[:, :1] * self._per_cpu
        np.minimum(pods, spare[:, 1:] * self._per_memory, out=pods)
        fits = pods >= 1
        fits &= self._allowed.take(regions, axis=0)
        usable *= fits
        pods *= table[:, 1].take(self._needs, axis=1)
        np.minimum(pods, usable, out=pods)
        # In place, as this is where the time goes: usable + BALANCE * (pods - usable).
        pods -= usable
        pods *= BALANCE
        pods += usable
        return pods

    def of(self, states: Sequence[DeviceState], spare: Floats, regions: Ints) -> Floats:
        return self.by_shape(states, spare, regions) @ self.weights

    def weigh(self, counts: Floats, usable: Floats, free: float) -> None:
        """From how often each shape came, how much GPU it could use, and how much is free."""
        scarcity = (free + SCARCITY_DAMPING) / (usable + SCARCITY_DAMPING)
        self.weights = counts / max(counts.sum(), 1) * scarcity**SCARCITY_POWER
