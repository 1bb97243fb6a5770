"""What the GPUs that are left on a node are worth to the pods that are likely to come."""

from collections.abc import Sequence
from itertools import filterfalse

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
        self._table = np.zeros((2, 64, len(needs)))
        self._nothing = np.zeros((3, len(needs)))

    def of(self, states: Sequence[DeviceState]) -> Floats:
        known = self._rows
        if new := [*filterfalse(known.__contains__, states)]:
            self._add([*dict.fromkeys(new)])
        rows = np.fromiter(map(known.__getitem__, states), np.int64, len(states))
        return self._table.take(rows, axis=1)

    def _add(self, states: list[DeviceState]) -> None:
        start, end = len(self._rows), len(self._rows) + len(states)
        if end > self._table.shape[1]:
            self._table = np.pad(self._table, ((0, 0), (0, end), (0, 0)))
        nothing = self._nothing
        parts: list[Floats] = []
        starts = []
        for row, devices in enumerate(states, start):
            self._rows[devices] = row
            starts.append(len(parts))
            parts += [self._one(gpu) for gpu in devices.gpus if gpu.used_mib < gpu.mib] or [nothing]
        fitting, free, taken = np.add.reduceat(np.array(parts), starts).transpose(1, 0, 2)
        self._table[0, start:end] = free * (fitting >= self._devices)
        self._table[1, start:end] = taken * self._devices / np.maximum(fitting, 1)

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
        self._usable_weights = self._used_weights = self.weights
        self._barred, self._usable = None if allowed.all() else ~allowed, usable
        self._needs: Ints = np.array([usable.index[each.need] for each in shapes], np.int64)
        asked = [each.cpu or 1e-9 for each in shapes], [each.memory or 1e-9 for each in shapes]
        # A hair over, so that a pod which fits exactly is not lost to rounding.
        self._per_cpu, self._per_memory = (1 + 1e-12) / np.array(asked)

    def by_shape(self, states: Sequence[DeviceState], spare: Floats, regions: Ints) -> Floats:
        """For nodes with these device states, in these regions. `spare` has CPU, then memory."""
        usable, used = self._parts(states, spare, regions)
        return (1 - BALANCE) * usable + BALANCE * used

    def of(self, states: Sequence[DeviceState], spare: Floats, regions: Ints) -> Floats:
        """`by_shape`, weighted and added up."""
        usable, used = self._parts(states, spare, regions)
        worth: Floats = usable.dot(self._usable_weights) + used.dot(self._used_weights)
        return worth

    def _parts(
        self, states: Sequence[DeviceState], spare: Floats, regions: Ints
    ) -> tuple[Floats, Floats]:
        """The GPU that each shape could use on each node, and how much of it has CPU and memory."""
        usable, taken = self._usable.of(states)
        usable, spare = usable.take(self._needs, axis=1), spare[:, :, None] + 1e-6
        pods: Floats = spare[0] * self._per_cpu
        np.minimum(pods, spare[1] * self._per_memory, out=pods)
        np.putmask(usable, pods < 1, 0)
        if self._barred is not None:
            np.putmask(usable, self._barred.take(regions, axis=0), 0)
        pods *= taken.take(self._needs, axis=1)
        return usable, np.minimum(pods, usable, out=pods)

    def weigh(self, counts: Floats, usable: Floats, free: float) -> None:
        """From how often each shape came, how much GPU it could use, and how much is free."""
        scarcity = (free + SCARCITY_DAMPING) / (usable + SCARCITY_DAMPING)
        self.weights = counts / max(counts.sum(), 1) * scarcity**SCARCITY_POWER
        self._usable_weights = (1 - BALANCE) * self.weights
        self._used_weights = BALANCE * self.weights
