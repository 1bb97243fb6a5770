"""Which devices a pod's containers could get."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from pilotage_plugins.gpu.devices import Choice, Gpu, after
from pilotage_plugins.gpu.needs import CORES, GPU, MEMORY, Ask, Need

# Packing containers is bin packing, so the search for one node gives up after so many placements.
MAX_STEPS = 500


def choices(gpus: Sequence[Gpu], need: Need) -> list[Choice]:
    """The ways to serve a need that are worth comparing, the tightest first."""
    asks = need.asks
    if len(asks) == 1 and asks[0].devices == 1:
        distinct: dict[Gpu, int] = {}
        for position in _fitting(gpus, need, asks[0]):
            distinct.setdefault(gpus[position], position)
        return [((position,),) for position in distinct.values()]
    # A container that takes the tightest device may leave none for the next, so try both ends.
    found = (_in_turn(gpus, need, step) for step in ((1, -1) if len(asks) > 1 else (1,)))
    ways = list(dict.fromkeys(filter(None, found)))
    if not ways and len(asks) > 1 and (way := _Search(need).way(gpus)):
        return [way]
    if len(ways) > 1:
        # An init container holds nothing more where it shares a device with the others.
        ways.sort(key=lambda way: sum(gpu.used_mib for gpu in after(gpus, need, way)))
    return ways


class _Search:
    """Tries the containers on each distinct set of devices, and takes back what leads nowhere."""

    def __init__(self, need: Need) -> None:
        # An init container runs beside the sidecars before it, so those keep their order. Of the
        # rest the largest go first, but after those without cores, which need some left.
        asks = need.asks
        fixed = max((at + 1 for at, ask in enumerate(asks) if not ask.lasting), default=0)
        self._asks = [*asks[:fixed], *sorted(asks[fixed:], key=_difficulty)]
        self._need, self._steps = need, MAX_STEPS
        self._dead_ends: set[tuple[int, tuple[Gpu, ...]]] = set()

    def way(self, gpus: Sequence[Gpu]) -> Choice | None:
        if len(self._asks) > MAX_STEPS or (found := self._place(list(gpus), 0)) is None:
            return None
        by_ask = dict(zip(self._asks, found, strict=True))
        return tuple(by_ask[ask] for ask in self._need.asks)

    def _place(self, gpus: list[Gpu], done: int) -> Choice | None:
        if done == len(self._asks):
            return ()
        state, ask = (done, tuple(sorted(gpus))), self._asks[done]
        if state in self._dead_ends or self._too_little_memory(gpus, done):
            return None
        alike = groupby(_fitting(gpus, self._need, ask), gpus.__getitem__)
        for positions in _selections([list(each) for _, each in alike], ask.devices):
            self._steps -= 1
            if self._steps < 0:
                break
            _take(left := gpus.copy(), ask, positions)
            if (rest := self._place(left, done + 1)) is not None:
                return positions, *rest
            if not ask.lasting:
                break  # It holds nothing, so other devices for it would change nothing.
        self._dead_ends.add(state)
        return None

    def _too_little_memory(self, gpus: list[Gpu], done: int) -> bool:
        if not (usable := [gpu for gpu in gpus if gpu.usable and gpu.users < gpu.slots]):
            return True
        smallest = min(usable, key=lambda gpu: gpu.mib)
        wanted = (ask.devices * smallest.mib_for(ask) for ask in self._asks[done:] if ask.lasting)
        return sum(wanted) > sum(max(gpu.mib - gpu.used_mib, 0) for gpu in usable)


def _difficulty(ask: Ask) -> tuple[int, ...]:
    return bool(ask.cores), -ask.percent, -ask.mib, -ask.cores, -ask.devices


def _selections(groups: list[list[int]], count: int) -> Iterator[tuple[int, ...]]:
    """Each way to take `count` devices, where those of one group are interchangeable."""
    if not count:
        yield ()
        return
    for first, group in enumerate(groups):
        rest = groups[first + 1 :]
        fewest = max(count - sum(map(len, rest)), 1)
        for taken in range(min(len(group), count), fewest - 1, -1):
            for others in _selections(rest, count - taken):
                yield *group[:taken], *others


def obstacle(gpus: Sequence[Gpu], need: Need) -> tuple[str, bool]:
    """Why there is no choice, and whether that would be so on the empty node too."""
    if text := _lasting_obstacle(tuple(gpu[3:] for gpu in gpus), need):
        return text, True
    return f"Insufficient {_scarce(gpus, need)}", False


@lru_cache(maxsize=4096)
def _lasting_obstacle(hardware: tuple[tuple[Any, ...], ...], need: Need) -> str:
    gpus, most = [Gpu(0, 0, 0, *each) for each in hardware], max(a.devices for a in need.asks)
    if len(gpus) < most:
        return f"Insufficient {GPU}"
    if not gpus[0].shared and not all(gpus[0].suits(need, ask) for ask in need.asks):
        return "node(s) had no GPUs that HAMi shares"
    if sum(need.accepts(gpu.model) for gpu in gpus) < most:
        return "node(s) had too few GPUs of the type asked for"
    if sum(gpu.usable and need.accepts(gpu.model) for gpu in gpus) < most:
        return "node(s) had too few GPUs that are healthy and can be shared"
    return "" if choices(gpus, need) else f"Insufficient {_scarce(gpus, need)}"


def _scarce(gpus: Sequence[Gpu], need: Need) -> str:
    left = list(gpus)
    for ask in need.asks:
        fitting = _fitting(left, need, ask)
        if len(fitting) < ask.devices:
            short = [gpu.lacks(ask) for gpu in left if gpu.suits(need, ask)]
            return max((GPU, MEMORY, CORES), key=short.count)
        _take(left, ask, fitting[: ask.devices])
    return GPU


def _fitting(gpus: Sequence[Gpu], need: Need, ask: Ask) -> list[int]:
    found, last, fits = [], None, False
    for at, gpu in enumerate(gpus):
        if gpu != last:  # Most devices are like the one before.
            last, fits = gpu, not gpu.lacks(ask) and gpu.suits(need, ask)
        if fits:
            found.append(at)
    if len(found) > 1:
        found.sort(key=lambda at: (gpus[at].mib - gpus[at].used_mib, gpus[at]))
    return found


def _in_turn(gpus: Sequence[Gpu], need: Need, step: int) -> Choice | None:
    left, chosen = list(gpus), []
    for ask in need.asks:
        positions = _fitting(left, need, ask)[::step][: ask.devices]
        if len(positions) < ask.devices:
            return None
        chosen.append(tuple(positions))
        _take(left, ask, positions)
    return tuple(chosen)


def _take(gpus: list[Gpu], ask: Ask, positions: Iterable[int]) -> None:
    for at in positions if ask.lasting else ():
        gpus[at] = gpus[at].loaded((gpus[at].mib_for(ask), ask.cores, 1))
