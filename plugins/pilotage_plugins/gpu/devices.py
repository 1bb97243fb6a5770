"""When a device can take a container, and which devices a pod's containers could get."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pilotage_plugins.gpu.needs import CORES, GPU, MEMORY, Ask, Need

# For each of a need's asks, the positions of its devices.
Choice = tuple[tuple[int, ...], ...]
# MiB, cores and containers.
Load = tuple[int, int, int]


class Gpu(NamedTuple):
    """A device without its name, so that equal ones are judged once.

    One that is not `shared` belongs to NVIDIA's own device plugin, and counts as 1 MiB.
    """

    used_mib: int
    used_cores: int
    users: int
    mib: int
    cores: int
    slots: int
    model: str
    usable: bool
    shared: bool

    @property
    def free(self) -> float:
        """The part that is left, by whichever of memory and cores is scarcer."""
        if not self.usable or self.users >= self.slots or self.used_mib >= self.mib:
            return 0.0
        return max(1 - self.part(self.used_mib, self.used_cores), 0.0) if self.users else 1.0

    def part(self, mib: int, cores: int) -> float:
        return max(mib / self.mib, cores / (self.cores or 100))

    def mib_for(self, ask: Ask) -> int:
        return ask.mib or self.mib * ask.percent // 100

    def lacks(self, ask: Ask) -> str:
        """The resource that is short, if one is."""
        used_mib, used_cores, users, mib, cores, slots, _, _, _ = self
        if users >= slots:
            return GPU
        if used_mib + self.mib_for(ask) > mib:
            return GPU if ask.whole else MEMORY
        # As in HAMi, all cores mean the device alone, and no limit still needs some left.
        alone = ask.cores == cores == 100 and users
        if alone or used_cores + (ask.cores or bool(cores)) > cores:
            return CORES
        return ""

    def suits(self, need: Need, ask: Ask) -> bool:
        if not self.shared:
            return self.usable and ask.whole and not (need.wanted or need.unwanted)
        return self.usable and need.accepts(self.model)

    def loaded(self, load: Load) -> "Gpu":
        return _loaded(self, load)


@lru_cache(maxsize=16384)
def _loaded(gpu: Gpu, load: Load) -> Gpu:
    return Gpu(gpu.used_mib + load[0], gpu.used_cores + load[1], gpu.users + load[2], *gpu[3:])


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
    if len(ways) > 1:
        # An init container holds nothing more where it shares a device with the others.
        ways.sort(key=lambda way: sum(gpu.used_mib for gpu in after(gpus, need, way)))
    return ways


def after(gpus: Sequence[Gpu], need: Need, choice: Choice) -> list[Gpu]:
    left = list(gpus)
    containers = (
        (ask.lasting, [(at, gpus[at].mib_for(ask), ask.cores) for at in positions])
        for ask, positions in zip(need.asks, choice, strict=True)
    )
    for position, load in peak(containers).items():
        left[position] = left[position].loaded(load)
    return left


def peak(containers: Iterable[tuple[bool, Iterable[tuple[int, int, int]]]]) -> dict[int, Load]:
    """The most that one pod takes of each device at once.

    Each container says whether it lasts, and lists positions with their MiB and cores. Sidecars
    and ordinary containers add up. An init container runs beside the sidecars before it.
    """
    running: dict[int, Load] = {}
    most: dict[int, Load] = {}
    for lasting, shares in containers:
        for position, mib, cores in shares:
            base = running.get(position, (0, 0, 0))
            load = base[0] + mib, base[1] + cores, base[2] + 1
            if lasting:
                running[position] = load
            if top := most.get(position):
                load = max(top[0], load[0]), max(top[1], load[1]), max(top[2], load[2])
            most[position] = load
    return most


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
