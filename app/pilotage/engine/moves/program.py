"""The fewest moves as an integer program. It knows amounts, and nothing of the cluster.

Pods that are alike are counted and not named, so its size is kinds of pod times nodes.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pilotage.cluster import Floats, Ints

# The search tree's size limits the work, so that it ends alike on any machine. The seconds are a
# last resort.
MAX_BRANCHES = 400
MAX_SECONDS = 8.0

_Terms = list[tuple[int, float]]


@dataclass
class Lot:
    """Pods that are alike: what one takes of each resource, and the `most` that a node may get.

    Running ones are `present` on nodes, and may move. Of pending ones, `count` are to be placed.
    """

    amounts: Floats
    most: Floats
    present: Ints
    count: int = 0
    allowances: tuple[str, ...] = ()


@dataclass
class Program:
    """`free` has a row for each node. With `prices`, it empties the nodes that are worth most.

    `slices` has groups of nodes, each of which takes a multiple of `slice_size` pending pods.
    With `smallest_first`, a pod counts only on the room that earlier lots have left, so that no
    two pods wait for each other.
    """

    free: Floats
    running: list[Lot]
    limit: int
    allowances: dict[str, float]
    pending: list[Lot] = field(default_factory=list)
    prices: Floats | None = None
    slices: list[Ints] = field(default_factory=list)
    slice_size: int = 1
    smallest_first: bool = False


class Solution(NamedTuple):
    """By lot and node, how many pods leave, arrive and start."""

    leaving: Ints
    arriving: Ints
    starting: Ints


class _Model:
    """Whole numbers from 0 up, under linear constraints. -1 stands for a variable that is 0."""

    def __init__(self) -> None:
        self._upper: list[float] = []
        self._costs: list[float] = []
        self._rows: list[tuple[_Terms, float, float]] = []
        self._impossible = False

    def variables(self, upper: Floats | Ints, cost: float | Floats = 0) -> Ints:
        numbers, used = np.full(len(upper), -1), upper >= 1
        numbers[used] = len(self._upper) + np.arange(np.count_nonzero(used))
        self._upper += upper[used].tolist()
        self._costs += np.broadcast_to(cost, len(upper))[used].tolist()
        return numbers

    def require(self, terms: Iterable[tuple[int, float]], low: float, high: float) -> None:
        if kept := [(int(each), float(factor)) for each, factor in terms if each >= 0 and factor]:
            self._rows.append((kept, low, high))
        else:
            self._impossible |= not low <= 0 <= high

    def minimize(self) -> Ints | None:
        import highspy  # noqa: PLC0415 - it is loaded only where pods are moved

        if self._impossible or not self._upper:
            return None
        solver, count = highspy.Highs(), len(self._upper)  # type: ignore[no-untyped-call]
        solver.setOptionValue("output_flag", False)
        # It refuses to run if an earlier solver on this thread had another number of threads.
        solver.resetGlobalScheduler(True)
        solver.setOptionValue("threads", 1)
        solver.setOptionValue("mip_rel_gap", 0.0)
        solver.setOptionValue("mip_max_nodes", MAX_BRANCHES)
        solver.setOptionValue("time_limit", MAX_SECONDS)
        everyone = np.arange(count, dtype=np.int32)
        solver.addVars(count, np.zeros(count), np.array(self._upper, float))
        solver.changeColsCost(count, everyone, np.array(self._costs, float))
        solver.changeColsIntegrality(count, everyone, np.ones(count, np.uint8))
        rows, low, high = zip(*self._rows, strict=True)
        terms = np.array([term for row in rows for term in row])
        starts = np.cumsum([0, *map(len, rows[:-1])], dtype=np.int32)
        matrix = len(terms), starts, terms[:, 0].astype(np.int32), terms[:, 1].copy()
        solver.addRows(len(rows), np.array(low, float), np.array(high, float), *matrix)
        solver.run()
        found = solver.getSolution()
        values: Ints = np.rint([*found.col_value, 0]).astype(np.int64)
        return values if found.value_valid else None


def solve(program: Program) -> Solution | None:
    """The best that is found within the limits. It may run on any thread."""
    model, running, size = _Model(), program.running, len(program.free)
    # What each node would have free without the pods that may move.
    room = program.free + sum(np.outer(each.present, each.amounts) for each in running)

    def table(rows: Iterable[Ints]) -> Ints:
        return np.array(list(rows), np.int64).reshape(-1, size)

    most = [np.minimum(_fitting(each, room), each.present.sum() - each.present) for each in running]
    numbers = Solution(
        table(model.variables(each.present, 1) for each in running),
        table(map(model.variables, most)),
        table(model.variables(np.minimum(_fitting(e, room), e.count)) for e in program.pending),
    )
    _count_pods(model, program, numbers)
    _fit_nodes(model, program, numbers)
    _tighten(model, program, numbers, room, most)
    if program.prices is not None:
        _empty_nodes(model, program, numbers, program.prices, most)
    values = model.minimize()
    return None if values is None else Solution(*(values[each] for each in numbers))


def _fitting(lot: Lot, room: Floats) -> Floats:
    asked = lot.amounts > 0
    slots = np.floor(room[:, asked] / lot.amounts[asked] + 1e-9).min(axis=1, initial=2**20)
    found: Floats = np.minimum(np.maximum(slots, 0), lot.most)
    return found


def _total(numbers: Ints, factor: float = 1) -> _Terms:
    return [(each, factor) for each in numbers[numbers >= 0].tolist()]


def _count_pods(model: _Model, program: Program, numbers: Solution) -> None:
    for out, into in zip(numbers.leaving, numbers.arriving, strict=True):
        model.require(_total(out) + _total(into, -1), 0, 0)
    for lot, starting in zip(program.pending, numbers.starting, strict=True):
        model.require(_total(starting), lot.count, lot.count)
    model.require(_total(numbers.leaving), 0, program.limit)
    for name, left in program.allowances.items():
        lots = [i for i, each in enumerate(program.running) if name in each.allowances]
        model.require(_total(numbers.leaving[lots]), 0, max(left, 0))
    for nodes in program.slices:
        (slices,) = model.variables(np.array([sum(each.count for each in program.pending)]))
        model.require([*_total(numbers.starting[:, nodes]), (slices, -program.slice_size)], 0, 0)


def _fit_nodes(model: _Model, program: Program, numbers: Solution) -> None:
    running = np.array([each.amounts for each in program.running])
    pending = np.array([each.amounts for each in program.pending]).reshape(-1, running.shape[1])
    for (node, resource), free in np.ndenumerate(program.free):
        out = list(zip(numbers.leaving[:, node], -running[:, resource], strict=True))
        into = list(zip(numbers.arriving[:, node], running[:, resource], strict=True))
        starting = zip(numbers.starting[:, node], pending[:, resource], strict=True)
        model.require([*out, *into, *starting], -math.inf, free)
        for lot in range(len(into)) if program.smallest_first else ():
            if into[lot][0] >= 0:
                model.require([*out[:lot], *into[: lot + 1]], -math.inf, free)


def _tighten(
    model: _Model, program: Program, numbers: Solution, room: Floats, most: list[Floats]
) -> None:
    """Say outright who must leave a node that takes one large pod. It spares most branching."""
    for large, starting in zip(program.pending, numbers.starting, strict=True):
        single = np.flatnonzero((np.minimum(_fitting(large, room), large.count)) == 1)
        for i, lot in enumerate(program.running):
            beside = _fitting(
                Lot(lot.amounts, np.array(math.inf), lot.present), room - large.amounts
            )
            for node in single:
                if (must := lot.present[node] - beside[node]) > 0:
                    terms = [(numbers.leaving[i, node], 1), (starting[node], -must)]
                    model.require(terms, 0, math.inf)
                if not beside[node] and (upper := most[i][node]) >= 1:
                    terms = [(numbers.arriving[i, node], 1), (starting[node], upper)]
                    model.require(terms, 0, upper)


def _empty_nodes(
    model: _Model, program: Program, numbers: Solution, prices: Floats, most: list[Floats]
) -> None:
    """A hundredth of the dearest node is worth more than any number of moves."""
    moves = min(program.limit, sum(int(each.present.sum()) for each in program.running)) + 1
    steps = 1 if len(set(prices[prices > 0].tolist())) < 2 else 100
    worth = np.ceil(prices / (prices.max() or 1) * steps) * moves
    emptied = model.variables((prices > 0).astype(np.int64), -worth)
    for i, lot in enumerate(program.running):
        for node in np.flatnonzero(emptied >= 0):
            if present := lot.present[node]:
                model.require(
                    [(numbers.leaving[i, node], 1), (emptied[node], -present)], 0, math.inf
                )
            if (upper := most[i][node]) >= 1:
                model.require([(numbers.arriving[i, node], 1), (emptied[node], upper)], 0, upper)
    # Counting the room of all nodes together gives the solver its bound at once.
    for resource, free in enumerate(program.free.T):
        room = free + sum(each.present * each.amounts[resource] for each in program.running)
        model.require(zip(emptied, room, strict=True), 0, free.sum() * (1 + 1e-9))
