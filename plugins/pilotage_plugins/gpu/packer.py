"""What a placement costs: the worth that a node loses by it. Equal nodes are judged once."""

from typing import NamedTuple

import numpy as np

from pilotage.framework import Floats, Ints, Mask, NodeInfo, Nodes, Pod
from pilotage_plugins.gpu.devices import Choice, after
from pilotage_plugins.gpu.fleet import Bank, Fleet
from pilotage_plugins.gpu.mix import Mix, Shape
from pilotage_plugins.gpu.needs import Need
from pilotage_plugins.gpu.worth import Usable, Worth

MAX_SHAPES = 256
MAX_COSTS = 512
REWEIGH_EVERY = 200
# Among equal losses the fullest node wins, which keeps room for sizes that were never seen.
TIGHTNESS = 0.0015
TYPICAL_MILLICORES, TYPICAL_GPUS = 128_000, 8


class _State(NamedTuple):
    bank: Bank
    cpu: int
    memory: int
    region: int


class Packer:
    def __init__(self, fleet: Fleet) -> None:
        self.mix = Mix()
        self._fleet, self._cluster = fleet, fleet.cluster
        self._stamp, self._due = (-1, -1), 0
        self._usable = Usable(())
        self._worth = Worth((), np.zeros((1, 0), np.bool_), self._usable)
        self._reaches: dict[object, Mask] = {}
        self._regions: list[int] = []
        self._codes: Ints = np.zeros(0, np.int64)
        self._code_of: dict[_State, int] = {}
        self._states: list[_State] = []
        # By the code of a state. NaN stands for what has not been worked out yet.
        self._values: Floats = np.zeros(0)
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
        if len(missing := codes[np.isnan(costs)]):
            self._work_out(np.flatnonzero(np.bincount(missing)).tolist(), known, *key)
            costs = known.take(codes)
        return costs

    def choose(self, pod: Pod, node: NodeInfo, need: Need, ways: list[Choice]) -> Choice:
        self._sync()
        gpus = self._fleet.inventory(node).gpus
        banks = [self._fleet.bank(after(gpus, need, way)) for way in ways]
        spare = [node.free(name) - pod.requests.get(name, 0) for name in ("cpu", "memory")]
        regions = np.full(len(ways), self._regions[node.row])
        values = self._worth.of(banks, np.array([spare] * len(ways), np.float64), regions)
        return ways[int(values.round(9).argmax())]

    def _work_out(
        self, codes: list[int], known: Floats, cpu: int, memory: int, need: Need | None
    ) -> None:
        fleet, states = self._fleet, [self._states[code] for code in codes]
        facts = np.array([state[1:] for state in states], np.float64)
        spare, regions = facts[:, :2] - (cpu, memory), facts[:, 2].astype(np.int64)
        ways = [(need and fleet.outcomes(each.bank, need)) or [each.bank] for each in states]
        left = np.array([each[0].free for each in ways])
        tightness = np.maximum(spare[:, 0], 0) / TYPICAL_MILLICORES + left / TYPICAL_GPUS
        costs = TIGHTNESS * tightness
        # Only a node that is worth something has anything to lose.
        values = self._values_of(codes)
        if live := np.flatnonzero(values).tolist():
            counts = [len(ways[at]) for at in live]
            banks, rows = [bank for at in live for bank in ways[at]], np.repeat(live, counts)
            then = self._worth.of(banks, spare[rows], regions[rows])
            costs[live] += values[live] - np.maximum.reduceat(then, np.cumsum(counts) - counts)
        known[codes] = costs.round(9)

    def _values_of(self, codes: list[int]) -> Floats:
        values = self._values.take(codes)
        if new := [codes[at] for at in np.flatnonzero(np.isnan(values)).tolist()]:
            self._values[new] = self._by_shape(new) @ self._worth.weights
            values = self._values.take(codes)
        return values

    def _by_shape(self, codes: list[int]) -> Floats:
        states = [self._states[code] for code in codes]
        facts = np.array([state[1:] for state in states], np.float64).reshape(-1, 3)
        banks = [state.bank for state in states]
        return self._worth.by_shape(banks, facts[:, :2], facts[:, 2].astype(np.int64))

    def _sync(self) -> None:
        fleet = self._fleet
        fleet.sync()
        crowded = len(self._states) + len(fleet.moved) > len(self._values)
        if crowded or self.mix.learnt >= self._due or self._stamp != (fleet.epoch, fleet.layout):
            self._reweigh()
        while fleet.moved:
            self._file(fleet.moved.popitem()[1])

    def _file(self, node: NodeInfo) -> None:
        bank, code = self._fleet.banks[self._fleet.codes[node.row]], 0
        if bank.gpus:
            state = _State(bank, node.free("cpu"), node.free("memory"), self._regions[node.row])
            code = self._code_of.setdefault(state, len(self._states))
            if code == len(self._states):
                self._states.append(state)
        self._codes[node.row] = code

    def _reweigh(self) -> None:
        fleet, mix = self._fleet, self.mix
        common = mix.counts.most_common(MAX_SHAPES)
        shapes = [shape for shape, _ in common]
        needs = dict.fromkeys(shape.need for shape in shapes)
        if self._stamp[0] != fleet.epoch or not needs.keys() <= self._usable.index.keys():
            self._usable = Usable(list(needs))
        if self._stamp != (fleet.epoch, fleet.layout):
            self._reaches = {}
        self._worth = Worth(shapes, self._divide(shapes), self._usable)
        self._stamp = fleet.epoch, fleet.layout
        self._due = mix.learnt + min(max(mix.learnt // 10, 1), REWEIGH_EVERY)

        # State 0 stands for every node that has no GPUs.
        self._states, self._code_of = [_State(fleet.banks[0], 0, 0, 0)], {}
        self._codes = np.zeros(len(fleet.codes), np.int64)
        fleet.moved.clear()
        for node in self._cluster.nodes.values():
            self._file(node)
        live = [code for code, state in enumerate(self._states) if state.bank.free]
        nodes, by_shape = np.bincount(self._codes)[live], self._by_shape(live)
        free = float(nodes @ np.array([self._states[code].bank.free for code in live]))
        counts = np.array([count for _, count in common], np.float64)
        self._worth.weigh(counts, nodes @ by_shape, free)
        self._values = np.full(len(self._states) + 4 * REWEIGH_EVERY, np.nan)
        self._values[: len(self._states)] = 0
        self._values[live] = by_shape @ self._worth.weights
        self._costs = {}

    def _divide(self, shapes: list[Shape]) -> Mask:
        """Put nodes that admit the same shapes in one region, and say which each admits."""
        cluster, known, reaches = self._cluster, self._reaches, {}
        for shape in shapes:
            if shape.reach not in reaches:
                pod, column = self.mix.samples[shape], known.get(shape.reach)
                if column is None:
                    column = cluster.selected_by(pod) & ~cluster.repelling(pod)
                reaches[shape.reach] = column
        self._reaches = reaches
        columns = np.array([np.ones(len(self._fleet.codes), np.bool_), *reaches.values()])
        packed = np.ascontiguousarray(np.packbits(columns, axis=0).T)
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, first, regions = np.unique(keys, return_index=True, return_inverse=True)
        self._regions = regions.tolist()
        number = {reach: at for at, reach in enumerate(reaches, 1)}
        return np.ascontiguousarray(columns[:, first][[number[each.reach] for each in shapes]].T)
