"""What a placement costs: the worth that a node loses by it. Equal nodes are judged once."""

from itertools import chain, compress

import numpy as np

from pilotage.framework import Floats, Ints, Mask, NodeInfo, Nodes, Pod
from pilotage_plugins.gpu.devices import Choice, after
from pilotage_plugins.gpu.fleet import DeviceState, Fleet
from pilotage_plugins.gpu.mix import Mix, Shape
from pilotage_plugins.gpu.needs import ONE_GPU, Need
from pilotage_plugins.gpu.worth import Usable, Worth

MAX_SHAPES = 256
# How many pods of a shape that was never seen are taken to have come.
UNSEEN_COUNT = 0.3
MAX_COSTS = 512
REWEIGH_EVERY = 200
# Among equal losses the fullest node wins, which keeps room for sizes that were never seen.
TIGHTNESS = 0.0015
TYPICAL_MILLICORES, TYPICAL_GPUS = 128_000, 8


# A node's device state, spare CPU, spare memory and region.
_State = tuple[DeviceState, int, int, int]


class Packer:
    def __init__(self, fleet: Fleet) -> None:
        self.mix = Mix()
        self._fleet, self._cluster = fleet, fleet.cluster
        self._stamp, self._due = (-1, -1), 0
        self._usable = Usable(())
        self._worth = Worth((), np.zeros((1, 0), np.bool_), self._usable)
        self._reaches: dict[object, Mask] = {}
        self._unseen: list[Shape] = []
        self._regions: list[int] = []
        self._codes: Ints = np.zeros(0, np.int64)
        self._code_of: dict[_State, int] = {}
        # By the code of a state. A cost that has not been worked out yet is NaN.
        self._device_states: list[DeviceState] = []
        self._spare: Floats = np.zeros((2, 0))
        self._region_of: Ints = np.zeros(0, np.int64)
        self._values: Floats = np.zeros(0)
        self._unvalued: list[int] = []
        self._costs: dict[tuple[int, int, Need | None], Floats] = {}

    @classmethod
    def of(cls, fleet: Fleet) -> "Packer":
        """One for all profiles, as their pods compete for the same GPUs."""
        if not isinstance(fleet.chooser, cls):
            fleet.chooser = cls(fleet)
        return fleet.chooser

    def costs(self, pod: Pod, need: Need | None, nodes: Nodes) -> Floats:
        """0 on a node that has no GPUs."""
        self._sync()
        key = pod.requests.get("cpu", 0), pod.requests.get("memory", 0), need
        if (known := self._costs.get(key)) is None:
            if len(self._costs) >= MAX_COSTS:
                self._costs.clear()
            known = self._costs[key] = np.full(len(self._values), np.nan)
            known[0] = 0
        codes = nodes.pick(self._codes)
        costs = known.take(codes)
        if len(missing := codes.compress(np.isnan(costs))):
            distinct = np.bincount(missing).nonzero()[0] if len(missing) > 1 else missing
            self._work_out(distinct, known, *key)
            costs = known.take(codes)
        return costs

    def choose(self, pod: Pod, node: NodeInfo, need: Need, ways: list[Choice]) -> Choice:
        self._sync()
        gpus = self._fleet.inventory(node).gpus
        states = [self._fleet.state_of(after(gpus, need, way)) for way in ways]
        left = (node.free(name) - pod.requests.get(name, 0) for name in ("cpu", "memory"))
        spare = np.array([[max(each, 0)] * len(ways) for each in left], np.float64)
        regions = np.full(len(ways), self._regions[node.row])
        values = self._worth.of(states, spare, regions)
        return ways[int(values.round(9).argmax())]

    def _work_out(
        self, codes: Ints, known: Floats, cpu: int, memory: int, need: Need | None
    ) -> None:
        """One batch values the outcomes, and the states that have no value yet."""
        states = outcomes = [*map(self._device_states.__getitem__, codes.tolist())]
        firsts, owners, starts = states, codes, None
        if need:
            ways = [*map(self._fleet.outcomes(need).__getitem__, states)]
            firsts = outcomes = [*chain.from_iterable(ways)]
            if len(outcomes) > len(states):
                counts = np.array([*map(len, ways)])
                firsts, owners = [each[0] for each in ways], codes.repeat(counts)
                starts = counts.cumsum() - counts
        new, self._unvalued, count = self._unvalued, [], len(outcomes)
        batch = np.concatenate((owners, new)) if new else owners
        spare = self._spare.take(batch, axis=1)
        spare[0, :count] -= cpu
        spare[1, :count] -= memory
        np.maximum(spare, 0, out=spare)  # A node can hold more than it offers.
        values = self._worth.of(
            outcomes + [self._device_states[code] for code in new],
            spare,
            self._region_of.take(batch),
        )
        self._values[batch[count:]] = values[count:]
        best, millicores = values[:count], spare[0, :count]
        if starts is not None:
            best, millicores = np.maximum.reduceat(best, starts), millicores.take(starts)
        tightness = np.array([devices.free for devices in firsts])
        tightness += millicores * (TYPICAL_GPUS / TYPICAL_MILLICORES)
        tightness *= TIGHTNESS / TYPICAL_GPUS
        # In whole billionths, so that rounding errors break no tie.
        known[codes] = np.rint((self._values.take(codes) - best + tightness) * 1e9)

    def _sync(self) -> None:
        fleet = self._fleet
        fleet.sync()
        crowded = len(self._device_states) + len(fleet.moved) > len(self._values)
        if crowded or self.mix.learnt >= self._due or self._stamp != (fleet.epoch, fleet.layout):
            self._reweigh()
        while fleet.moved:
            row, node = fleet.moved.popitem()
            state = self._state(node, fleet.device_states[fleet.codes[row]])
            code = self._codes[row] = self._code_of.setdefault(state, len(self._device_states))
            if code == len(self._device_states):
                self._device_states.append(state[0])
                _, self._spare[0, code], self._spare[1, code], self._region_of[code] = state
                self._unvalued.append(code)

    def _state(self, node: NodeInfo, devices: DeviceState) -> _State:
        if not devices.gpus:
            return self._fleet.device_states[0], 0, 0, 0
        return devices, node.free("cpu"), node.free("memory"), self._regions[node.row]

    def _reweigh(self) -> None:
        fleet, mix = self._fleet, self.mix
        common: list[tuple[Shape, float]] = [*mix.counts.most_common(MAX_SHAPES)]
        common = common or [(self._guess(), 1)]
        if self._stamp != (fleet.epoch, fleet.layout):
            self._unseen = self._largest()
        common += ((shape, UNSEEN_COUNT) for shape in self._unseen)
        shapes = [shape for shape, _ in common]
        needs = dict.fromkeys(shape.need for shape in shapes)
        if self._stamp[0] != fleet.epoch or not needs.keys() <= self._usable.index.keys():
            self._usable = Usable(list(needs))
        if self._stamp != (fleet.epoch, fleet.layout):
            self._reaches = {}
        self._worth = Worth(shapes, self._divide(shapes), self._usable)
        self._stamp = fleet.epoch, fleet.layout
        self._due = mix.learnt + min(max(mix.learnt // 10, 1), REWEIGH_EVERY)

        self._number_states()
        free = np.array([devices.free for devices in self._device_states])
        live = free.nonzero()[0]
        states, nodes = (
            [self._device_states[code] for code in live.tolist()],
            np.bincount(self._codes)[live],
        )
        spare = np.maximum(self._spare.take(live, axis=1), 0)
        by_shape = self._worth.by_shape(states, spare, self._region_of[live])
        counts = np.array([count for _, count in common], np.float64)
        self._worth.weigh(counts, nodes @ by_shape, float(nodes @ free[live]))
        self._values, self._unvalued = np.zeros(len(self._region_of)), []
        self._values[live] = by_shape @ self._worth.weights
        self._costs = {}

    def _guess(self) -> Shape:
        """Until a GPU pod is seen: one GPU, with half the CPU and memory that the leanest has."""
        fleet, nodes = self._fleet, self._cluster.all_nodes()
        gpus = np.array(
            [len(fleet.device_states[code].gpus) for code in nodes.pick(fleet.codes)], np.int64
        )
        cpu, memory = (
            min((nodes.allocatable(name)[gpus > 0] // (2 * gpus[gpus > 0])).tolist(), default=0)
            for name in ("cpu", "memory")
        )
        return Shape(cpu, memory, ONE_GPU, None)

    def _largest(self) -> list[Shape]:
        """A pod that would fill the largest node, if that has several GPUs.

        Such pods are rare, and by the time that the first comes the few large nodes are broken up.
        """
        fleet = self._fleet
        sizes = (
            (
                len(fleet.device_states[fleet.codes[node.row]].gpus),
                *(node.allocatable.get(name, 0) for name in ("cpu", "memory")),
            )
            for node in self._cluster.nodes.values()
        )
        gpus, cpu, memory = max(sizes, default=(0, 0, 0))
        need = Need((ONE_GPU.asks[0]._replace(devices=gpus),))
        return [Shape(cpu * 9 // 10, memory * 9 // 10, need, None)] if gpus > 1 else []

    def _number_states(self) -> None:
        """Afresh, which forgets the states that no node is in. 0 stands for having no GPUs."""
        fleet = self._fleet
        code_of = self._code_of = {(fleet.device_states[0], 0, 0, 0): 0}
        nodes, present = self._cluster.all_nodes(), self._cluster.present
        states = zip(
            map(fleet.device_states.__getitem__, nodes.pick(fleet.codes).tolist()),
            nodes.free("cpu").tolist(),
            nodes.free("memory").tolist(),
            compress(self._regions, present.tolist()),
            strict=True,
        )
        self._codes = np.zeros_like(fleet.codes)
        self._codes[present] = [
            code_of.setdefault(each, len(code_of)) if each[0].gpus else 0 for each in states
        ]
        self._device_states = [state[0] for state in code_of]
        fleet.moved.clear()
        facts = np.zeros((len(code_of) + 4 * REWEIGH_EVERY, 3))
        facts[: len(code_of)] = [state[1:] for state in code_of]
        self._spare, self._region_of = facts[:, :2].T.copy(), facts[:, 2].astype(np.int64)

    def _divide(self, shapes: list[Shape]) -> Mask:
        """Put nodes that admit the same shapes in one region, and say which each admits."""
        cluster, known = self._cluster, self._reaches
        reaches: dict[object, Mask] = {None: np.ones(len(self._fleet.codes), np.bool_)}
        for shape in shapes:
            if shape.reach not in reaches:
                pod, column = self.mix.samples[shape], known.get(shape.reach)
                if column is None:
                    column = cluster.selected_by(pod) & ~cluster.repelling(pod)
                reaches[shape.reach] = column
        self._reaches = reaches
        columns = np.array(list(reaches.values()))
        packed = np.ascontiguousarray(np.packbits(columns, axis=0).T)
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, first, regions = np.unique(keys, return_index=True, return_inverse=True)
        self._regions = regions.tolist()
        number = {reach: at for at, reach in enumerate(reaches)}
        return np.ascontiguousarray(columns[:, first][[number[each.reach] for each in shapes]].T)
